"""The questions that people ask of the queue."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpuledger.model.pods.charge import Eviction
from gpuledger.model.requests import Request
from gpuledger.queue.eviction.due import evictions_due
from gpuledger.queue.eviction.evictions import Evict
from gpuledger.queue.eviction.making_room import due_needs, making_room
from gpuledger.queue.eviction.needs import Pause, pause_of, reclaims_from
from gpuledger.queue.eviction.timeouts import timed_out_under_observation
from gpuledger.queue.explain.lineup import Claim, Spot, line_up
from gpuledger.queue.explain.names import seen_names, unmatched
from gpuledger.queue.explain.nodes import node_note
from gpuledger.queue.explain.standings import QuotaStanding, standings
from gpuledger.queue.explain.words import is_reclaimable, loan_warning, message_for
from gpuledger.queue.lanes.lane import Entry
from gpuledger.queue.policy.borrowing import claim_of
from gpuledger.queue.policy.check import check, check_lane
from gpuledger.queue.policy.verdict import Verdict, Wait
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot


class Prospect(NamedTuple):
    """What reclaim will do for a request that waits within its guarantee."""

    stage: Pause | Literal["not-yet", "under-way", "due", "futile"]
    due_at: float
    stage_ends_at: float = 0
    returning_gpus: int = 0


class Explainer:
    """For one moment, which it leaves as it is. Ask for a new one after any change."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._state = snapshot, snapshot.state
        self._verdicts: dict[object, Verdict] = {}

    def verdict(self, request_id: str) -> Verdict:
        if not (entry := self._state.entries.get(request_id)):
            return Verdict()
        if (key := entry.lanes or request_id) not in self._verdicts:
            self._verdicts[key] = check(entry.request, self._snapshot)
        return self._verdicts[key]

    def message(self, request_id: str, wait: Wait) -> str:
        return message_for(self._state, self._state.entries[request_id], wait)

    def line_up(self) -> list[Spot]:
        return line_up(self._snapshot)

    def standings(self) -> dict[str, QuotaStanding]:
        return standings(self._snapshot)

    def node_note(self, request_id: str) -> str | None:
        """For one that waits for a node. It changes with each pod that ends, so it is no part of the message."""
        entry = self._state.entries.get(request_id)
        return node_note(self._snapshot, entry, self.verdict(request_id)) if entry else None

    def unmatched(self) -> dict[str, str]:
        """The quotas that name a project, a namespace or a model that has not been seen."""
        return unmatched(self._snapshot)

    def seen_names(self, quota: str) -> list[str]:
        """For `Queue.seen`, so that a team which is idle over a restart does not look like a typing error."""
        return seen_names(self._snapshot, quota)

    def evictions_due(self) -> Iterator[Evict]:
        """What steps would evict now."""
        return evictions_due(self._snapshot)

    def timed_out_under_observation(self) -> Iterator[tuple[Request, Eviction]]:
        return timed_out_under_observation(self._state)

    def volumes_to_look_up(self) -> list[str]:
        requests, known = (need.request for need in due_needs(self._snapshot)), self._state.evidence.volumes
        return [each.id for each in requests if each.footprint.has_volumes and each.id not in known]

    def claim_of_holder(self, entry: Entry) -> Claim | None:
        """`loan` while its team is above its guarantee, since any of the team's pods can then be taken."""
        if not entry.team:
            return None
        return "guarantee" if entry.is_unevictable or self._state.balance(entry.team).free >= 0 else "loan"

    def is_reclaimable(self, entry: Entry) -> bool:
        return is_reclaimable(self._state, entry)

    def loan_warning(self, request_id: str) -> str | None:
        entry = self._state.entries.get(request_id)
        return loan_warning(self._state, entry) if entry else None

    def lacks_room_in_pool(self, entry: Entry) -> bool:
        """For one within its guarantee, once those ahead of it have started. If not, nothing need be reclaimed."""
        what_if, shared = self._snapshot.what_if(), entry.lane.key.shared if entry.lane else ()
        for place, claim, passed_over in self.line_up():
            if (other := self._state.entries[place.id]) is entry:
                break
            if claim == "guarantee" and not passed_over:
                what_if.free(other.accounts, -other.request.gpus)
        waits = check_lane(what_if, entry.lane.deciding).waits if entry.lane else ()
        return any(wait.on_nodes or (wait.lacks and wait.account in shared) for wait in waits)

    def prospect(self, entry: Entry, team: Account) -> Prospect:
        """In a pool that reclaims."""
        snapshot, state = self._snapshot, self._state
        claim = (entry.demand and claim_of(snapshot, team, entry.demand)) or team
        due_at = reclaims_from(state, claim if claim.quota in state.tree.reclaiming else team, entry.request.created_at)
        if pause := pause_of(snapshot, team, entry.lane):
            return Prospect(pause, due_at, state.memory.backoffs.get(team, 0))
        if due_at > state.now:
            return Prospect("not-yet", due_at, due_at)
        top = state.tree.pools[team.quota].top
        leaving = (each.request for each in snapshot.leaving() if each.assignment.line.pool == top)
        if victims := [each for each in leaving if each.eviction and each.eviction.reason == "Reclaimed"]:
            return Prospect("under-way", due_at, min(map(snapshot.overdue_at, victims)), sum(v.gpus for v in victims))
        heirs = (state.entries[each.eviction.for_pod or ""] for each in making_room(snapshot))
        return Prospect("due" if any(each.team == team for each in heirs) else "futile", due_at)
