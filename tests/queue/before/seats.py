"""Where a request counts: its accounts, its team and its line. The requests of one run share one answer."""

from collections.abc import Hashable
from dataclasses import dataclass

from gpuledger.model.namespaces import Namespace
from gpuledger.model.quotas import Match, Quota, Timeouts
from gpuledger.model.requests import Request
from tests.queue.before.accounts import Account, Accounts, Line, member_of, team_of
from tests.queue.before.matching import Scope
from tests.queue.before.rules import Rules, specificity

MAX_REMEMBERED = 10_000
_UNLABELLED = Namespace()
_NO_LINE = Line()


@dataclass(frozen=True, slots=True)
class Seat:
    scope: Scope
    accounts: Accounts = ()
    enforced: Accounts = ()
    """Those that can hold the request. A guarantee is no limit, so a team's own account is never among them."""
    line: Line = _NO_LINE
    overlapping: tuple[str, ...] = ()
    """The members of its pool that match it, if several do."""
    selected: tuple[str, ...] = ()
    """The quotas whose selector it meets, whatever their GPU model: the node that it lands on may have that model."""
    timeouts: Timeouts | None = None
    bookable: Accounts = ()
    """Those that a group books in. The account by which FairShare orders a user is not among them."""
    totals: Accounts = ()
    """The quotas as wholes."""


class Seats:
    def __init__(self, rules: Rules, *, enforce: bool) -> None:
        self._rules = rules
        self._enforce = enforce
        self.namespaces: dict[str, Namespace] = {}
        self._known: dict[Hashable, Seat] = {}

    def forget(self) -> None:
        """Call it whenever a quota changes."""
        self._known.clear()

    def set_namespace(self, name: str, namespace: Namespace | None) -> list[Match]:
        """Returns what covers the requests that this may have moved."""
        old = self.namespaces.pop(name, _UNLABELLED)
        if namespace:
            self.namespaces[name] = namespace
        if old == (namespace or _UNLABELLED):
            return []
        self.forget()
        return [Match(namespaces=frozenset([name]))]

    def scope_of(self, request: Request) -> Scope:
        project = request.project_in(self.namespaces.get(request.namespace, _UNLABELLED))
        return Scope(request.namespace, project, request.domain)

    def of(self, request: Request, models: tuple[str, ...]) -> Seat:
        charge, selectable = request.charge, self._rules.matcher.label_keys
        unevictable = charge.unevictable if charge else request.asks_not_to_be_evicted and request.held
        whose = (charge.project, charge.quotas, charge.team) if charge else request.project
        labels = tuple(label for label in request.labels.items() if label[0] in selectable) if selectable else ()
        key = (request.namespace, whose, request.domain, request.user, not request.gpus, models, unevictable, labels)
        if (seat := self._known.get(key)) is None:
            if len(self._known) >= MAX_REMEMBERED:
                self.forget()
            seat = self._known[key] = self._work_out(request, models, unevictable=unevictable)
        return seat

    def _work_out(self, request: Request, models: tuple[str, ...], *, unevictable: bool) -> Seat:
        rules, scope = self._rules, self.scope_of(request)
        selecting, acceptable = rules.matcher.selecting(request, scope), {"", *map(str.casefold, models)}
        quotas = [q for q in selecting if request.gpus and (q.match.gpu_model or "").casefold() in acceptable]
        accounts = [account for quota in quotas for account in _accounts_in(quota, request.user, scope.project)]
        team, overlapping = self._team(request, scope, quotas)
        if team:
            accounts.append(team)
            if unevictable and rules.quotas[team.quota].reclaim:
                accounts.append(team._replace(scope="unevictable"))
        holds = self._enforce and not self.namespaces.get(request.namespace, _UNLABELLED).exempt
        enforced = [each for each in accounts if holds and each.scope != "team" and rules.quotas[each.quota].enforced]
        fair, bookable = self._fair_quota(team, quotas), tuple(accounts)
        if fair and (user := Account(fair, "user", request.user)) not in accounts:
            accounts.append(user)
        selected = tuple(quota.name for quota in selecting if quota.match.selector)
        timeouts = _shortest([quota.timeouts for quota in quotas if holds and quota.enforced])
        line, totals = Line(team, fair), tuple(each for each in accounts if each.scope == "total")
        return Seat(scope, tuple(accounts), tuple(enforced), line, overlapping, selected, timeouts, bookable, totals)

    def _team(self, request: Request, scope: Scope, quotas: list[Quota]) -> tuple[Account | None, tuple[str, ...]]:
        pools = [quota.name for quota in quotas if quota.name in self._rules.pools]
        charged = request.charge and request.charge.team
        for pool in pools:
            members = self._rules.pools[pool].members
            matching = tuple(quota.name for quota in quotas if quota.name in members)
            if member := charged if charged in members else next(iter(matching), None):
                return team_of(pool, member, scope.project), matching if len(matching) > 1 else ()
        return team_of(pools[0], None, scope.project) if pools else None, ()

    def _fair_quota(self, team: Account | None, quotas: list[Quota]) -> str | None:
        if team:
            return (member_of(team) or team.quota) if self._rules.order_in(team) == "FairShare" else None
        sharing = [quota for quota in quotas if quota.order == "FairShare"]
        return max(sharing, key=specificity).name if sharing else None


def seating_terms(quota: Quota | None) -> object:
    """The parts of a quota that decide where a request counts. A new limit alone moves none."""
    if not quota:
        return None
    has_rules = map(bool, (quota.per_user, quota.per_project, quota.reclaim))
    return quota.match, quota.enforced, quota.pool, quota.order, *has_rules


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
