"""All that the queue remembers of the past. Unlike the rest of its state, this is saved in each quota's status."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from gpuledger.model.quotas.saved import MAX_NAME, MAX_NAMES, Saved
from gpuledger.model.requests import Request
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.quotas.tree import QuotaTree
from gpuledger.queue.state.evidence import Evidence
from gpuledger.queue.state.meters import RecentMean, Spending
from gpuledger.queue.state.tallies import Tallies

MIN_BACKOFF_SECONDS = 30
_FORGOTTEN = 1e-10


class Span(NamedTuple):
    """A holder, and when it ceased to be one."""

    request: Request
    accounts: Accounts
    until: float = math.inf


class Memory:
    def __init__(self, tree: QuotaTree, tallies: Tallies, evidence: Evidence) -> None:
        self._tree = tree
        self._tallies = tallies
        self._evidence = evidence
        self._recent: dict[str, dict[Account, RecentMean]] = {}
        """By quota: what each team has borrowed, and what each user has held."""
        self.spending: dict[str, Spending] = {}
        self.backoffs: dict[Account, float] = {}
        """Teams that may not reclaim until then."""
        self.guarantees: dict[str, tuple[str, float]] = {}
        """For each pool, a digest of its guarantees and since when they have stood."""

    def keeps_anything_of(self, name: str) -> bool:
        return name in self.spending or name in self._tree.pools or self._tree.order_in(Account(name)) == "FairShare"

    def share(self, account: Account, now: float) -> float:
        """GPUs now plus their recent mean: borrowed ones for a team, and held ones for a user."""
        meter = self._recent[account.quota].get(account) if account.quota in self._recent else None
        return meter.level + meter.value(now) if meter else 0

    def note_use(self, account: Account, now: float) -> None:
        if meter := self._meter(account, now):
            used = (self._tallies.used_on_nodes if account.scope == "total" else self._tallies.used)[account]
            meter.move(self.level(account, used), now)

    def level(self, account: Account, used: int) -> int:
        """What a meter counts of that use: of a team's, only the loan."""
        return max(used - self._tree.limit(account), 0) if account.scope == "team" else used

    def back_off(self, team: Account | None, now: float) -> None:
        """After GPUs that it was given went unused. Its retry would fare no better, and would take new victims."""
        if team and (reclaim := self._tree.reclaiming.get(team.quota)):
            self.backoffs[team] = now + max(3 * reclaim.after, MIN_BACKOFF_SECONDS)

    def follow_quotas(self, names: set[str], now: float) -> None:
        """Call it when these quotas, or the guarantees in these pools, have changed."""
        for name in names:
            if (quota := self._tree.quotas.get(name)) and quota.budget:
                # What was counted must lie within the new period. The ledger has the rest.
                old = self.spending.get(name)
                if not old or old.budget.period_around(now)[0] < quota.budget.period_around(now)[0]:
                    self.spending[name] = Spending(quota.budget, now)
                self.note_use(Account(name), now)
                self.spending[name].budget = quota.budget
            else:
                self.spending.pop(name, None)
            self._follow_guarantees(name, now)
            if not self.keeps_anything_of(name):
                self._recent.pop(name, None)
            for account, meter in self._recent.get(name, {}).items():
                meter.move(meter.level, now)
                meter.half_life = self._tree.half_life_in(account)
        for account in self._tallies.used:
            if account.quota in names:
                self.note_use(account, now)

    def forget_what_has_faded(self, now: float) -> None:
        """So that users and projects can come and go."""
        for meters in self._recent.values():
            for account in [key for key, meter in meters.items() if not meter.level and meter.value(now) < _FORGOTTEN]:
                del meters[account]
        self.backoffs = {team: until for team, until in self.backoffs.items() if until > now}

    def save(self, name: str, now: float) -> Saved:
        def largest(scope: str, amounts: Iterable[tuple[Account, float]]) -> dict[str, float]:
            named = ((a.holder or "", amount) for a, amount in amounts if (a.quota, a.scope) == (name, scope))
            return dict(nlargest(MAX_NAMES, (each for each in named if len(each[0]) <= MAX_NAME), key=lambda e: e[1]))

        means = [(account, meter.value(now)) for account, meter in self._recent.get(name, {}).items()]
        digest, since = self.guarantees.get(name, (None, None))
        spent = self.spending[name].value(now) if name in self.spending else None
        backoffs = largest("team", (each for each in self.backoffs.items() if each[1] > now))
        refusals = dict(islice(self._evidence.refused_until.items(), MAX_NAMES)) if name in self._tree.pools else {}
        is_top = name in self._tree.pools and name not in self._tree.parents
        promises = dict(islice(self._evidence.promises.items(), MAX_NAMES)) if is_top else {}
        users, teams = largest("user", means), largest("team", means)
        return Saved(now, spent, users, teams, backoffs, digest, since, refusals, promises)

    def restore(self, saved: Mapping[str, Saved], spans: Iterable[Span], now: float) -> None:
        """Starts from what was saved, and adds all that has been held since. `spans` includes the present holders."""
        saved = {name: each for name, each in saved.items() if self.keeps_anything_of(name)}
        began_at = {name: min(each.at or now, now) for name, each in saved.items()}
        for name, each in saved.items():
            self._load(name, each, began_at[name])
        changes = defaultdict(list)
        for request, accounts, until in spans:
            for account in (each for each in accounts if each.quota in saved):
                since = request.bound_at if account.scope == "total" else request.holds_since
                if since is not None and until > (since := min(max(since, began_at[account.quota]), now)):
                    changes[account].append((since, request.gpus))
                    changes[account] += [(min(until, now), -request.gpus)] if until < math.inf else []
        for account, steps in changes.items():
            used = 0
            if meter := self._meter(account, began_at[account.quota]):
                for at, gpus in sorted(steps):
                    used += gpus
                    meter.move(self.level(account, used), at)

    def _load(self, name: str, saved: Saved, at: float) -> None:
        self._recent.pop(name, None)
        means = {Account(name, "user", user or None): mean for user, mean in saved.users.items()}
        means |= {Account(name, "team", team): mean for team, mean in saved.teams.items()}
        for account, mean in means.items():
            if isinstance(meter := self._meter(account, at), RecentMean):
                meter.mean = mean
        if name in self.spending:
            self.spending[name] = Spending(self.spending[name].budget, at, saved.budget_used or 0)
        self.backoffs |= {Account(name, "team", team): until for team, until in saved.backoffs.items()}
        self._evidence.refused_until |= {**saved.refusals, **self._evidence.refused_until}
        if name in self.guarantees and self.guarantees[name][0] == saved.guarantees and saved.guarantees_since:
            self.guarantees[name] = (self.guarantees[name][0], min(saved.guarantees_since, at))

    def _meter(self, account: Account, now: float) -> RecentMean | Spending | None:
        if account.scope == "total":
            return self.spending.get(account.quota)
        if meter := self._recent.get(account.quota, {}).get(account):
            return meter
        is_fair = account.scope == "user" and self._tree.order_in(account) == "FairShare"
        if is_fair or (account.scope == "team" and account.quota in self._tree.pools):
            meter = RecentMean(self._tree.half_life_in(account), now)
            self._recent.setdefault(account.quota, {})[account] = meter
        return meter

    def _follow_guarantees(self, name: str, now: float) -> None:
        if not (pool := self._tree.pools.get(name)):
            self.guarantees.pop(name, None)
            self.backoffs = {team: until for team, until in self.backoffs.items() if team.quota != name}
            return
        # As they are written. In a large cluster, some node is always failing or coming back.
        written = ((member, self._tree.quotas[member].guaranteed) for member in pool.members)
        guarantees = sorted(
            (member, str(each) if each.percent else each.amount) for member, each in written if each.amount
        )
        digest = hashlib.blake2b(repr(guarantees).encode(), digest_size=8).hexdigest()
        if name not in self.guarantees or self.guarantees[name][0] != digest:
            self.guarantees[name] = (digest, now)
