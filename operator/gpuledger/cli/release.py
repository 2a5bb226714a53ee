"""`gpuledger release`."""

import asyncio
from typing import Annotated

import typer

from gpuledger.admin.by_hand import signature_for
from gpuledger.answers.live.targets import Wanted
from gpuledger.cli.common.held_pods import (
    REASON_HELP,
    ActedOnNamespace,
    RunUser,
    RunWorkflow,
    checked_reason,
    release_all,
)
from gpuledger.cli.common.options import pod_named
from gpuledger.errors import UserError
from gpuledger.kube.api import Api
from gpuledger.kube.credentials import Credentials


def release(
    pod: Annotated[str | None, typer.Argument(metavar="POD", help="NAME or NAMESPACE/NAME.")] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Every held pod of this run.")] = None,
    every_pod: Annotated[
        bool, typer.Option("--all", help="Every held pod, in all namespaces unless one is given.")
    ] = False,
    reason: Annotated[str | None, typer.Option(help=REASON_HELP)] = None,
    namespace: ActedOnNamespace = None,
    user: RunUser = None,
    workflow: RunWorkflow = None,
) -> None:
    """Free held pods by hand, whatever their quotas say. It goes on record in your name. No operator need be running.

    Examples:
      gpuledger release train-8 -n team-a --reason "the demo is at 15:00"
      gpuledger release --run 1842
      gpuledger release --all
    """
    if [pod is not None, run is not None, every_pod].count(True) != 1:
        raise UserError("Name one pod, or pass --run or --all.")
    namespace, name = pod_named(pod, namespace) if pod is not None else (namespace, None)
    wanted = Wanted(namespace, name, run, user, workflow)
    asyncio.run(_release(wanted, None if reason is None else checked_reason(reason)))


async def _release(wanted: Wanted, reason: str | None) -> None:
    async with Api(Credentials()) as api:
        await release_all(api, wanted, await signature_for(api, reason))
