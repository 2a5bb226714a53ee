"""Sums and indexes over the requests, each kept up to date by adding and taking back one entry at a time."""

from dataclasses import dataclass

from gpuledger.model.requests import Request
from tests.queue.before.accounts import Account, Accounts, Line, Tally
from tests.queue.before.holders import Holders, IdsBy, Sizes
from tests.queue.before.lanes import Lane
from tests.queue.before.matching import Scope
from tests.queue.before.seats import Seat


@dataclass(slots=True)
class Entry:
    """How one request is counted, kept so that exactly this can be taken back."""

    request: Request
    seat: Seat
    holding: bool
    lane: Lane | None

    @property
    def project(self) -> str:
        return self.seat.scope.project

    @property
    def accounts(self) -> Accounts:
        return self.seat.accounts

    @property
    def line(self) -> Line:
        return self.seat.line


class Tallies:
    def __init__(self) -> None:
        self.holders = Holders()
        self.on_node: IdsBy[str] = IdsBy()
        self.in_scope: IdsBy[Scope] = IdsBy()
        self.waiting_sizes = Sizes()
        self.used, self.unschedulable, self.held_by_services = Tally(), Tally(), Tally()
        self.queued_pods, self.queued_gpus, self.overlapping = Tally(), Tally(), Tally()

    def _tally(self, entry: Entry, sign: int) -> None:
        request, seat = entry.request, entry.seat
        gpus, team = sign * request.gpus, seat.line.team
        self.in_scope.count(seat.scope, request.id, sign)
        if entry.holding or request.node_name:
            self._tally_progress(entry, sign)
        if seat.overlapping:
            self.overlapping.add(map(Account, seat.overlapping), sign)
        if entry.holding:
            self.used.add(seat.accounts, gpus)
            if team:
                self.holders.of_team.count(team, request.id, sign)
                self.holders.sizes.count(team, request, sign)
        elif entry.lane or request.held:
            self.queued_pods.add(seat.totals, sign)
            self.queued_gpus.add(seat.totals, gpus)
            if entry.lane and team:
                self.waiting_sizes.count(team, request, sign)

    def _tally_progress(self, entry: Entry, sign: int) -> None:
        """What changes as a holder is bound and starts."""
        request = entry.request
        if request.node_name:
            self.on_node.count(request.node_name, request.id, sign)
        if entry.holding:
            self.holders.count_progress(request, sign)
            if request.controller and (service := request.service):
                self.holders.of_service.count(service, request.id, sign)
                self.held_by_services.add(entry.seat.accounts, sign * request.gpus)
            if request.unschedulable:
                self.unschedulable.add(entry.seat.accounts, sign * request.gpus)


def holds_the_same(old: Request, new: Request) -> bool:
    """Whether no account or booking can have changed, as when a holder is bound or starts."""
    same = new.stage == "holding" and (new.gpus, new.group, new.charge) == (old.gpus, old.group, old.charge)
    return same and old.deletion_deadline is new.deletion_deadline is None and not new.charged_group
