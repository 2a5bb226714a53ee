"""Who holds GPUs and who waits. But for its memory, all follows from what is put in, so a restart finds the same."""

import math
from collections.abc import Iterable, Mapping

from gpuledger.model.group_sizes import Size
from gpuledger.model.namespaces import Namespace
from gpuledger.model.nodes import Node
from gpuledger.model.quotas import Match, Quota
from gpuledger.model.requests import GroupKey, Request
from gpuledger.model.saved import Saved
from tests.queue.before.accounts import Account, Accounts, Room
from tests.queue.before.bookings import Member, add_to
from tests.queue.before.evidence import Evidence
from tests.queue.before.lanes import Lane, need_of
from tests.queue.before.memory import Memory, Span
from tests.queue.before.order import place_of
from tests.queue.before.promises import Promises
from tests.queue.before.rules import Rules
from tests.queue.before.seats import Seat, Seats, seating_terms
from tests.queue.before.sizing import Lookup, Sizing
from tests.queue.before.tallies import Entry, Tallies, holds_the_same
from tests.queue.before.turnover import note_turnover
from tests.queue.before.waiting import Waiting

DEFAULT_RESERVE_AFTER = 300.0
OVERDUE_SECONDS = 600


class QueueState(Tallies):
    def __init__(self, *, reserve_after: float = DEFAULT_RESERVE_AFTER, enforce: bool = True) -> None:
        super().__init__()
        self.reserve_after = reserve_after
        self.enforce = enforce
        self.now = 0.0
        self.rules = Rules()
        self.quotas = self.rules.quotas
        self._seats = Seats(self.rules, enforce=enforce)
        self.namespaces = self._seats.namespaces
        self.nodes: dict[str, Node] = {}
        self.evidence = Evidence()
        self.memory = Memory(self.rules, self.evidence)

        self.entries: dict[str, Entry] = {}
        self.promises = Promises(self.rules.gpus_allowed)
        self.bookings = self.promises.bookings
        self.sizing = Sizing()
        self.waiting = Waiting(self.rules, self.room)
        self.to_recount: set[str] = set()
        """Requests that a changed quota or namespace may have moved. See `recount`."""

        self._closed: set[Account] = set()
        self._before_deadline: set[str] = set()
        self.next_due = math.inf
        """When `advance` next has something to apply."""

    def room(self, account: Account) -> Room:
        limit, used, closed = self.rules.gpus_allowed(account), self.used.get(account, 0), account in self._closed
        if not (promises := self.promises).of_kin:
            return Room(limit, used, 0, closed)
        return Room(limit, used, promises.booked.get(account, 0), closed, promises.unsettled.get(account, 0))

    def free_in(self, account: Account) -> int:
        """Booked GPUs included."""
        return self.rules.gpus_allowed(account) - self.used.get(account, 0)

    def seat_of(self, request: Request) -> Seat:
        """Once it is on a node, that node's GPU model takes the place of those that it asked for."""
        node = self.nodes.get(request.node_name) if request.node_name else None
        model = node.machine.gpu_model if node else None
        return self._seats.of(request, (model,) if model else request.gpu_models)

    def is_on_its_way_out(self, request: Request) -> bool:
        """Whether its GPUs can be counted on to come back. One that is long past its deadline is stuck."""
        if request.deletion_deadline is not None:
            return self.now <= request.deletion_deadline + OVERDUE_SECONDS
        return bool(request.eviction) and not self.evidence.resists_eviction(request)

    def set_quota(self, name: str, quota: Quota | None) -> None:
        old, old_pools = self.quotas.get(name), self.rules.pools
        self.rules.set_quota(name, quota, self.now)
        self._seats.forget()
        pools = old_pools.keys() | self.rules.pools.keys()
        moved = [each for each in (old, quota) if each and seating_terms(old) != seating_terms(quota)]
        moved += [self.quotas[p] for p in pools if old_pools.get(p) != self.rules.pools.get(p) and p in self.quotas]
        self._recount_within([each.match for each in moved])
        members = self.rules.pools[name].members if name in self.rules.pools else ()
        self._follow_rules({name, *members, *(each.pool for each in (old, quota) if each and each.pool)})
        self.next_due = min(self.next_due, quota.next_change(self.now) if quota else math.inf)

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._recount_within(self._seats.set_namespace(name, namespace))

    def set_node(self, name: str, node: Node | None) -> None:
        old = self.nodes.pop(name, None)
        if node:
            self.nodes[name] = node
        if change := (node.usable_gpus if node else 0) - (old.usable_gpus if old else 0):
            self.rules.set_cluster_gpus(self.rules.cluster_gpus + change)
            following = [quota for quota in self.quotas.values() if quota.follows_the_nodes]
            self._follow_rules({name for quota in following for name in (quota.name, quota.pool) if name})
        for request_id in list(self.on_node.get(name, ())):
            self._count(self.entries[request_id].request)

    def set_size(self, lookup: Lookup, size: Size | None) -> None:
        """What the object of a group in `sizing.wanted` tells, or None if it cannot be read."""
        for request_id in list(self.sizing.answer(lookup, size)):
            self._count(self.entries[request_id].request)

    def put(self, request: Request) -> None:
        old = self.entries.get(request.id)
        if old is None:
            self._count(request)
        elif old.holding and holds_the_same(old.request, request) and self.seat_of(request) == old.seat:
            self._tally_progress(old, -1)
            new = self.entries[request.id] = Entry(request, old.seat, True, None)
            self._tally_progress(new, +1)
        elif old.request != request:
            self._count(request)

    def put_released(self, request: Request, seat: Seat) -> None:
        """As `put`, for a request that has just been charged to this seat. Much quicker for one with no fellows."""
        old = self.entries.get(request.id)
        if request.group or request.controller or request.deletion_deadline is not None or (old and not old.lane):
            self.put(request)
            return
        if old and old.lane:
            self._tally(old, -1)
            self.waiting.remove(old.request, old.lane)
        new = self.entries[request.id] = Entry(request, seat, True, None)
        self._tally(new, +1)
        self._review_use(seat.accounts)

    def remove(self, request_id: str) -> None:
        self._review(self._take_out(request_id), None)
        if not self.entries:
            self._seats.forget()

    def restore(self, saved: Mapping[str, Saved], ended: Iterable[Request]) -> None:
        """Sets the memory to what was saved, and adds what the holders, and the `ended` ones, have used since."""
        if not any(map(self.memory.keeps_anything_of, saved)):
            return
        self.recount(len(self.to_recount))
        spans = [Span(e.accounts, e.request.gpus, e.request.holds_since) for e in self.entries.values() if e.holding]
        spans += [Span(self.seat_of(each).accounts, each.gpus, each.holds_since, each.ended_at or 0) for each in ended]
        self.memory.restore(saved, spans, self.now)
        self.evidence.expire(self.now)
        self._review_budgets(list(self.memory.spending))

    def recount(self, at_most: int) -> None:
        """A caller with other work can spread a long recount over time. `advance` finishes whatever is left."""
        for _ in range(min(at_most, len(self.to_recount))):
            self._count(self.entries[self.to_recount.pop()].request)

    def advance(self, now: float) -> None:
        """Applies what changes with time alone: overrides, budgets, bookings, and deadlines on dead nodes."""
        if self.to_recount:
            self.recount(len(self.to_recount))
        if now < self.now:
            self.waiting.look_at_all_again()  # A large request may be too young again to keep GPUs.
        while self.next_due <= now:
            self.now = max(self.now, self.next_due)
            self._apply_what_is_due()
        self.now = now
        if self.evidence.refused_until:
            self.evidence.expire(now)

    def _apply_what_is_due(self) -> None:
        self.next_due = self.rules.next_change(self.now)
        for name, quota in list(self.rules.declared.items()):
            if quota.overrides and quota.at(self.now) != self.quotas[name]:
                self.set_quota(name, quota)
        self._review_budgets(list(self.memory.spending))
        for key in {*self.bookings.open, *self.promises.vacancies.of_kin, *self.promises.guessing}:
            self._review_kin(key)
        for request_id in [each for each, until in self.sizing.gathering.items() if until <= self.now]:
            self._count(self.entries[request_id].request)
        self.next_due = min(self.next_due, *self.sizing.gathering.values(), math.inf)
        for request_id in list(self._before_deadline):
            self._count(self.entries[request_id].request)

    def _follow_rules(self, names: set[str]) -> None:
        if names:
            self.memory.follow_rules(names, self.used, self.now)
            self._review_budgets(names)
            self.waiting.review_quotas(names)
            for key in list(self.promises.guessing):
                self._review_kin(key)

    def _review_budgets(self, names: Iterable[str]) -> None:
        for name in names:
            spending, account = self.memory.spending.get(name), Account(name)
            if bool(spending and spending.budget.holds and spending.is_spent(self.now)) != (account in self._closed):
                self._closed ^= {account}
                self.waiting.review_account(account)
            if spending:  # At least a moment ahead, so that rounding cannot make `advance` stand still.
                self.next_due = min(self.next_due, max(spending.next_change(self.now), self.now + 1e-3))

    def _recount_within(self, matches: list[Match]) -> None:
        if matches:
            self.to_recount.update(*(ids for scope, ids in self.in_scope.items() if any(map(scope.is_within, matches))))

    def _count(self, request: Request) -> None:
        old = self._take_out(request.id) if request.id in self.entries else None
        # An ended member still tells how much of its group's booking is spent.
        counts = request.stage != "ended" or request.charged_group or (request.group and not request.gpus)
        self._review(old, self._enter(request) if counts else None, request)

    def _enter(self, request: Request) -> Entry:
        stage, deadline = request.stage, request.deletion_deadline
        seat = Seat(self._seats.scope_of(request)) if stage in ("other-gate", "claim") else self.seat_of(request)
        lane = self._join_lane(request, seat) if stage == "waiting" else None
        is_overdue = deadline is not None and self.now > deadline
        holding = stage == "holding" and not (is_overdue and self._is_on_a_dead_node(request))
        entry = self.entries[request.id] = Entry(request, seat, holding, lane)
        self._tally(entry, +1)
        if holding and deadline is not None and not is_overdue:
            self._before_deadline.add(request.id)
            self.next_due = min(self.next_due, math.nextafter(deadline, math.inf))
        if request.charge and request.charge.group and (key := request.charged_group):
            live = holding and not request.is_leaving  # Or an evicted pod's replacement would walk straight back in.
            done = stage == "ended" and request.outcome == "succeeded"
            at, booking = request.released_at or 0, request.charge.booking
            self.bookings.add(key, Member(request.id, live, done, request.gpus, at, booking, self._asked(request)))
        elif request.group and (key := request.group_without_gpus):
            add_to(self.promises.without_gpus, key, +1)
        return entry

    def _asked(self, request: Request) -> Accounts:
        """By what it asked for, like the pods to come, wherever it has landed."""
        return self._seats.of(request, request.gpu_models).bookable

    def _take_out(self, request_id: str) -> Entry | None:
        self.to_recount.discard(request_id)
        self._before_deadline.discard(request_id)
        if entry := self.entries.pop(request_id, None):
            request = entry.request
            self._tally(entry, -1)
            if entry.lane:
                self.waiting.remove(request, entry.lane)
            if request.charge and (key := request.charged_group):
                self.bookings.remove(key, request_id)
            elif request.group and (key := request.group_without_gpus):
                add_to(self.promises.without_gpus, key, -1)
            if request.group:
                self.sizing.remove(request, request.group)
        return entry

    def _review(self, old: Entry | None, new: Entry | None, request: Request | None = None) -> None:
        if old and old.holding and not (new and new.holding) and self._was_in_vain(old.request):
            self.memory.back_off(old.line.team, self.now)
        has_kin = False
        for entry in (old, new):
            if entry:
                each = entry.request
                if each.group or each.controller or (each.charge and each.charge.group):
                    has_kin = True
                if entry.holding:
                    self._review_use(entry.seat.accounts)
        if has_kin:  # One that has ended has no entry, but still tells how it ended.
            self._review_fellows(old, new or (Entry(request, old.seat, False, None) if old and request else None))

    def _review_fellows(self, old: Entry | None, new: Entry | None) -> None:
        holder = next((each for each in (new, old) if each and each.holding), None)
        if holder and (key := holder.request.charged_group or holder.request.service):
            seat = self._asked(holder.request) if holder.seat.enforced else ()
            note_turnover(self.promises, key, seat, old, new, self.now)
        keys = set()
        for entry in filter(None, (old, new)):
            request, lane = entry.request, entry.lane
            keys |= {lane.need.kin if lane else request.charged_group or request.group_without_gpus}
            keys |= {request.service}
            if request.group and request.group.source:
                self.sizing.forget_if_unwanted((request.namespace, request.group.source))
        for key in filter(None, keys):
            self._review_kin(key)

    def _review_use(self, accounts: Accounts) -> None:
        waiting, spending = self.waiting, self.memory.spending
        for account in accounts:
            if waiting.lanes:
                waiting.review_use(account)
            if account.scope != "total":
                self.memory.note_use(account, self.used.get(account, 0), self.now)
            elif spending and account.quota in spending:
                self.memory.note_use(account, self.used.get(account, 0), self.now)
                self._review_budgets([account.quota])

    def _review_kin(self, key: GroupKey) -> None:
        for account in self.promises.review(key, self.waiting.of_kin.get(key, ()), self.now):
            self.waiting.review_account(account)
        self.waiting.review_kin(key)
        self.next_due = min(self.next_due, self.promises.ends_at(key))

    def _was_in_vain(self, request: Request) -> bool:
        return request.unschedulable or bool(self.bookings.lapsed and request.charged_group in self.bookings.lapsed)

    def _join_lane(self, request: Request, seat: Seat) -> Lane:
        place = place_of(request)
        need = need_of(request, place, seat, self.rules)
        if need.enforced and request.group:
            group, is_gathering = self.sizing.add(request, request.group, self.now)
            self.next_due = min(self.next_due, self.sizing.gathering.get(request.id, math.inf))
            if group:
                need = need._replace(kin=(request.namespace, group.name), group=group, is_gathering=is_gathering)
        return self.waiting.add(place, need)

    def _is_on_a_dead_node(self, request: Request) -> bool:
        if not request.node_name:
            return False
        return request.node_name not in self.nodes or self.nodes[request.node_name].unreachable
