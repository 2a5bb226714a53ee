"""`gpuledger bump`."""

import asyncio
from typing import Annotated

import typer

from gpuledger.admin.by_hand import bump_by_hand, held_pods, signature_for
from gpuledger.answers.live.targets import Wanted, wanted_by
from gpuledger.cli.common.held_pods import (
    REASON_HELP,
    ActedOnNamespace,
    RunOrPod,
    RunUser,
    RunWorkflow,
    act_on_each,
    checked_reason,
    chosen,
)
from gpuledger.kube.api import Api
from gpuledger.kube.credentials import Credentials


def bump(
    target: RunOrPod,
    reason: Annotated[str, typer.Option(help=REASON_HELP)],
    namespace: ActedOnNamespace = None,
    user: RunUser = None,
    workflow: RunWorkflow = None,
) -> None:
    """Move held pods to the front of their team's line. Limits still hold. It goes on record in your name.

    Examples:
      gpuledger bump 1842 --reason "the paper is due on Friday"
      gpuledger bump team-a/train-8 --reason "it blocks the release"
    """
    asyncio.run(_bump(wanted_by(target, namespace, user, workflow), checked_reason(reason)))


async def _bump(wanted: Wanted, reason: str) -> None:
    async with Api(Credentials()) as api:
        signature = await signature_for(api, reason)
        pods = chosen([pod async for pod in held_pods(api, wanted.namespace) if pod.is_gated], wanted)
        now = api.clock.now()  # One time for a whole run, whose pods then keep their order.
        await act_on_each(api, pods, "bumped", lambda pod: bump_by_hand(api, pod, signature, now))
