"""All that the queue remembers of the past. Unlike the rest of its state, this is saved in each quota's status."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from gpuledger.model.saved import MAX_NAME, MAX_NAMES, Saved
from tests.queue.before.accounts import Account, Accounts
from tests.queue.before.evidence import Evidence
from tests.queue.before.meters import RecentMean, Spending
from tests.queue.before.rules import Rules

MIN_BACKOFF_SECONDS = 30
_FORGOTTEN = 1e-10


class Span(NamedTuple):
    """GPUs that were held for a time."""

    accounts: Accounts
    gpus: int
    since: float
    until: float = math.inf


class Memory:
    def __init__(self, rules: Rules, evidence: Evidence) -> None:
        self._rules = rules
        self._evidence = evidence
        self._recent: dict[str, dict[Account, RecentMean]] = {}
        """By quota: what each team has borrowed, and what each user has held."""
        self.spending: dict[str, Spending] = {}
        self.backoffs: dict[Account, float] = {}
        """Teams that may not reclaim until then."""
        self.needs: dict[str, dict[str, float]] = {}
        """For each pool, the requests that it reclaims for, and since when."""
        self.guarantees: dict[str, tuple[str, float]] = {}
        """For each pool, a digest of its guarantees and since when they have stood."""

    def keeps_anything_of(self, name: str) -> bool:
        return name in self.spending or name in self._rules.pools or self._rules.order_in(Account(name)) == "FairShare"

    def share(self, account: Account, now: float) -> float:
        """GPUs now plus their recent mean: borrowed ones for a team, and held ones for a user."""
        meter = self._recent[account.quota].get(account) if account.quota in self._recent else None
        return meter.level + meter.value(now) if meter else 0

    def note_use(self, account: Account, used: int, now: float) -> None:
        if (meter := self._meter(account, now)) and (level := self._level(account, used)) != meter.level:
            meter.move(level, now)

    def back_off(self, team: Account | None, now: float) -> None:
        """After GPUs that it was given went unused. Its retry would fare no better, and would take new victims."""
        if team and team.quota in self._rules.quotas and (reclaim := self._rules.quotas[team.quota].reclaim):
            self.backoffs[team] = now + max(3 * reclaim.after, MIN_BACKOFF_SECONDS)

    def note_needs(self, pool: str, ids: Iterable[str], now: float) -> None:
        known = self.needs.pop(pool, {})
        if needs := {each: known.get(each, now) for each in ids}:
            self.needs[pool] = needs

    def follow_rules(self, names: Iterable[str], used: Mapping[Account, int], now: float) -> None:
        """Call it when these quotas, or the guarantees in these pools, have changed."""
        kept = set()
        for name in names:
            quota = self._rules.quotas.get(name)
            if quota and quota.budget:
                spending = self.spending.setdefault(name, Spending(quota.budget, now))
                spending.move(used.get(Account(name), 0), now)
                spending.budget = quota.budget
            else:
                self.spending.pop(name, None)
            self._follow_guarantees(name, now)
            if name not in self._rules.reclaiming:
                self.needs.pop(name, None)
            if self.keeps_anything_of(name):
                kept.add(name)
            else:
                self._recent.pop(name, None)
        for account, gpus in used.items() if kept else ():
            if account.quota in kept:
                self.note_use(account, gpus, now)
        for name in kept:
            for account, meter in self._recent.get(name, {}).items():
                meter.move(meter.level, now)
                meter.half_life = self._rules.half_life_in(account)

    def save(self, name: str, now: float) -> Saved:
        """Also forgets what has faded, so that users and projects can come and go."""
        meters = self._recent.get(name, {})
        for account in [each for each, meter in meters.items() if not meter.level and meter.value(now) < _FORGOTTEN]:
            del meters[account]
        self.backoffs = {team: until for team, until in self.backoffs.items() if until > now}

        def largest(scope: str, amounts: Iterable[tuple[Account, float]]) -> dict[str, float]:
            named = ((a.holder or "", amount) for a, amount in amounts if (a.quota, a.scope) == (name, scope))
            return dict(nlargest(MAX_NAMES, (each for each in named if len(each[0]) <= MAX_NAME), key=lambda e: e[1]))

        means = [(account, meter.value(now)) for account, meter in meters.items()]
        digest, since = self.guarantees.get(name, (None, None))
        spent = self.spending[name].value(now) if name in self.spending else None
        backoffs = largest("team", self.backoffs.items())
        needs = dict(islice(self.needs.get(name, {}).items(), MAX_NAMES))
        refusals = dict(islice(self._evidence.refused_until.items(), MAX_NAMES)) if name in self._rules.pools else {}
        users, teams = largest("user", means), largest("team", means)
        return Saved(now, spent, users, teams, backoffs, digest, since, needs, refusals)

    def restore(self, saved: Mapping[str, Saved], spans: Iterable[Span], now: float) -> None:
        """Starts from what was saved, and adds all that has been held since. `spans` includes the present holders."""
        saved = {name: each for name, each in saved.items() if self.keeps_anything_of(name)}
        began_at = {name: min(each.at or now, now) for name, each in saved.items()}
        for name, each in saved.items():
            self._load(name, each, began_at[name])
        changes = defaultdict(list)
        for span in spans if saved else ():
            for account in span.accounts:
                if account.quota in saved and span.until > (
                    since := min(max(span.since, began_at[account.quota]), now)
                ):
                    changes[account].append((since, span.gpus))
                    changes[account] += [(min(span.until, now), -span.gpus)] if span.until < math.inf else []
        for account, steps in changes.items():
            used = 0
            if meter := self._meter(account, began_at[account.quota]):
                for at, gpus in sorted(steps):
                    used += gpus
                    meter.move(self._level(account, used), at)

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
        if name in self._rules.reclaiming and saved.needs:
            self.needs[name] = dict(saved.needs)
        if name in self.guarantees and self.guarantees[name][0] == saved.guarantees and saved.guarantees_since:
            self.guarantees[name] = (self.guarantees[name][0], min(saved.guarantees_since, at))

    def _meter(self, account: Account, now: float) -> RecentMean | Spending | None:
        if account.scope == "total":
            return self.spending.get(account.quota)
        if meter := self._recent.get(account.quota, {}).get(account):
            return meter
        is_fair = account.scope == "user" and self._rules.order_in(account) == "FairShare"
        if is_fair or (account.scope == "team" and account.quota in self._rules.pools):
            meter = RecentMean(self._rules.half_life_in(account), now)
            self._recent.setdefault(account.quota, {})[account] = meter
        return meter

    def _level(self, account: Account, used: int) -> int:
        guaranteed = self._rules.gpus_allowed(account) if account.scope == "team" else 0
        return used - guaranteed if used > guaranteed else 0

    def _follow_guarantees(self, name: str, now: float) -> None:
        if not (pool := self._rules.pools.get(name)):
            self.guarantees.pop(name, None)
            self.backoffs = {team: until for team, until in self.backoffs.items() if team.quota != name}
            return
        guarantees = sorted((member, gpus) for member in pool.members if (gpus := self._rules.guarantees[member]))
        digest = hashlib.blake2b(repr(guarantees).encode(), digest_size=8).hexdigest()
        if name not in self.guarantees or self.guarantees[name][0] != digest:
            self.guarantees[name] = (digest, now)
