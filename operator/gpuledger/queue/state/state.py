"""Who uses GPUs and who waits. But for its memory, all follows from what is put in, so a restart finds the same."""

import math
from collections.abc import Iterable, Mapping

from gpuledger.model.groups.sizes import Size
from gpuledger.model.namespaces import Namespace
from gpuledger.model.nodes.node import Node
from gpuledger.model.pods.charge import Charge
from gpuledger.model.quotas.quota import Match, Quota
from gpuledger.model.quotas.saved import Saved
from gpuledger.model.requests import GroupKey, Request
from gpuledger.queue.groups.bookings import Member
from gpuledger.queue.groups.holds import Holds
from gpuledger.queue.groups.sizing import Lookup, Sizing
from gpuledger.queue.lanes.lane import Entry, Lane, lane_key
from gpuledger.queue.lanes.places import place_of
from gpuledger.queue.lanes.waiting import Waiting
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.quotas.assignments import UNLABELLED, Assignment, Assignments, assigning_terms
from gpuledger.queue.quotas.fit import Balance
from gpuledger.queue.quotas.tree import QuotaTree
from gpuledger.queue.state.evidence import Evidence
from gpuledger.queue.state.memory import Memory, Span
from gpuledger.queue.state.tallies import Tallies


class State:
    def __init__(self, *, reserve_after: float, enforce: bool) -> None:
        self.reserve_after = reserve_after
        self.now = 0.0
        self.next_due = math.inf
        """When `advance` next has something to apply."""
        self.tree = QuotaTree()
        self.assignments = Assignments(self.tree, enforce=enforce)
        self.nodes: dict[str, Node] = {}
        self.entries: dict[str, Entry] = {}
        self.to_recount: set[str] = set()
        """Requests that a changed quota or namespace may have moved."""
        self.tallies = Tallies()
        self.waiting = Waiting(self.balance)
        self.holds = Holds(self.tree)
        self.sizing = Sizing()
        self.evidence = Evidence()
        self.memory = Memory(self.tree, self.tallies, self.evidence)
        self._budgets_spent: set[Account] = set()

    def balance(self, account: Account) -> Balance:
        used, booked = self.tallies.used.total(account), self.holds.booked.get(account, 0)
        is_spent, unsettled = account in self._budgets_spent, self.holds.unsettled.get(account, 0)
        return Balance(self.tree.limit(account), used, booked, is_spent, unsettled)

    def assignment_of(self, request: Request) -> Assignment:
        """Once it is on a node, that node's GPU model takes the place of those that it asked for."""
        node = self.nodes.get(request.node_name or "")
        model = node.machine.gpu_model if node else None
        return self.assignments.of(request, (model,) if model else request.gpu_models)

    def charge_for(self, request: Request) -> Charge:
        return self.assignment_of(request).charge_for(request)

    def set_quota(self, name: str, quota: Quota | None) -> None:
        tree = self.tree
        old, old_pools = tree.quotas.get(name), tree.pools
        tree.set_quota(name, quota, self.now)
        self.assignments.forget()
        moved = [each for each in (old, quota) if each and assigning_terms(old) != assigning_terms(quota)]
        moved += [tree.quotas[pool] for pool, _ in old_pools.items() ^ tree.pools.items() if pool in tree.quotas]
        self._recount_within([each.match for each in moved])
        members = tree.pools[name].members if name in tree.pools else ()
        self._follow_quotas({name, *members, *(each.pool for each in (old, quota) if each and each.pool)})
        self._due_at(quota.next_change(self.now) if quota else math.inf)

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        namespaces = self.assignments.namespaces
        if namespaces.pop(name, UNLABELLED) != (namespace or UNLABELLED):
            self.assignments.forget()
            self._recount_within([Match(namespaces=frozenset([name]))])
        if namespace:
            namespaces[name] = namespace

    def set_node(self, name: str, node: Node | None) -> None:
        old = self.nodes.pop(name, None)
        if node:
            self.nodes[name] = node
        if change := (node.usable_gpus if node else 0) - (old.usable_gpus if old else 0):
            self.tree.set_cluster_gpus(self.tree.cluster_gpus + change)
            following = (quota for quota in self.tree.quotas.values() if quota.follows_the_nodes)
            self._follow_quotas({name for quota in following for name in (quota.name, quota.pool) if name})
        self._count_again(self.tallies.on_node[name])

    def set_size(self, lookup: Lookup, size: Size | None) -> None:
        """What the object of a group in `sizing.wanted` tells, or None if it cannot be read."""
        self._count_again(self.sizing.answer(lookup, size))

    def put(self, request: Request) -> None:
        if request.id not in self.entries or self.entries[request.id].request != request:
            self._count(request)

    def remove(self, request_id: str) -> None:
        self._review(self._take_out(request_id), None)
        if not self.entries:
            self.assignments.forget()

    def restore(self, saved: Mapping[str, Saved], ended: Iterable[Request]) -> None:
        """Sets the memory to what was saved, and adds what the holders, and the `ended` ones, have used since."""
        if not any(map(self.memory.keeps_anything_of, saved)):
            return
        self.recount()
        spans = [Span(entry.request, entry.accounts) for entry in self.entries.values() if entry.uses_gpus]
        spans += [Span(each, self.assignment_of(each).accounts, each.ended_at or 0) for each in ended]
        self.memory.restore(saved, spans, self.now)
        self.evidence.expire(self.now)
        self._review_budgets(self.memory.spending)

    def spend(self, quota: str, gpu_hours: float) -> None:
        """Adds use from earlier in the period to a budget."""
        self.memory.note_use(Account(quota), self.now)
        self.memory.spending[quota].gpu_hours += gpu_hours
        self._review_budgets([quota])

    def recount(self, at_most: float = math.inf) -> None:
        """A caller with other work can spread a long recount over time."""
        while self.to_recount and (at_most := at_most - 1) >= 0:
            self._count(self.entries[self.to_recount.pop()].request)

    def advance(self, now: float) -> None:
        """Applies what changes with time alone: overrides, budgets, bookings, and deadlines on dead nodes."""
        self.recount()
        if now < (began_at := self.now):
            self.waiting.bring_back()  # A large request may be too young again to keep room.
        while self.next_due <= now:
            self.now = max(self.now, self.next_due)
            self._apply_what_is_due()
        if now // 3600 != began_at // 3600:
            self.memory.forget_what_has_faded(now)
        self.now = now
        self.evidence.expire(now)

    def _apply_what_is_due(self) -> None:
        self.next_due = self.tree.next_change(self.now)
        for name, quota in list(self.tree.declared.items()):
            if quota.overrides and quota.at(self.now) != self.tree.quotas[name]:
                self.set_quota(name, quota)
        self._review_budgets(self.memory.spending)
        for key in list(self.holds.due):
            self._review_owner(key)
        self._count_again(each for each, until in self.sizing.gathering.items() if until <= self.now)
        self._due_at(min(self.sizing.gathering.values(), default=math.inf))
        self._count_again(self.tallies.leaving)

    def _due_at(self, at: float) -> None:
        self.next_due = min(self.next_due, at)

    def _follow_quotas(self, names: set[str]) -> None:
        if names:
            self.memory.follow_quotas(names, self.now)
            self._review_budgets(names)
            self.waiting.review_quotas(names)
            for key in list(self.holds.guessing):
                self._review_owner(key)

    def _review_budgets(self, names: Iterable[str]) -> None:
        for name in names:
            spending, account = self.memory.spending.get(name), Account(name)
            is_spent = bool(spending and spending.budget.holds and spending.is_spent(self.now))
            if is_spent != (account in self._budgets_spent):
                self._budgets_spent ^= {account}
                self.waiting.review(account)
            if spending:  # At least a moment ahead, so that rounding cannot make `advance` stand still.
                self._due_at(max(spending.next_change(self.now), self.now + 1e-3))

    def _recount_within(self, matches: list[Match]) -> None:
        scopes = self.tallies.in_scope.items() if matches else ()
        self.to_recount.update(*(ids for scope, ids in scopes if any(map(scope.is_within, matches))))

    def _count_again(self, request_ids: Iterable[str]) -> None:
        for request_id in list(request_ids):
            self._count(self.entries[request_id].request)

    def _count(self, request: Request) -> None:
        old = self._take_out(request.id)
        # An ended member still tells how much of its group's booking is spent.
        if request.stage != "ended" or request.charged_group or request.group_without_gpus:
            self._review(old, self._enter(request))
        elif old:
            self._review(old, Entry(request, old.assignment))

    def _enter(self, request: Request) -> Entry:
        stage, deadline = request.stage, request.deletion_deadline
        is_blocked = stage in ("other-gate", "claim")
        assignment = Assignment(self.assignments.scope_of(request)) if is_blocked else self.assignment_of(request)
        uses_gpus = stage == "holding"
        if uses_gpus and deadline is not None and self._is_on_a_dead_node(request):
            uses_gpus = self.now <= deadline
            self._due_at(math.nextafter(deadline, math.inf) if uses_gpus else math.inf)
        lane = self._join_lane(request, assignment) if stage == "waiting" else None
        entry = self.entries[request.id] = Entry(request, assignment, uses_gpus, lane)
        self.tallies.count(entry, +1)
        if request.charge and (key := request.charged_group):
            live = uses_gpus and not request.is_leaving  # Or an evicted pod's replacement would walk straight back in.
            done = stage == "ended" and request.outcome == "succeeded"
            at, booking = request.released_at or 0, request.charge.booking
            self.holds[key].roster.add(Member(request.id, live, done, request.gpus, at, booking, self._asked(request)))
        elif key := request.group_without_gpus:
            self.holds[key].without_gpus += 1
        return entry

    def _take_out(self, request_id: str) -> Entry | None:
        self.to_recount.discard(request_id)
        if entry := self.entries.pop(request_id, None):
            request = entry.request
            self.tallies.count(entry, -1)
            if entry.lane:
                self.waiting.remove(place_of(request), entry.lane)
            if key := request.charged_group:
                self.holds[key].roster.remove(request_id)
            elif key := request.group_without_gpus:
                self.holds[key].without_gpus -= 1
            if request.group:
                self.sizing.remove(request, request.group)
        return entry

    def _join_lane(self, request: Request, assignment: Assignment) -> Lane:
        key = lane_key(request, place := place_of(request), assignment, self.tree)
        if key.enforced and request.group:
            key = self.sizing.add(request, request.group, key, self.now)
            self._due_at(self.sizing.gathering.get(request.id, math.inf))
        return self.waiting.add(place, key)

    def _review(self, old: Entry | None, new: Entry | None) -> None:
        """Brings all else up to date with one request, as it was counted and as it is now."""
        was_holder, is_holder = old and old.uses_gpus, new and new.uses_gpus
        if old and was_holder and not is_holder and self._was_in_vain(old.request):
            self.memory.back_off(old.team, self.now)
        accounts = old.accounts if old and was_holder else ()
        if new and is_holder and new.accounts != accounts:
            accounts += new.accounts
        for account in accounts:
            self.waiting.review(account)
            self.memory.note_use(account, self.now)
            if account.scope == "total" and account.quota in self.memory.spending:
                self._review_budgets([account.quota])
        if (old and old.request.may_have_owner) or (new and new.request.may_have_owner):
            self._review_owners(old, new)

    def _review_owners(self, old: Entry | None, new: Entry | None) -> None:
        entries = [each for each in (new, old) if each]
        holder = next((each for each in entries if each.uses_gpus), None)
        if holder and (key := holder.request.charged_group or holder.request.service):
            accounts = self._asked(holder.request) if holder.assignment.enforced else ()
            self.holds[key].vacancies.note_change(accounts, old, new, self.holds[key].booked, self.now)
        for request in (entry.request for entry in entries):
            if request.group and request.group.source:
                self.sizing.forget_if_unwanted((request.namespace, request.group.source))
        for owner in {owner for entry in entries for owner in entry.owners()}:
            self._review_owner(owner)

    def _review_owner(self, key: GroupKey) -> None:
        for account in self.holds.review(key, self.waiting.of_owner[key], self.now):
            self.waiting.review(account)
        self.waiting.review_owner(key)
        self._due_at(self.holds.due.get(key, math.inf))

    def _asked(self, request: Request) -> Accounts:
        """By what it asked for, like the pods to come, wherever it has landed."""
        return self.assignments.of(request, request.gpu_models).bookable

    def _was_in_vain(self, request: Request) -> bool:
        return request.unschedulable or request.charged_group in self.holds.lapsed

    def _is_on_a_dead_node(self, request: Request) -> bool:
        name = request.node_name
        return name is not None and (name not in self.nodes or self.nodes[name].unreachable)
