"""Where a request counts: its accounts, its team and its line. The requests of one run share one answer."""

from collections.abc import Hashable
from typing import NamedTuple

from gpuledger.model.names import SYSTEM_NAMESPACES
from gpuledger.model.namespaces import Namespace
from gpuledger.model.pods.charge import Charge
from gpuledger.model.quotas.quota import Quota, Timeouts
from gpuledger.model.requests import Request
from gpuledger.queue.quotas.accounts import PROJECT_TEAM, Account, Accounts, Line
from gpuledger.queue.quotas.matching import Scope
from gpuledger.queue.quotas.nesting import covering
from gpuledger.queue.quotas.tree import QuotaTree, Stop

MAX_REMEMBERED = 10_000
UNLABELLED = Namespace()


class Assignment(NamedTuple):
    scope: Scope
    accounts: Accounts = ()
    enforced: Accounts = ()
    """Those that can make the request wait. A guarantee is no limit, so a team's account is never among them."""
    bookable: Accounts = ()
    """Those that a group books in. The account by which FairShare orders a user is not among them."""
    totals: Accounts = ()
    """The quotas as wholes."""
    path: tuple[Stop, ...] = ()
    line: Line = Line()
    overlapping: tuple[str, ...] = ()
    """The members of its pool that match it, if several do."""
    selected: tuple[str, ...] = ()
    """The quotas whose selector it meets, whatever their GPU model: the node that it lands on may have that model."""
    timeouts: Timeouts | None = None
    teams: Accounts = ()
    """Its team's guarantee, and then those of the departments above it."""
    hardware: tuple[str, ...] = ()
    """The enforced quotas that tell whether its nodes are fixed."""
    on_models: tuple[str, ...] = ()
    """The enforced quotas that it would be under, if it had their model."""
    preempting: tuple[str, ...] = ()
    """The enforced quotas with `preempt`, the narrowest first."""

    def also_in(self, other: "Assignment") -> "Assignment":
        """For one that waits under several models, and so shows as queued in the quotas of each."""
        return self._replace(totals=tuple(dict.fromkeys(self.totals + other.totals)))

    def charge_for(self, request: Request) -> Charge:
        """What is fixed on the request at its release."""
        member = self.line.team.member if self.line.team else None
        whose = self.scope.project, request.domain, request.user, self.selected
        unevictable, timeouts = (request.asks_not_to_be_evicted, self.timeouts) if request.is_gated else (False, None)
        return Charge(*whose, uid=request.id, team=member, unevictable=unevictable, timeouts=timeouts)


class Assignments:
    def __init__(self, tree: QuotaTree, *, enforce: bool) -> None:
        self._tree = tree
        self.enforce = enforce
        self.namespaces: dict[str, Namespace] = {}
        self._known: dict[Hashable, Assignment] = {}

    def forget(self) -> None:
        """Call it whenever a quota or a namespace changes."""
        self._known.clear()

    def is_exempt(self, request: Request) -> bool:
        """From eviction."""
        is_spared = request.kind == "daemon" or request.namespace in SYSTEM_NAMESPACES
        return is_spared or self.namespaces.get(request.namespace, UNLABELLED).exempt

    def scope_of(self, request: Request) -> Scope:
        project = request.project_in(self.namespaces.get(request.namespace, UNLABELLED))
        return Scope(request.namespace, project, request.domain)

    def of(self, request: Request, models: tuple[str, ...]) -> Assignment:
        charge, selectable = request.charge, self._tree.matcher.label_keys
        unevictable = charge.unevictable if charge else request.asks_not_to_be_evicted and request.is_gated
        whose = (charge.project, charge.quotas, charge.team) if charge else request.project
        labels = tuple(label for label in request.labels.items() if label[0] in selectable) if selectable else ()
        key = (request.namespace, whose, request.domain, request.user, not request.gpus, models, unevictable, labels)
        if key not in self._known:
            if len(self._known) >= MAX_REMEMBERED:
                self.forget()
            self._known[key] = self._work_out(request, models, unevictable=unevictable)
        return self._known[key]

    def _work_out(self, request: Request, models: tuple[str, ...], *, unevictable: bool) -> Assignment:
        tree, scope = self._tree, self.scope_of(request)
        selecting, acceptable = tree.matcher.selecting(request, scope), {"", *map(str.casefold, models)}
        quotas = [q for q in selecting if request.gpus and (q.match.gpu_model or "").casefold() in acceptable]
        quotas = covering(quotas, tree.without_match, tree.quotas)
        accounts = [account for quota in quotas for account in _accounts_in(quota, request.user, scope.project)]
        team, overlapping = self._team(request, scope, quotas)
        accounts += (teams := tree.levels(team) if team else ())
        if team and unevictable and team.quota in tree.reclaiming:
            accounts.append(team._replace(scope="unevictable"))
        may_wait = self.enforce and not self.namespaces.get(request.namespace, UNLABELLED).exempt
        enforced = {quota.name: quota for quota in quotas if may_wait and quota.enforced}
        limits = tuple(each for each in accounts if each.quota in enforced and each.scope != "team")
        fair = self._fair_quota(team, quotas)
        return Assignment(
            scope=scope,
            accounts=tuple(dict.fromkeys([*accounts, Account(fair, "user", request.user)] if fair else accounts)),
            enforced=limits,
            path=tree.path_through(limits),
            bookable=tuple(accounts),
            totals=tuple(each for each in accounts if each.scope == "total"),
            line=Line(team, fair, team and tree.pools[team.quota].top),
            overlapping=overlapping,
            selected=tuple(quota.name for quota in selecting if quota.match.selector),
            timeouts=_shortest([quota.timeouts for quota in enforced.values()]),
            teams=teams,
            hardware=tuple(name for name in enforced if name in tree.nodes),
            on_models=tuple(
                q.name for q in selecting if may_wait and request.gpus and q.enforced and q.match.gpu_model
            ),
            preempting=tuple(
                sorted((q.name for q in enforced.values() if q.preempt), key=tree.narrowness, reverse=True)
            ),
        )

    def _team(self, request: Request, scope: Scope, quotas: list[Quota]) -> tuple[Account | None, tuple[str, ...]]:
        """Goes down from the top for as long as some member matches."""
        tree, charged = self._tree, request.charge and request.charge.team
        tops = [quota.name for quota in quotas if quota.name in tree.pools and quota.name not in tree.parents]
        as_charged = {quota.name for quota in tree.lineage(charged)}
        for top in tops:
            name, overlapping = top, tuple[str, ...]()
            while name in tree.pools:
                matching = tuple(quota.name for quota in quotas if quota.name in tree.pools[name].members)
                overlapping += matching if len(matching) > 1 else ()
                if not (member := next(iter(as_charged & tree.pools[name].members or matching), None)):
                    break
                name = member
            if name not in tree.pools:
                return Account(tree.parents[name], "team", name), overlapping
            if name != top:
                return Account(name, "team", PROJECT_TEAM + scope.project), overlapping
        return Account(tops[0], "team", PROJECT_TEAM + scope.project) if tops else None, ()

    def _fair_quota(self, team: Account | None, quotas: list[Quota]) -> str | None:
        if team:
            return (team.member or team.quota) if self._tree.order_in(team) == "FairShare" else None
        sharing = [quota for quota in quotas if quota.order == "FairShare"]
        return max(sharing, key=lambda quota: quota.match.specificity).name if sharing else None


def assigning_terms(quota: Quota | None) -> object:
    """The parts of a quota that decide where a request counts. A new limit alone moves none."""
    if not quota:
        return None
    has_rules = map(bool, (quota.per_user, quota.per_project, quota.reclaim, quota.preempt))
    return quota.match, quota.enforced, quota.pool, quota.order, quota.nodes, *has_rules


def _accounts_in(quota: Quota, user: str | None, project: str) -> list[Account]:
    accounts = [Account(quota.name)]
    if quota.per_user:
        accounts.append(Account(quota.name, "user", user))
    if quota.per_project:
        accounts.append(Account(quota.name, "project", project))
    return accounts


def _shortest(timeouts: list[Timeouts]) -> Timeouts | None:
    """Of the idle rules, one that evicts outranks one that only warns."""
    idle_rules = (each.idle for each in timeouts if each.idle)
    shortest = Timeouts(
        start=min((each.start for each in timeouts if each.start), default=None),
        run=min((each.run for each in timeouts if each.run), default=None),
        idle=min(idle_rules, key=lambda rule: (not rule.evicts, rule.seconds), default=None),
    )
    return shortest if any(shortest) else None
