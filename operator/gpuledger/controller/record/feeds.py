"""Turns pods, nodes and quotas into rows for the ledger, from the view's events and from replayed ones."""

import asyncio
from typing import Generic

from gpuledger.controller.pace import Pace
from gpuledger.controller.record.replay import Recorder
from gpuledger.controller.watch.view import View
from gpuledger.ledger.backlog import Row
from gpuledger.ledger.clock import Clock
from gpuledger.ledger.history import NodeRow, State
from gpuledger.ledger.rows import Placement, content_hash, placement_of, sighting_of
from gpuledger.model import names
from gpuledger.model.nodes.node import Node
from gpuledger.model.pods.pod import Pod
from gpuledger.model.requests import request_of
from gpuledger.model.values import Json, seconds, version_of
from gpuledger.queue import Explainer

LOOK_EVERY_SECONDS = 1
PODS_A_TURN = 100
WAITS_SECONDS = 3
WAITS_PAUSE_SECONDS = 0.01
"""After each row. The reason of a whole backlog can change at once, and none of that is urgent."""
_WAITS_SHARE = 0.02


class Feed(Generic[Row]):
    recorder: Recorder[Row]

    def __init__(self, view: View, clock: Clock) -> None:
        self._view = view
        self._clock = clock
        self._recorded: dict[str, int] = {}
        """A hash of each live object's last row. Most events, such as our own marks, change nothing in it."""

    def listed(self, version: int, uids: set[str], at: float) -> None:
        self._recorded = {uid: content for uid, content in self._recorded.items() if uid in uids}
        self.recorder.listed(version, uids, at)

    def _add_if_new(self, uid: str, row: Row, content: int, gone: bool) -> None:
        if self._recorded.get(uid) != content:
            self.recorder.add(row)
        self._recorded[uid] = content  # This keeps the first copy of the UID, which the view has too.
        if gone:
            del self._recorded[uid]


class PodFeed(Feed[Placement]):
    def __init__(self, view: View, clock: Clock) -> None:
        super().__init__(view, clock)
        self._quotas: dict[str, int] = {}
        """A hash of the quotas in the last row of each pod that is on a node."""
        self._reasons: dict[str, str | None] = {}
        """The reason in the last row of each gated pod."""

    def see(self, pod: Pod, gone: bool) -> None:
        if not _is_recorded(pod):
            return
        # The queue knows of a wait before the pod shows it.
        can_tell = pod.is_gated and self._view.listed and not self._view.queue.to_recount
        wait = _wait_told(self._view.queue.explain(), pod.uid) if can_tell else None
        wait = wait or (None if pod.uid in self._recorded else _wait_shown(pod))
        row = self._placement(pod, wait)
        self._add_if_new(pod.uid, row, content_hash(row), gone)
        self._follow(pod, row)

    def _follow(self, pod: Pod, row: Placement) -> None:
        if pod.is_gated and not pod.ended:
            self._reasons[pod.uid] = row.wait_reason
        else:
            self._reasons.pop(pod.uid, None)
        if pod.ended:
            self._quotas.pop(pod.uid, None)
        elif pod.node_name and pod.gpus:
            self._quotas[pod.uid] = hash(row.quotas)

    async def follow_quotas(self) -> None:
        """A quota that comes to cover a running pod has its time from then on, and the pod has no event for that."""
        followed = 0
        while True:
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            if not self._view.current or followed == self._view.rule_changes:
                continue
            followed = self._view.rule_changes
            for count, uid in enumerate(list(self._quotas), 1):
                if not (pod := self._view.pods.by_uid.get(uid)):
                    self._quotas.pop(uid, None)
                elif hash((row := self._placement(pod, None)).quotas) != self._quotas.get(uid):
                    self._add_between_events(pod, row)
                if count % PODS_A_TURN == 0:
                    await asyncio.sleep(0)

    async def follow_waits(self) -> None:
        """A pod has no event when a full quota comes to keep its GPUs for another, since its message stays the same.

        A round can take minutes, for which a running pod's new quota must not wait. So this is a loop of its own.
        """
        pace = Pace(_WAITS_SHARE)
        while True:
            await asyncio.sleep(WAITS_SECONDS)
            async for batch in pace.batches(list(self._reasons), PODS_A_TURN):
                if self._view.current:
                    self._record_new_reasons(batch, pace)

    def _record_new_reasons(self, uids: list[str], pace: Pace) -> None:
        explainer = self._view.queue.explain()
        for uid in self._reasons.keys() & uids:
            if not (pod := self._view.pods.by_uid.get(uid)):
                del self._reasons[uid]
            elif (wait := _wait_told(explainer, uid)) and wait[0] != self._reasons[uid]:
                self._add_between_events(pod, self._placement(pod, wait))
                pace.owed += WAITS_PAUSE_SECONDS

    def _add_between_events(self, pod: Pod, row: Placement) -> None:
        self._recorded[pod.uid] = 0  # The pod's next row is news, whatever it tells.
        self.recorder.add(row._replace(annotations=None))  # The view keeps none.
        self._follow(pod, row)

    async def row(self, body: Json, gone: bool) -> Placement | None:
        """For the ledger alone: a replayed event is older than what the view knows."""
        pod = await self._view.recall_pod(body, gone=gone)
        return self._placement(pod, _wait_shown(pod)) if pod and _is_recorded(pod) else None

    def _placement(self, pod: Pod, wait: tuple[str, str] | None) -> Placement:
        queue, request = self._view.queue, request_of(pod)
        assignment = queue.assignment_of(request)
        quotas = tuple(account.quota for account in assignment.accounts)
        return placement_of(pod, assignment.scope.project, self._clock.now(), quotas=quotas, wait=wait)


class NodeFeed(Feed[NodeRow]):
    def see(self, body: Json, gone: bool) -> None:
        if node := self._view.read_node(body):
            self.see_node(node, gone)

    def see_node(self, node: Node, gone: bool = False) -> None:
        self._add_if_new(node.uid, self._row_of(node, gone), hash((repr(node.machine), node.usable_gpus, gone)), gone)

    async def row(self, body: Json, gone: bool) -> NodeRow | None:
        node = self._view.read_node(body)
        return self._row_of(node, gone) if node else None

    def _row_of(self, node: Node, gone: bool) -> NodeRow:
        return NodeRow(sighting_of(node, self._clock.now(), gone=gone), node.usable_gpus)


class QuotaFeed(Feed[State]):
    """Takes the spec as it is stored, so that fields which this release cannot read are kept too."""

    def see(self, body: Json, gone: bool) -> None:
        state = self._read(body, gone, late=self._view.quotas.watch.version is None)
        self._add_if_new(state.id, state, hash(repr(state.facts)), gone)

    async def row(self, body: Json, gone: bool) -> State:
        return self._read(body, gone, late=True)

    def _read(self, body: Json, gone: bool, *, late: bool) -> State:
        metadata = body["metadata"]
        facts = {"name": metadata["name"], "spec": None if gone else body.get("spec") or {}}
        written_at = _spec_written_at(metadata) if late and not gone else None
        return State(metadata["uid"], version_of(body), self._clock.now(), facts, written_at)


def _is_recorded(pod: Pod) -> bool:
    return bool(pod.gpus or pod.task.engine or pod.task.run_id or (pod.claimed and pod.claimed.is_for_gpus))


def _spec_written_at(metadata: Json) -> float | None:
    if metadata.get("generation") == 1:
        return seconds(metadata.get("creationTimestamp"))
    writers = (entry for entry in metadata.get("managedFields") or () if "f:spec" in (entry.get("fieldsV1") or ()))
    return max(filter(None, (seconds(entry.get("time")) for entry in writers)), default=None)


def _wait_told(explainer: Explainer, uid: str) -> tuple[str, str] | None:
    waits = explainer.verdict(uid).lasting
    return _recordable(waits[0].reason, explainer.message(uid, waits[0])) if waits else None


def _wait_shown(pod: Pod) -> tuple[str, str] | None:
    if pod.is_gated and pod.queued_message and pod.queued_reason:
        return _recordable(pod.queued_reason, pod.queued_message)
    return None


def _recordable(reason: str, message: str) -> tuple[str, str]:
    """A refusal is in a third party's words, which may quote the pod's variables."""
    return reason, names.REFUSED if reason == "refused" else message
