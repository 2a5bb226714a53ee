"""What `bump` and `release` share: the reason, the choice of pods, and what is printed of each."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from gpuledger.errors import UserError
from gpuledger.formats.wording import printable
from gpuledger.model.engines import NUMBER_RUNS_BY_WORKFLOW
from gpuledger.model.pods.actions import MAX_REASON, Action
from gpuledger.model.pods.pod import Pod

if TYPE_CHECKING:
    from gpuledger.kube.api import Api
    from gpuledger.model.pods.actions import Signature

RUNS_LISTED = 10
REASON_HELP = "Why. It goes on the pod, in an Event and in the ledger."
RunUser = Annotated[str | None, typer.Option("--user", "-u", help="The run's user, where runs share an id.")]
RunWorkflow = Annotated[str | None, typer.Option(help="The run's workflow, where runs share an id.")]


class Wanted(NamedTuple):
    """A pod's name, a run's id, either of the two, or neither for all."""

    namespace: str | None = None
    name: str | None = None
    run: str | None = None
    user: str | None = None
    workflow: str | None = None

    def covers(self, pod: Pod) -> bool:
        task = pod.task
        if self.user not in (None, task.username) or self.workflow not in (None, task.workflow):
            return False
        if self.name is None and self.run is None:
            return True
        return pod.name == self.name or (self.run is not None and task.run_id == self.run)


def checked_reason(text: str) -> str:
    # An argument that is not UTF-8 arrives as surrogates, which JSON cannot carry.
    reason = text.encode(errors="replace").decode().strip()
    if not reason:
        raise UserError('--reason is empty. Say why, as in --reason "the demo is at 15:00".')
    if len(reason) > MAX_REASON:
        raise UserError(f"--reason has {len(reason)} characters. Keep it to {MAX_REASON}.")
    return reason


def chosen(held: Sequence[Pod], wanted: Wanted) -> list[Pod]:
    """One pod or the pods of one run, unless all are wanted. Anyone can name a pod or a run like another's."""
    pods = [pod for pod in held if wanted.covers(pod)]
    if wanted.name is None and wanted.run is None:
        return pods
    spelling = wanted.name or wanted.run
    if not pods:
        what = " or ".join(noun for noun, given in (("pod", wanted.name), ("run", wanted.run)) if given is not None)
        where = f"namespace {wanted.namespace}" if wanted.namespace else "any namespace"
        raise UserError(f"No {what} named {spelling} is held in {where}. `gpuledger queue` lists those that are.")
    if wanted.run is None and len(pods) > 1:
        raise UserError(
            f"{spelling} is held in {', '.join(pod.namespace for pod in pods)}. Choose one with --namespace."
        )
    meanings = sorted({printable(_meaning(pod, wanted)) for pod in pods})
    if len(meanings) > 1:
        raise UserError(
            f"{spelling} could mean {len(meanings)} things. Choose one with --namespace, --user or --workflow"
            + (", or write pod/NAME or run/ID:" if wanted.name else ":")
            + "".join(f"\n  {meaning}" for meaning in meanings[:RUNS_LISTED])
        )
    return pods


def _meaning(pod: Pod, wanted: Wanted) -> str:
    """Tells runs apart as the view `gpuledger.runs` does."""
    task = pod.task
    if wanted.run is None or task.run_id != wanted.run:
        return f"the pod {pod.namespace}/{pod.name}"
    workflow = task.workflow if task.engine in NUMBER_RUNS_BY_WORKFLOW else None
    facts = {"engine": task.engine, "user": task.username, "workflow": workflow}
    return f"a run in {pod.namespace}" + "".join(f", {fact} {value!r}" for fact, value in facts.items() if value)


async def act_on_each(
    api: "Api", pods: Sequence[Pod], done: str, act: Callable[[Pod], Awaitable[Action | None]]
) -> None:
    """`done` is the verb's past tense. A pod that fails stops no other."""
    from gpuledger.kube.api import ApiError
    from gpuledger.kube.events import announce

    failures, unannounced = 0, None
    for pod in pods:
        try:
            action = await act(pod)
        except ApiError as error:
            failures += 1
            print(printable(f"{pod.namespace}/{pod.name}: {error}"), file=sys.stderr)
            continue
        if not action:
            print(f"{pod.namespace}/{pod.name} is no longer held.")
            continue
        print(f"{done.capitalize()} {pod.namespace}/{pod.name}")
        try:
            await announce(api, pod, action)
        except ApiError as error:
            unannounced = error
    if unannounced:
        print(printable(f"The Event is left to the operator. {unannounced}"), file=sys.stderr)
    if failures:
        raise UserError(f"{failures} of {len(pods)} pod(s) could not be {done}.")


async def release_all(api: "Api", wanted: Wanted, signature: "Signature") -> None:
    from gpuledger.admin.by_hand import held_pods, release_by_hand
    from gpuledger.answers.live.cluster import read_rules
    from gpuledger.queue import Queue

    pods = chosen([pod async for pod in held_pods(api, wanted.namespace)], wanted)
    rules = Queue()
    await read_rules(api, rules, quotas_optional=True)
    await act_on_each(api, pods, "released", lambda pod: release_by_hand(api, rules, pod, signature, api.clock.now()))
    if not pods:
        print("No pod is held.")
