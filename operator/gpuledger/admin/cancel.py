"""Ends runs through their engines, with the caller's own rights. The pods carry the record of it to the ledger."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuledger.admin.flyte import FlyteAdmin
from gpuledger.answers.live.owners import Owners
from gpuledger.answers.live.progress import has_started
from gpuledger.answers.live.targets import Found, run_of
from gpuledger.errors import UserError
from gpuledger.kube import patches
from gpuledger.kube.api import MERGE, Api, ApiError, ignoring, pod_path
from gpuledger.model.engines import NUMBER_RUNS_BY_WORKFLOW
from gpuledger.model.engines.flyte import Execution, execution_of
from gpuledger.model.pods.actions import Signature
from gpuledger.model.pods.endings import (
    Ending,
    NotFromHere,
    Owner,
    endings_of,
    has_run_a_task,
    is_over,
    may_have_had_other_pods,
)
from gpuledger.model.pods.pod import Pod, PodReader

_NO_FLYTE = "Flyte must abort it. Pass --flyte-url, or run `flytectl delete execution -p {} -d {} {}`."
_UNSURE = "An earlier pod of it may have started. Only the ledger can tell: pass --database-url, or cancel it by name."


class Plan(NamedTuple):
    """For one run, or for a pod that is in none."""

    pods: list[Pod]
    owners: set[Owner]
    """All that are above its pods."""
    endings: dict[Ending | Execution, list[Pod]]
    """With the pods that each one ends."""
    obstacle: str | None

    def __str__(self) -> str:
        return f"{self.pods[0].namespace}/{self.name}"

    @property
    def name(self) -> str:
        return self.pods[0].task.run_id or self.pods[0].name

    @property
    def created_at(self) -> float:
        return min(pod.life.created_at or 0 for pod in self.pods)


def waiting_runs(found: Iterable[Found], created_before: float) -> list[list[Found]]:
    """Those that ask for GPUs, and of whose present pods none has started."""
    runs, busy = defaultdict(list), set[object]()
    for each in found:
        runs[each.pod.task.run_id, run_of(each.pod)].append(each)
        if has_started(each.pod):
            busy.update(_ties_of(each))
    return [
        run
        for (run_id, _), run in runs.items()
        if run_id
        and all(busy.isdisjoint(_ties_of(each)) for each in run)
        and any((pod.gpus or pod.claims) and not (pod.ended or pod.deletion_deadline) for pod, _ in run)
        and min(pod.life.created_at or 0 for pod, _ in run) <= created_before
    ]


def _ties_of(found: Found) -> list[object]:
    """Its owners, its execution in any namespace, and its run under any user: only GPU pods name their creator."""
    pod, owners = found.pod, found.body["metadata"].get("ownerReferences") or ()
    workflow = pod.task.workflow if pod.task.engine in NUMBER_RUNS_BY_WORKFLOW else None
    run = execution_of(pod.labels) or (pod.namespace, workflow, pod.task.run_id)
    return [run, *(each["uid"] for each in owners)]


class Canceller:
    def __init__(self, api: Api, reader: PodReader, flyte: FlyteAdmin | None) -> None:
        self._api, self.reader, self._flyte, self._owners = api, reader, flyte, Owners(api)
        self.unrecorded: ApiError | None = None
        """Why some pod could not be given the record."""

    async def plan(self, found: Sequence[Found]) -> Plan:
        """With neither an ending nor an obstacle, it is over already."""
        endings, obstacles, above = dict[Ending | Execution, list[Pod]](), list[str](), set[Owner]()
        for pod, body in found:
            chain = await self._owners.chain(body)
            above.update(chain[1:])
            if isinstance(ways := endings_of(pod, chain), NotFromHere):
                obstacles.append(ways.advice)
            else:
                for way in ways:
                    endings.setdefault(way, []).append(pod)
        left = {each: pods for each, pods in endings.items() if self._is_needed(each, pods)}
        for ending in () if obstacles else left:
            obstacles += filter(None, [await self._obstacle_to(ending)])
        return Plan([each.pod for each in found], above, left, next(iter(obstacles), None))

    async def if_never_started(self, plan: Plan, *, ledger_agrees: bool) -> Plan | None:
        """Pods that have run may be gone, so their engine is asked too."""
        bodies = [body for owner in plan.owners if (body := self._owners.bodies.get(owner.uid))]
        if any(map(has_run_a_task, bodies)):
            return None
        executions = [each for each in plan.endings if isinstance(each, Execution)]
        try:
            if self._flyte and any([await self._flyte.has_run_a_task(each) for each in executions]):
                return None
        except UserError as error:
            return plan._replace(obstacle=str(error))
        is_unsure = (
            any(pod.task.attempt for pod in plan.pods)
            or any(owner.uid in self._owners.forbidden for owner in plan.owners)
            or any(may_have_had_other_pods(body, plan.created_at) for body in bodies)
        )
        return plan._replace(obstacle=plan.obstacle or _UNSURE) if is_unsure and not ledger_agrees else plan

    async def cancel(self, plan: Plan, signature: Signature, *, unless_started: bool) -> bool:
        """False if it has started after all. The record is written first, as the pods are gone afterwards."""
        live = [pod for pod in plan.pods if not pod.ended]
        carriers = live or [max(plan.pods, key=lambda pod: pod.life.created_at or 0)]
        signed, spared, now = list[Pod](), {pod.uid for pod in carriers}, self._api.clock.now()
        try:
            for pod in carriers:
                current = await self._sign(pod, signature, now)
                signed.append(pod)
                if unless_started and (not current or has_started(current)):
                    return False
            left = dict(plan.endings)
            for ending in plan.endings:
                await self._end(ending, signature)
                del left[ending]
                spared = {pod.uid for pods in left.values() for pod in pods}
        finally:
            for pod in (each for each in signed if each.uid in spared):
                with suppress(ApiError):
                    await self._api.patch(pod_path(pod.namespace, pod.name), patches.cancel(pod, None, now))
        return True

    def _is_needed(self, ending: Ending | Execution, pods: Sequence[Pod]) -> bool:
        """A RayJob or an MPIJob that is over keeps its workers, and their GPUs, until it is deleted."""
        if isinstance(ending, Execution) or ending.owner.uid in self._owners.forbidden:
            return True
        body = self._owners.bodies.get(ending.owner.uid)
        return bool(body and (not is_over(body) or (ending.verb == "delete" and not all(pod.ended for pod in pods))))

    async def _obstacle_to(self, ending: Ending | Execution) -> str | None:
        if isinstance(ending, Execution):
            return None if self._flyte else _NO_FLYTE.format(*ending)
        try:
            # What is above an object that cannot be read is unknown, and could make it again.
            if error := self._owners.forbidden.get(ending.owner.uid):
                raise error
            await self._write(ending, dry_run=True)
        except ApiError as error:
            return f"Cannot {ending}: {error}"
        return None

    async def _sign(self, pod: Pod, signature: Signature, now: float) -> Pod | None:
        """Returns the pod as it is now, or None if it is gone."""
        path = pod_path(pod.namespace, pod.name)
        try:
            body = await self._api.request("PATCH", path, patches.cancel(pod, signature, now), content_type=MERGE)
        except ApiError as error:
            if error.status == 403:
                self.unrecorded = error
            elif error.status not in (404, 409, 422):
                raise
            body = await self._api.find(path) or {}
        return self.reader.read(body, even_if_foreign=True) if body and body["metadata"]["uid"] == pod.uid else None

    async def _end(self, ending: Ending | Execution, signature: Signature) -> None:
        if isinstance(ending, Ending):
            await self._write(ending, dry_run=False)
        elif self._flyte:
            reason = f": {signature.reason}" if signature.reason else ""
            await self._flyte.abort(ending, f"Cancelled by {signature.actor}{reason}")

    async def _write(self, ending: Ending, *, dry_run: bool) -> None:
        """With the UID, so that a namesake made since is spared."""
        path, uid = await self._owners.path(ending.owner), {"uid": ending.owner.uid}
        with ignoring(404):
            if ending.verb == "terminate":
                await self._api.patch(
                    path, {"metadata": uid, "spec": {"shutdown": "Terminate"}}, MERGE, dry_run=dry_run
                )
            else:
                options = {"propagationPolicy": "Background", "preconditions": uid, "dryRun": ["All"] * dry_run}
                await self._api.request("DELETE", path, options)
