"""What the commands on runs and pods share: the reason, the choice of pods, and what is printed of each."""

import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import typer

from gpuledger.admin.by_hand import held_pods, release_by_hand
from gpuledger.answers.live.cluster import read_rules
from gpuledger.answers.live.targets import Wanted, one_meaning
from gpuledger.errors import UserError
from gpuledger.formats.wording import printable
from gpuledger.kube.api import Api, ApiError
from gpuledger.kube.events import announce
from gpuledger.model.pods.actions import MAX_REASON, Action, Signature
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import Queue

REASON_HELP = "Why. It goes on the pod, in an Event and in the ledger."
RunOrPod = Annotated[
    str, typer.Argument(metavar="RUN_OR_POD", help="A run's id or a pod's name. run/ID and pod/NAME say which.")
]
RunUser = Annotated[str | None, typer.Option("--user", "-u", help="The run's user, where runs share an id.")]
RunWorkflow = Annotated[str | None, typer.Option(help="The run's workflow, where runs share an id.")]


def _checked_namespace(text: str | None) -> str | None:
    """An unset variable in a script must not come to mean the whole cluster."""
    if text is not None and not re.fullmatch("[a-z0-9-]+", text.strip()):
        raise UserError(f"--namespace is {text!r}, which is no namespace's name.")
    return text and text.strip()


ActedOnNamespace = Annotated[
    str | None, typer.Option("--namespace", "-n", callback=_checked_namespace, help="Only this namespace.")
]


def checked_reason(text: str) -> str:
    # An argument that is not UTF-8 arrives as surrogates, which JSON cannot carry.
    reason = text.encode(errors="replace").decode().strip()
    if not reason:
        raise UserError('--reason is empty. Say why, as in --reason "the demo is at 15:00".')
    if len(reason) > MAX_REASON:
        raise UserError(f"--reason has {len(reason)} characters. Keep it to {MAX_REASON}.")
    return reason


def chosen(held: Sequence[Pod], wanted: Wanted) -> list[Pod]:
    """One pod or the pods of one run, unless all are wanted."""
    pods = [pod for pod in held if wanted.covers(pod)]
    if wanted.name is None and wanted.run is None:
        return pods
    if not pods:
        raise UserError(f"{wanted.missing('is held')} `gpuledger queue` lists those that are.")
    one_meaning(pods, wanted)
    return pods


async def act_on_each(api: Api, pods: Sequence[Pod], done: str, act: Callable[[Pod], Awaitable[Action | None]]) -> None:
    """`done` is the verb's past tense. A pod that fails stops no other."""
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


async def release_all(api: Api, wanted: Wanted, signature: Signature) -> None:
    pods = chosen([pod async for pod in held_pods(api, wanted.namespace)], wanted)
    rules = Queue()
    await read_rules(api, rules, quotas_optional=True)
    await act_on_each(api, pods, "released", lambda pod: release_by_hand(api, rules, pod, signature, api.clock.now()))
    if not pods:
        print("No pod is held.")
