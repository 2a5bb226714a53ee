"""The quotas as they stand at one time: overrides applied, members under their pools, and guarantees worked out."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

from gpuledger.model.quotas.quota import DEFAULT_HALF_LIFE, Limit, Nodes, Order, Quota, Reclaim
from gpuledger.queue.nodes.fleet import ALL_MODELS, Hardware
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.quotas.matching import Matcher
from gpuledger.queue.quotas.nesting import departments_without_match, misfit_of

_NARROWNESS = {"total": 0, "project": 1, "unevictable": 2, "user": 3}


class Pool(NamedTuple):
    """A department is one too."""

    members: frozenset[str]
    top: str
    """The pool above all the others in its branch."""
    above: Accounts
    """Its own guarantee, if it is a department, and then those of the departments above it."""
    totals: Accounts
    """Its own, and those of the pools above it, as far as they are enforced. Its teams take turns in them."""
    shared: Accounts
    """Those, and then the enforced quotas around the top. Every team's GPUs come out of all of them."""


class Stop(NamedTuple):
    """One of a request's enforced accounts."""

    account: Account
    crossed: bool
    """It overlaps another of them, with neither inside the other. Other pods can then fill each in turn."""
    is_innermost: bool
    """It is the most specific of those quotas, or an allowance."""


class QuotaTree:
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self.declared: dict[str, Quota] = {}
        self.matcher = Matcher()
        self.quotas = self.matcher.quotas
        """With their overrides applied."""
        self.parents: dict[str, str] = {}
        """The pool of each member."""
        self.pools: dict[str, Pool] = {}
        """Each before the departments in it."""
        self.without_match: set[str] = set()
        self.reclaiming: dict[str, Reclaim] = {}
        """The pools in which loans are taken back, by their own rule or by one above them."""
        self.preempts = False
        self.projects: set[str | None] = set()
        """Those that quotas name."""
        self.nodes: dict[str, Nodes] = {}
        self.all_nodes: dict[Account, int] = {}
        """The quotas whose limit is at least the usable GPUs of their fixed nodes, with those GPUs."""
        self.guarantees: dict[str, int] = {}
        """Of each member."""
        self.promised: dict[str, int] = {}
        """The sum of each pool's guarantees, before too many are scaled down."""
        self.unlent: dict[str, int] = {}
        """What each member with a `lendingLimit` keeps to itself. The departments above it are here too."""
        self._limits: dict[str, int] = {}

    @property
    def cluster_gpus(self) -> int:
        return self._hardware.usable_gpus[ALL_MODELS]

    def set_quota(self, name: str, quota: Quota | None, now: float) -> set[str]:
        """Returns what `review` does."""
        self.declared.pop(name, None)
        if quota:
            self.declared[name] = quota
        self.matcher.set_quota(name, quota and quota.at(now))
        quotas = self.quotas
        self.parents = {q.name: q.pool for q in quotas.values() if q.pool and not misfit_of(q, quotas)}
        self.without_match = departments_without_match(quotas)
        members = defaultdict(set)
        for member, pool in self.parents.items():
            members[pool].add(member)
        self.pools = {}
        for pool in sorted(members, key=lambda pool: (len(list(self.lineage(pool))), pool)):
            self.pools[pool] = self._pool(pool, frozenset(members[pool]))
        rules = {pool: [each.reclaim for each in self.lineage(pool) if each.reclaim] for pool in self.pools}
        self.reclaiming = {pool: each[0] for pool, each in rules.items() if each}
        self.projects = {each.match.project for each in quotas.values()}
        self.preempts = any(each.preempt for each in quotas.values())
        vars(self).pop("nested_members", None)
        return self.review()

    def review(self) -> set[str]:
        """Works out all that depends on the nodes. Returns the quotas that this may have changed, with their pools."""
        quotas, gpus = self.quotas, self.cluster_gpus
        all_nodes, guarantees, unlent = self.all_nodes, self.guarantees, self.unlent
        self._limits = {name: quota.limit.gpus(gpus) for name, quota in quotas.items()}
        on_nodes = [each for each in quotas.values() if each.nodes or each.describes_hardware]
        self.nodes = {each.name: each.nodes or self._nodes_of(each) for each in on_nodes}
        usable = ((each.name, self._hardware.usable_gpus[_model_of(each)]) for each in on_nodes)
        self.all_nodes = {Account(q): n for q, n in usable if self.nodes[q] == "Fixed" and n <= self._limits[q]}
        self.guarantees, self.promised, self.unlent = {}, {}, {}
        for name, pool in self.pools.items():
            self._divide(name, pool)
        changed = {name for name, quota in quotas.items() if quota.has_a_percentage}
        changed.update(account.quota for account in all_nodes.keys() ^ self.all_nodes.keys())
        changed.update(
            name for name, _ in (guarantees.items() ^ self.guarantees.items()) | (unlent.items() ^ self.unlent.items())
        )
        return changed.union(filter(None, map(self.parents.get, changed)))

    def size(self, pool: str) -> int:
        """A fixed pool is no larger than its usable GPUs. Its limit stays, in case it is not fixed after all."""
        return self.all_nodes.get(Account(pool), self._limits[pool])

    def to_divide(self, pool: str) -> int:
        """Among the guarantees of its members."""
        return self.guarantees[pool] if pool in self.parents else self.size(pool)

    def levels(self, team: Account) -> Accounts:
        """The guarantees that a team's pods count in: its own, and then those of its departments."""
        return team, *self.pools[team.quota].above

    def fixing(self, hardware: tuple[str, ...]) -> Quota | None:
        """Of a request's quotas, the one by which its nodes are fixed."""
        deciding = self._deciding(hardware)
        return deciding if deciding and self.nodes[deciding.name] == "Fixed" else None

    def surely_autoscales(self, hardware: tuple[str, ...]) -> bool:
        """Not merely since its nodes have fewer GPUs than its limit."""
        if not (deciding := self._deciding(hardware)) or self.nodes[deciding.name] == "Fixed":
            return False
        return bool(deciding.nodes or self._hardware.karpenters_nodes[_model_of(deciding)])

    def _deciding(self, hardware: tuple[str, ...]) -> Quota | None:
        """What is stated outranks what is worked out, and then the narrower quota the wider."""
        if len(hardware) < 2:
            return self.quotas[hardware[0]] if hardware else None
        return max(
            map(self.quotas.__getitem__, hardware),
            key=lambda quota: (bool(quota.nodes), quota.match.specificity, self.nodes[quota.name] == "Fixed"),
        )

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
        for member in self.parents.keys() - self.without_match:
            alike[self.parents[member], self.quotas[member].match.project].append(self.quotas[member])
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

    def narrowness(self, name: str) -> tuple[int, int]:
        return len(list(self.lineage(name))), self.quotas[name].match.specificity

    def weight_of(self, team: Account) -> float:
        return self.quotas[team.holder].weight if team.holder in self.quotas else 1

    def path_through(self, accounts: Accounts) -> tuple[Stop, ...]:
        """The broadest first, so that an index has few branches near its top."""
        path = sorted(accounts, key=lambda a: (_NARROWNESS[a.scope], self.quotas[a.quota].match.specificity))
        outer = [each for each in path if each.scope == "total"][:-1]

        def is_crossed(one: Account) -> bool:
            return not all(self._encloses(one, other) or self._encloses(other, one) for other in path)

        return tuple(Stop(one, is_crossed(one), is_innermost=one not in outer) for one in path)

    def _encloses(self, outer: Account, inner: Account) -> bool:
        """For two accounts of one request."""
        quota = self.quotas[(inner.scope == "unevictable" and inner.member) or inner.quota]
        if outer.scope not in ("total", inner.scope) and not (outer.scope == "project" and quota.match.project):
            return False
        if outer.quota in self.without_match:
            return any(each.name == outer.quota for each in self.lineage(quota.name))
        return any(self.quotas[outer.quota].match.encloses(each.match) for each in self.lineage(quota.name))

    def _pool(self, name: str, members: frozenset[str]) -> Pool:
        if parent := self.parents.get(name):
            outer, own = self.pools[parent], (Account(name),) * self.quotas[name].enforced
            return Pool(
                members, outer.top, self.levels(Account(parent, "team", name)), own + outer.totals, own + outer.shared
            )
        around = (
            Account(quota.name)
            for quota in self.quotas.values()
            if quota.enforced and quota.name not in self.without_match and quota.match.encloses(self.quotas[name].match)
            if all(each.name != name for each in self.lineage(quota.name))
        )
        return Pool(members, name, (), (Account(name),), (Account(name), *sorted(around)))

    def _nodes_of(self, quota: Quota) -> Nodes:
        """An autoscaler removes empty nodes, so a wrong guess corrects itself."""
        hardware, model = self._hardware, _model_of(quota)
        is_all_there = hardware.gpus[model] >= self._limits[quota.name] and not hardware.karpenters_nodes[model]
        return "Fixed" if quota.limit.percent or is_all_there else "Autoscaled"

    def _promise_to(self, member: str) -> int:
        """A department with no guarantee of its own has those of its members."""
        own = self.quotas[member].guaranteed.gpus(self.cluster_gpus)
        if not own and member in self.pools:
            own = sum(map(self._promise_to, self.pools[member].members))
        return min(own, self._limits[member])

    def _divide(self, name: str, pool: Pool) -> None:
        promised = {member: self._promise_to(member) for member in pool.members}
        total, gpus = sum(promised.values()), self.to_divide(name)
        self.promised[name] = total
        for member, own in promised.items():
            self.guarantees[member] = own * gpus // total if total > gpus else own
            if lent := self.quotas[member].lending_limit:
                self.unlent = dict.fromkeys((each.name for each in self.lineage(name)), 0) | self.unlent
                self.unlent[member] = max(self.guarantees[member] - lent.gpus(self.cluster_gpus), 0)


def _model_of(quota: Quota) -> str | None:
    return quota.match.gpu_model.casefold() if quota.match.gpu_model else ALL_MODELS
