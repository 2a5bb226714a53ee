"""Sums and indexes over the requests, kept up to date by adding and taking back one entry at a time."""

from sortedcontainers import SortedList

from gpuledger.model.requests import GroupKey
from gpuledger.queue.counting import Breakdown, Sets, Tally
from gpuledger.queue.lanes.lane import Entry
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.matching import Scope


class Tallies:
    def __init__(self) -> None:
        self.in_scope: Sets[Scope, str] = Sets()
        self.on_node: Sets[str, str] = Sets()
        self.overlapping: Tally[str] = Tally()
        """The requests of each member of a pool that match another member too."""

        self.queued_pods: Tally[Account] = Tally()
        self.queued_gpus: Tally[Account] = Tally()
        self.waiting_by_size: Breakdown[Account, int] = Breakdown()
        """Each team's GPUs, by the size of the pod or group that they are for."""

        # The rest is of holders.
        self.used: Tally[Account] = Tally()
        self.used_by_resource: Breakdown[Account, str] = Breakdown()
        """In quotas as wholes, as is the next."""
        self.used_on_nodes: Tally[Account] = Tally()
        """Only this spends a budget."""
        self.used_by_size: Breakdown[Account, int] = Breakdown()
        self.used_by_services: Tally[Account] = Tally()
        self.unschedulable: Tally[Account] = Tally()
        self.of_team: Sets[Account, str] = Sets()
        self.preemptible: Sets[tuple[str, Account | None], str] = Sets()
        """By each quota with `preempt`, and by team."""
        self.without_node: set[str] = set()
        """Those that the scheduler has found no node for."""
        self.evicted_for: Sets[str, str] = Sets()
        """The victims of each request that have yet to go."""
        self.of_service: Sets[GroupKey, str] = Sets()
        self.leaving: set[str] = set()
        """Being deleted, or chosen for eviction."""
        self.not_started: set[str] = set()
        self.deadlines: SortedList[tuple[float, str]] = SortedList()
        """When the start or run time-out of each one that stays runs out."""

    def count(self, entry: Entry, sign: int) -> None:
        request, assignment = entry.request, entry.assignment
        self.in_scope.count(assignment.scope, request.id, sign)
        if assignment.overlapping:
            self.overlapping.add(assignment.overlapping, sign)
        if request.node_name:
            self.on_node.count(request.node_name, request.id, sign)
        if entry.uses_gpus:
            self._count_holder(entry, sign)
        elif request.is_gated:
            self.queued_pods.add(assignment.totals, sign)
            self.queued_gpus.add(assignment.totals, sign * request.gpus)
            if entry.lanes:
                self.waiting_by_size.add(assignment.teams, request.gpus_with_group, sign * request.gpus)

    def _count_holder(self, entry: Entry, sign: int) -> None:
        request, accounts, gpus = entry.request, entry.accounts, sign * entry.request.gpus
        self.used.add(accounts, gpus)
        for resource, amount in request.amounts_by_resource():
            self.used_by_resource.add(entry.assignment.totals, resource, sign * amount)
        if request.node_name:
            self.used_on_nodes.add(entry.assignment.totals, gpus)
        if team := entry.team:
            self.of_team.count(team, request.id, sign)
            self.used_by_size.add(entry.assignment.teams, request.gpus_with_group, gpus)
        if request.controller and (service := request.service):
            self.of_service.count(service, request.id, sign)
            self.used_by_services.add(accounts, gpus)
        for quota in entry.assignment.preempting:
            self.preemptible.count((quota, team), request.id, sign)
        self._count_progress(entry, sign)

    def _count_progress(self, entry: Entry, sign: int) -> None:
        request, change = entry.request, set.add if sign > 0 else set.remove
        if request.unschedulable:
            self.unschedulable.add(entry.accounts, sign * request.gpus)
            if not (request.counts_on or request.is_leaving):
                change(self.without_node, request.id)
        if (eviction := request.eviction) and eviction.for_pod:
            self.evicted_for.count(eviction.for_pod, request.id, sign)
        if request.started_at is None:
            change(self.not_started, request.id)
        if request.is_leaving:
            change(self.leaving, request.id)
        elif request.charge and request.charge.timeouts and (at := request.deadline_under(request.charge.timeouts)):
            (self.deadlines.add if sign > 0 else self.deadlines.remove)((at, request.id))
