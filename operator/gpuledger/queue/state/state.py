"""Who uses GPUs and who waits. But for its memory, all follows from what is put in, so a restart finds the same."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce

from gpuledger.model.groups.sizes import Size
from gpuledger.model.namespaces import Namespace
from gpuledger.model.nodes.node import Node
from gpuledger.model.pods.charge import Charge
from gpuledger.model.pods.footprint import Occupant
from gpuledger.model.quotas.quota import Match, Quota
from gpuledger.model.quotas.saved import Saved
from gpuledger.model.requests import GroupKey, Request
from gpuledger.queue.groups.bookings import Member, Site
from gpuledger.queue.groups.holds import Holds
from gpuledger.queue.groups.sizing import Lookup, Sizing
from gpuledger.queue.lanes.lane import Entry, lane_key
from gpuledger.queue.lanes.places import place_of
from gpuledger.queue.lanes.waiting import Waiting
from gpuledger.queue.nodes.fleet import Fleet, Load
from gpuledger.queue.nodes.wants import want_of
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.quotas.assignments import UNLABELLED, Assignment, Assignments, assigning_terms
from gpuledger.queue.quotas.tree import QuotaTree
from gpuledger.queue.state.balances import Balances
from gpuledger.queue.state.evidence import Evidence
from gpuledger.queue.state.memory import Memory, Span
from gpuledger.queue.state.models import assignments_by_model
from gpuledger.queue.state.tallies import Tallies

PROMISE_SECONDS = 60
"""After its last victim has gone, a request has this long to take the GPUs."""


class State:
    def __init__(self, *, reserve_after: float, enforce: bool, names_nodes: bool) -> None:
        self.reserve_after, self.names_nodes = reserve_after, names_nodes
        self.now = 0.0
        self.next_due = math.inf
        """When `advance` next has something to apply."""
        self.fleet = Fleet()
        self.tree = QuotaTree(self.fleet.hardware)
        self.assignments = Assignments(self.tree, enforce=enforce)
        self.nodes = self.fleet.nodes
        self.entries: dict[str, Entry] = {}
        self.to_recount: set[str] = set()
        """Requests that a changed quota or namespace may have moved."""
        self.tallies = Tallies()
        self.holds = Holds(self.tree)
        self._balances = Balances(self.tree, self.tallies, self.holds)
        self.balance = self._balances.of
        self.waiting = Waiting(self.balance)
        self.sizing = Sizing()
        self.evidence = Evidence()
        self.memory = Memory(self.tree, self.tallies, self.evidence)

    def assignment_of(self, request: Request) -> Assignment:
        """Once it is on a node, that node's GPU model takes the place of those that it asked for."""
        model = self._model_on(request) or (request.charge and request.charge.model)
        return self.assignment_on(request, model)

    def assignment_on(self, request: Request, model: str | None) -> Assignment:
        return self.assignments.of(request, request.gpu_models if model is None else (model,))

    def charge_for(self, request: Request) -> Charge:
        return self.assignment_of(request).charge_for(request)

    def set_quota(self, name: str, quota: Quota | None) -> None:
        tree = self.tree
        old, old_pools, old_departments = tree.quotas.get(name), tree.pools, tree.without_match
        changed = tree.set_quota(name, quota, self.now)
        self.assignments.forget()
        if not tree.quotas:
            self.evidence.seen.clear()
        moved = [each for each in (old, quota) if each and assigning_terms(old) != assigning_terms(quota)]
        pools = {pool for pool, _ in old_pools.items() ^ tree.pools.items()} | (old_departments ^ tree.without_match)
        moved += [tree.quotas[pool] for pool in pools if pool in tree.quotas]
        self._recount_within([each.match for each in moved])
        below = (each for each in tree.quotas if any(above.name == name for above in tree.lineage(each)))
        self._follow_quotas(
            {name, *pools, *(below if name in tree.pools else ()), *changed, *filter(None, [tree.parents.get(name)])}
        )
        self.waiting.bring_back()
        self._due_at(quota.next_change(self.now) if quota else math.inf)

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        namespaces = self.assignments.namespaces
        if namespaces.pop(name, UNLABELLED) != (namespace or UNLABELLED):
            self.assignments.forget()
            self._recount_within([Match(namespaces=frozenset([name]))])
        if namespace:
            namespaces[name] = namespace

    def set_node(self, name: str, node: Node | None) -> None:
        old = self.nodes.get(name)
        if self.fleet.set_node(name, node):
            ids = (place.id for lane in self.waiting.lanes.values() for place in lane.places)
            self.to_recount.update(each for each in ids if self.entries[each].assignment.on_models)
        if any(each and (each.usable_gpus or each.machine.node_gpus) for each in (old, node)):
            self._follow_quotas(self.tree.review())
            self.waiting.bring_back()
        self._count_again(self.tallies.on_node[name])

    def set_occupant(self, pod: str, occupant: Occupant | None) -> None:
        """A pod without GPUs takes room on its node too."""
        if not (pod in self.entries and self.entries[pod].uses_gpus):
            self._put_load(pod, occupant and Load(*occupant))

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
            self.fleet.forget()
            self.waiting.teams.forget()

    def restore(self, saved: Mapping[str, Saved], ended: Iterable[Request]) -> None:
        """Sets the memory to what was saved, and adds what the holders, and the `ended` ones, have used since."""
        if not any(map(self.memory.keeps_anything_of, saved)):
            return
        self.recount()
        spans = [Span(entry.request, entry.accounts) for entry in self.entries.values() if entry.uses_gpus]
        spans += [Span(each, self.assignment_of(each).accounts, each.ended_at or 0) for each in ended]
        self.memory.restore(saved, spans, self.now)
        self.waiting.teams.forget()
        for span in spans:
            self._note_seen(span.request)
        promises = (promise for each in saved.values() for promise in each.promises.items())
        self.evidence.promises |= {heir: promise for heir, promise in promises if heir in self.entries}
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
            self.waiting.teams.forget()
        while self.next_due <= now:
            self.now = max(self.now, self.next_due)
            self._apply_what_is_due()
        if now // 3600 != began_at // 3600:
            self.memory.forget_what_has_faded(now)
            self.waiting.teams.forget()  # Also since a standby never files them, and so never clears the stale ones.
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
            if is_spent != (account in self._balances.budgets_spent):
                self._balances.budgets_spent ^= {account}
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
        if not old:
            self._note_seen(request)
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
        entry = self._line_up(request, assignment) if stage == "waiting" else Entry(request, assignment, uses_gpus)
        self.entries[request.id] = entry
        self.tallies.count(entry, +1)
        if request.charge and (key := request.charged_group):
            live = uses_gpus and not request.is_leaving  # Or an evicted pod's replacement would walk straight back in.
            done = stage == "ended" and request.outcome == "succeeded"
            at, charge = request.released_at or 0, request.charge
            where = self._asked(request), Site(charge.model or self._model_on(request), charge.within)
            self.holds[key].roster.add(Member(request.id, live, done, request.gpus, at, charge.booking, *where))
        elif key := request.group_without_gpus:
            self.holds[key].without_gpus += 1
        return entry

    def _take_out(self, request_id: str) -> Entry | None:
        self.to_recount.discard(request_id)
        if entry := self.entries.pop(request_id, None):
            request = entry.request
            self.tallies.count(entry, -1)
            for lane in entry.lanes:
                self.waiting.remove(place_of(request), lane)
            if key := request.charged_group:
                self.holds[key].roster.remove(request_id)
            elif key := request.group_without_gpus:
                self.holds[key].without_gpus -= 1
            if request.group:
                self.sizing.remove(request, request.group)
        return entry

    def _line_up(self, request: Request, named: Assignment) -> Entry:
        by_model, choices = assignments_by_model(request, named, self.assignments, self.tree, self.fleet)
        place, lanes = place_of(request), []
        for model, assignment in by_model.items():
            key = lane_key(request, place, assignment, self.tree, model, choices)
            if key.enforced and request.group:
                key = self.sizing.add(request, request.group, key, self.now)
                self._due_at(self.sizing.gathering.get(request.id, math.inf))
            lanes.append(self.waiting.add(place, key))
        return Entry(request, reduce(Assignment.also_in, by_model.values()), lanes=tuple(lanes))

    def _review(self, old: Entry | None, new: Entry | None) -> None:
        """Brings all else up to date with one request, as it was counted and as it is now."""
        was_holder, is_holder = old and old.uses_gpus, new and new.uses_gpus
        if old and was_holder and not is_holder:
            self._note_gone(old)
        if new and is_holder:
            self._put_load(new.request.id, _load_of(new))
        if old and not (new and new.request.stage != "ended" and not new.request.node_name):
            self.evidence.forget(old.request.id)
        # Also for one that waits in no lane of its team, since its pool does not enforce.
        self.waiting.teams.stale.update(each.team for each in (old, new) if each)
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

    def _put_load(self, pod: str, load: Load | None) -> None:
        if load and load.is_lasting and load != self.fleet.loads.get(pod):
            self.waiting.bring_back()  # It may have taken the last node that a keeper could hope for.
        self.fleet.put(pod, load)

    def _note_seen(self, request: Request) -> None:
        """A team's pods may all have ended by the time that anyone asks whether its quota matches any."""
        if (project := self.assignments.scope_of(request).project) in self.tree.projects:
            self.evidence.seen.add(f"project/{project}")

    def _note_gone(self, holder: Entry) -> None:
        request = holder.request
        self.fleet.put(request.id, None)
        if request.unschedulable or request.charged_group in self.holds.lapsed:
            self.memory.back_off(holder.team, self.now)
        eviction = request.eviction
        if eviction and (heir := self.entries.get(eviction.for_pod or "")) and not heir.request.node_name:
            self.evidence.promises[heir.request.id] = eviction.promise(self.now + PROMISE_SECONDS)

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
        return self.assignment_on(request, request.charge and request.charge.model).bookable

    def _model_on(self, request: Request) -> str | None:
        node = self.nodes.get(request.node_name or "")
        return node.machine.gpu_model if node else None

    def _is_on_a_dead_node(self, request: Request) -> bool:
        name = request.node_name
        return name is not None and (name not in self.nodes or self.nodes[name].unreachable)


def _load_of(holder: Entry) -> Load | None:
    request = holder.request
    if not (node := request.counts_on):
        return None
    return Load(node, want_of(request).takes, request.priority, request.kind != "task", bool(holder.accounts))
