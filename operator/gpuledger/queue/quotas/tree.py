"""The quotas as they stand at one time: overrides applied, members under their pools, and guarantees worked out."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

from gpuledger.model.quotas.quota import DEFAULT_HALF_LIFE, Limit, Order, Quota, Reclaim
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.quotas.matching import Matcher

_NARROWNESS = {"total": 0, "project": 1, "unevictable": 2, "user": 3}


class Pool(NamedTuple):
    members: frozenset[str]
    shared: Accounts
    """Its own total, then those of the enforced quotas around it. Every team's GPUs come out of all of them."""


class Stop(NamedTuple):
    """One of a request's enforced accounts."""

    account: Account
    crossed: bool
    """It overlaps another of them, with neither inside the other. Other pods can then fill each in turn."""


class QuotaTree:
    def __init__(self) -> None:
        self.declared: dict[str, Quota] = {}
        self.matcher = Matcher()
        self.quotas = self.matcher.quotas
        """With their overrides applied."""
        self.cluster_gpus = 0
        self.parents: dict[str, str] = {}
        """The pool of each member."""
        self.pools: dict[str, Pool] = {}
        self.reclaiming: dict[str, Reclaim] = {}
        """The pools that take loans back, in the order of their names."""
        self.guarantees: dict[str, int] = {}
        """Of each member."""
        self.promised: dict[str, int] = {}
        """The sum of each pool's guarantees, before too many are scaled down."""
        self._limits: dict[str, int] = {}

    def set_quota(self, name: str, quota: Quota | None, now: float) -> None:
        self.declared.pop(name, None)
        if quota:
            self.declared[name] = quota
        self.matcher.set_quota(name, quota and quota.at(now))
        roots = {each.name for each in self.quotas.values() if not each.pool}  # Pools do not nest.
        self.parents = {each.name: each.pool for each in self.quotas.values() if each.pool and each.pool in roots}
        members = defaultdict(set)
        for member, pool in self.parents.items():
            members[pool].add(member)
        self.pools = {pool: Pool(frozenset(each), self._shared_by(pool)) for pool, each in sorted(members.items())}
        self.reclaiming = {pool: rule for pool in self.pools if (rule := self.quotas[pool].reclaim)}
        self.set_cluster_gpus(self.cluster_gpus)
        vars(self).pop("nested_members", None)

    def set_cluster_gpus(self, gpus: int) -> None:
        self.cluster_gpus, self.guarantees, self.promised = gpus, {}, {}
        self._limits = {name: quota.limit.gpus(gpus) for name, quota in self.quotas.items()}
        for name, pool in self.pools.items():
            members = map(self.quotas.__getitem__, pool.members)
            promised = {each.name: min(each.guaranteed.gpus(gpus), each.limit.gpus(gpus)) for each in members}
            limit, total = self.limit(Account(name)), sum(promised.values())
            self.promised[name] = total
            self.guarantees |= {m: own * limit // total if total > limit else own for m, own in promised.items()}

    def next_change(self, now: float) -> float:
        return min((quota.next_change(now) for quota in self.declared.values() if quota.overrides), default=math.inf)

    def lineage(self, name: str | None) -> Iterator[Quota]:
        """A quota, and then each pool above it."""
        while name and name in self.quotas:
            yield self.quotas[name]
            name = self.parents.get(name)

    def written_limit(self, account: Account) -> Limit | None:
        """A deleted quota has none, also while its requests wait to be counted again."""
        if not (quota := self.quotas.get(account.quota)):
            return None
        if account.scope == "user":
            return quota.per_user
        return quota.per_project if account.scope == "project" else quota.limit

    def limit(self, account: Account) -> int:
        if account.scope == "total":
            return self._limits.get(account.quota, sys.maxsize)
        if account.scope in ("team", "unevictable"):
            return self.guarantees.get(account.holder or "", 0)
        limit = self.written_limit(account)
        return limit.gpus(self.cluster_gpus) if limit else sys.maxsize

    @cached_property
    def nested_members(self) -> set[str]:
        """The members that plainly overlap, since one's match encloses that of another in its pool."""
        alike = defaultdict(list)
        for member, pool in self.parents.items():
            alike[pool, self.quotas[member].match.project].append(self.quotas[member])
        pairs = (
            pair for (pool, _), own in alike.items() for pair in product({*own, *alike.get((pool, None), ())}, own)
        )
        return {each.name for a, b in pairs if a is not b and a.match.encloses(b.match) for each in (a, b)}

    def order_in(self, account: Account) -> Order:
        name = (account.scope == "team" and account.member) or account.quota
        return next((quota.order for quota in self.lineage(name) if quota.order), "FirstCome")

    def half_life_in(self, account: Account) -> float:
        """Teams are compared with each other, so all forget at their pool's pace."""
        return next((quota.half_life for quota in self.lineage(account.quota) if quota.half_life), DEFAULT_HALF_LIFE)

    def weight_of(self, team: Account) -> float:
        return self.quotas[team.holder].weight if team.holder in self.quotas else 1

    def path_through(self, accounts: Accounts) -> tuple[Stop, ...]:
        """The broadest first, so that an index has few branches near its top."""
        return tuple(
            Stop(one, not all(self._encloses(one, other) or self._encloses(other, one) for other in accounts))
            for one in sorted(accounts, key=lambda a: (_NARROWNESS[a.scope], self.quotas[a.quota].match.specificity))
        )

    def _encloses(self, outer: Account, inner: Account) -> bool:
        """For two accounts of one request."""
        quota = self.quotas[(inner.scope == "unevictable" and inner.member) or inner.quota]
        if outer.scope not in ("total", inner.scope) and not (outer.scope == "project" and quota.match.project):
            return False
        return any(self.quotas[outer.quota].match.encloses(each.match) for each in self.lineage(quota.name))

    def _shared_by(self, pool: str) -> Accounts:
        others = (q for q in self.quotas.values() if q.enforced and pool not in (q.name, self.parents.get(q.name)))
        return Account(pool), *sorted(Account(q.name) for q in others if q.match.encloses(self.quotas[pool].match))
