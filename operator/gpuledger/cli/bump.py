"""`gpuledger bump`."""

from typing import Annotated

import typer

from gpuledger.cli.common import filters
from gpuledger.cli.common.cluster import cluster_api
from gpuledger.cli.common.held_pods import (
    REASON_HELP,
    RunUser,
    RunWorkflow,
    Wanted,
    act_on_each,
    checked_reason,
    chosen,
)
from gpuledger.cli.common.options import pod_named


def bump(
    target: Annotated[
        str, typer.Argument(metavar="RUN_OR_POD", help="A run's id or a pod's name. run/ID and pod/NAME say which.")
    ],
    reason: Annotated[str, typer.Option(help=REASON_HELP)],
    namespace: filters.Namespace = None,
    user: RunUser = None,
    workflow: RunWorkflow = None,
) -> None:
    """Move held pods to the front of their team's line. Limits still hold. It goes on record in your name.

    Examples:
      gpuledger bump 1842 --reason "the paper is due on Friday"
      gpuledger bump team-a/train-8 --reason "it blocks the release"
    """
    import asyncio

    wanted = _wanted(target, namespace)._replace(user=user, workflow=workflow)
    asyncio.run(_bump(wanted, checked_reason(reason)))


def _wanted(target: str, namespace: str | None) -> Wanted:
    if target.startswith("run/"):
        return Wanted(namespace, run=target.removeprefix("run/"))
    namespace, name = pod_named(target, namespace)
    return Wanted(namespace, name, run=None if target.startswith("pod/") else name)


async def _bump(wanted: Wanted, reason: str) -> None:
    from gpuledger.admin.by_hand import bump_by_hand, held_pods, signature_for

    async with cluster_api() as api:
        signature = await signature_for(api, reason)
        pods = chosen([pod async for pod in held_pods(api, wanted.namespace) if pod.is_gated], wanted)
        now = api.clock.now()  # One time for a whole run, whose pods then keep their order.
        await act_on_each(api, pods, "bumped", lambda pod: bump_by_hand(api, pod, signature, now))
