"""The quotas as they stand at one time: overrides applied, pools put together, and guarantees worked out."""

import math
import sys
from collections import defaultdict
from itertools import combinations, product
from typing import NamedTuple

from gpuledger.model.quotas import DEFAULT_HALF_LIFE, Limit, Order, Quota, Reclaim
from tests.queue.before.accounts import Account, Accounts, Line, member_of
from tests.queue.before.matching import Matcher

_NARROWNESS = {"total": 0, "project": 1, "unevictable": 2, "user": 3}


class Pool(NamedTuple):
    members: frozenset[str]
    shared: Accounts
    """Its own total, then those of the enforced quotas around it. Every team's GPUs come out of all of them."""


class Rules:
    def __init__(self) -> None:
        self.declared: dict[str, Quota] = {}
        self.matcher = Matcher()
        self.quotas = self.matcher.quotas
        """With their overrides applied."""
        self.cluster_gpus = 0
        self.pools: dict[str, Pool] = {}
        self.reclaiming: dict[str, Reclaim] = {}
        """The pools that take loans back, by name."""
        self.guarantees: dict[str, int] = {}
        """Of each member of a pool."""
        self.promised_in: dict[str, int] = {}
        """The sum of each pool's guarantees, before too many are scaled down."""
        self._nested: dict[str, set[str]] = {}
        self._allowed: dict[Account, int] = {}
        """Of the accounts that most requests count in: quotas as wholes, and members' guarantees."""

    def set_quota(self, name: str, quota: Quota | None, now: float) -> None:
        self.declared.pop(name, None)
        if quota:
            self.declared[name] = quota
        self.matcher.set_quota(name, quota and quota.at(now))
        self._form_pools()

    def set_cluster_gpus(self, gpus: int) -> None:
        self.cluster_gpus = gpus
        self._share_out()

    def next_change(self, now: float) -> float:
        return min((quota.next_change(now) for quota in self.declared.values() if quota.overrides), default=math.inf)

    def limit_of(self, account: Account) -> Limit | None:
        """As it is written. A deleted quota has none, also while its requests wait to be counted again."""
        if not (quota := self.quotas.get(account.quota)):
            return None
        if account.scope == "user":
            return quota.per_user
        return quota.per_project if account.scope == "project" else quota.limit

    def gpus_allowed(self, account: Account) -> int:
        if (gpus := self._allowed.get(account)) is not None:
            return gpus
        if account.scope in ("team", "unevictable"):
            return self.guarantees.get(account.holder or "", 0)
        limit = self.limit_of(account)
        return limit.gpus(self.cluster_gpus) if limit else sys.maxsize

    def nested_members(self, pool: str) -> set[str]:
        """Those of its members that plainly overlap, since one's match encloses another's."""
        if pool not in self._nested:
            alike = defaultdict(list)
            for quota in map(self.quotas.__getitem__, self.pools[pool].members):
                alike[quota.match.project].append(quota)
            pairs = (
                pair
                for key, quotas in alike.items()
                for pair in product(alike.get(None, []) + (quotas if key else []), quotas)
            )
            nested = (pair for pair in pairs if pair[0] is not pair[1] and pair[0].match.encloses(pair[1].match))
            self._nested[pool] = {quota.name for pair in nested for quota in pair}
        return self._nested[pool]

    def order_in(self, account: Account) -> Order:
        return next((quota.order for quota in self._own_then_pool(account) if quota.order), "FirstCome")

    def half_life_in(self, account: Account) -> float:
        """Teams are compared with each other, so all forget at their pool's pace."""
        quotas = self._own_then_pool(Account(account.quota))
        return next((quota.half_life for quota in quotas if quota.half_life), DEFAULT_HALF_LIFE)

    def weight_of(self, team: Account) -> float:
        member = self.quotas.get(team.holder or "")
        return member.weight if member else 1

    def path_of(self, enforced: Accounts) -> Accounts:
        """The broadest first. Only speed depends on it: an account near the top of an index has fewer branches."""
        return tuple(sorted(enforced, key=lambda each: (_NARROWNESS[each.scope], specificity(self.quotas[each.quota]))))

    def are_crossed(self, enforced: Accounts, line: Line) -> bool:
        """Whether two of these quotas overlap with neither inside the other. Small pods can then fill each in turn."""
        team = {line.pool, line.team and line.team.holder}
        quotas = [self.quotas[account.quota] for account in enforced if account.scope == "total"]
        return any(
            not (one.match.encloses(other.match) or other.match.encloses(one.match) or {one.name, other.name} == team)
            for one, other in combinations(quotas, 2)
        )

    def _own_then_pool(self, account: Account) -> list[Quota]:
        own = self.quotas.get((member_of(account) or account.quota) if account.scope == "team" else account.quota)
        pool = self.quotas[own.pool] if own and own.pool in self.pools and own.pool else None
        return list(filter(None, (own, pool)))

    def _form_pools(self) -> None:
        members, self._nested = defaultdict(set), {}
        for quota in self.quotas.values():
            if quota.pool and quota.pool in self.quotas and not self.quotas[quota.pool].pool:
                members[quota.pool].add(quota.name)
        self.pools = {name: Pool(frozenset(each), self._shared_by(name, each)) for name, each in members.items()}
        self.reclaiming = {name: rule for name in sorted(self.pools) if (rule := self.quotas[name].reclaim)}
        self._share_out()

    def _shared_by(self, pool: str, members: set[str]) -> Accounts:
        match = self.quotas[pool].match
        around = [
            q.name for q in self.quotas.values() if q.enforced and q.name not in members and q.match.encloses(match)
        ]
        return Account(pool), *(Account(name) for name in sorted(around) if name != pool)

    def _promised(self, member: Quota) -> int:
        return min(member.guaranteed.gpus(self.cluster_gpus), member.limit.gpus(self.cluster_gpus))

    def _share_out(self) -> None:
        self.guarantees, self.promised_in = {}, {}
        self._allowed = {Account(name): quota.limit.gpus(self.cluster_gpus) for name, quota in self.quotas.items()}
        for name, pool in self.pools.items():
            promised = {member: self._promised(self.quotas[member]) for member in pool.members}
            limit, total = self.gpus_allowed(Account(name)), sum(promised.values())
            self.promised_in[name] = total
            self.guarantees |= {m: gpus * limit // total if total > limit else gpus for m, gpus in promised.items()}
            self._allowed |= {Account(name, "team", member): self.guarantees[member] for member in pool.members}


def specificity(quota: Quota) -> int:
    return sum(map(bool, quota.match))
