"""`gpuledger wait`."""

import asyncio
import math
import sys
import time
from typing import Annotated, Literal

import typer

from gpuledger.answers.live.cluster import NotAllowed
from gpuledger.answers.live.progress import Follower, follower_of, rounds
from gpuledger.answers.live.targets import Wanted, reachable, wanted_by
from gpuledger.cli.common import filters
from gpuledger.cli.common.cluster import answering_api, pod_reader
from gpuledger.cli.common.held_pods import RunOrPod, RunUser, RunWorkflow
from gpuledger.cli.common.output import note, say
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration

OUTAGE_SECONDS = 600

Goal = Literal["started", "ended"]


def wait(
    target: RunOrPod,
    goal: Annotated[Goal, typer.Option("--for", case_sensitive=False, help="What to wait for.")] = "started",
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Give up after this, as in 2h.")] = None,
    namespace: filters.Namespace = None,
    user: RunUser = None,
    workflow: RunWorkflow = None,
) -> None:
    """Block until a run or a pod has started or ended, and show its place in line. Exits with 0 once it has.

    Examples:
      gpuledger wait train && kubectl logs -f job/train
      gpuledger wait TrainFlow/1842 --for ended --timeout 12h
    """
    seconds = math.inf if timeout is None else duration(timeout, "--timeout")
    if not asyncio.run(_wait(wanted_by(target, namespace, user, workflow), goal, seconds)):
        raise UserError(f"{target} has not {goal} after {timeout}.")


async def _wait(wanted: Wanted, goal: Goal, seconds: float) -> bool:
    until = time.monotonic() + seconds
    async with answering_api() as api:
        follower = await follower_of(api, await pod_reader(api), await reachable(api, wanted), seconds)
        return await _follow(follower, goal, until)


async def _follow(follower: Follower, goal: Goal, until: float) -> bool:
    said, answered_at = None, time.monotonic()
    async for _ in rounds(until):
        try:
            progress = await follower.look()
        except UserError as error:
            if isinstance(error, NotAllowed) or time.monotonic() - answered_at > OUTAGE_SECONDS:
                raise
            if said != (said := str(error)):
                note(f"Still trying. {said}")
            continue
        answered_at = time.monotonic()
        if said != (said := progress.words):
            say(f"{time.strftime('%H:%M:%S')} {said}", indent=9)
            sys.stdout.flush()
        if progress.has_started if goal == "started" else progress.has_ended:
            return True
        if progress.has_ended:
            raise UserError("It has ended, and never started.")
    return False
