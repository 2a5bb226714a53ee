"""When each waiting request is likely to be released, from several futures of the queue."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import chain, zip_longest
from typing import NamedTuple

from gpuledger.answers.live.estimates.experience import MIN_TASKS, Experience
from gpuledger.answers.live.estimates.future import Future, Task
from gpuledger.formats.wording import clock_time
from gpuledger.ledger.encoding import moment
from gpuledger.model.values import LATEST
from gpuledger.queue import Account, Entry, Explainer, Queue

RUN_FORWARD = 150
"""The waiting requests that a future has. Those behind them go on at the pace of their line."""
_FUTURES = {39: 60, 19: 200, 9: math.inf}
"""How many, up to how many pods. Of 10n - 1 draws, the nth from each end bound the next one 80% of the time."""

TOO_LITTLE_HISTORY = f"too little history, as the projects that hold the GPUs have under {MIN_TASKS} ended tasks each"
NO_END_IN_SIGHT = "nothing in the way is expected to end soon enough"
TOO_FAR_BACK = "too many others are ahead"


class StartEstimate(NamedTuple):
    """Four in five starts should fall between `earliest` and `latest`."""

    earliest: datetime
    likely: datetime
    latest: datetime | None
    """None if it may well not start at all."""

    @property
    def in_brief(self) -> str:
        return self._told("{1}", "{1} ({0} to {2})", "{1} (from {0})")

    def __str__(self) -> str:
        return self._told("likely {1}", "likely {1}, between {0} and {2}", "likely {1}, and not before {0}")

    def _told(self, exactly: str, with_range: str, with_no_end: str) -> str:
        times = [each and clock_time(each) for each in self]
        return (exactly if times[0] == times[2] else with_range if self.latest else with_no_end).format(*times)


Estimates = dict[str, StartEstimate | str]
"""For each request that is in line: its estimate, or why it has none."""


def estimate_starts(
    queue: Queue,
    order: Iterable[str],
    tasks: Mapping[str, Task],
    experience: Experience,
    only: str | None = None,
    *,
    evicts: bool = True,
) -> Estimates:
    """`order` is the queue's line-up. With `only`, the lines that share no quota with that request are left out."""
    explainer = queue.explain()
    lines, known = _lines(queue, explainer, order, only), _known_accounts(queue, experience)
    found: Estimates = {}
    for request_id in (each.request.id for each in chain(*lines) if only in (None, each.request.id)):
        if waits := explainer.verdict(request_id).waits:
            is_known = all(wait.account in known or wait.reason == "budget" for wait in waits if wait.account)
            found[request_id] = NO_END_IN_SIGHT if is_known else TOO_LITTLE_HISTORY
    if not (awaited := {request_id for request_id, why in found.items() if why == NO_END_IN_SIGHT}):
        return found

    front = _front_of(lines)
    base = queue.fork({each for each, entry in queue.entries.items() if entry.request.is_gated and each not in front})
    lines = [line for line in lines if any(entry.request.id in awaited for entry in line)]
    # For one that is further back, the whole front of its line must start.
    watched = awaited if awaited <= front else front.intersection(entry.request.id for entry in chain(*lines))
    count = next(count for count, at_most in _FUTURES.items() if len(base.entries.keys() | base.on_nodes) <= at_most)
    futures = (Future(base.fork(), tasks, experience, (number + 0.5) / count, evicts) for number in range(count))
    quotas = {quota for line in lines for quota in _quotas_of(line[0])}
    rivals = experience.projects_with(lambda past: any(a.quota in quotas for a in base.assignment_of(past).totals))
    outcomes = [future.starts_of(watched, rivals) for future in futures]
    for line in lines:
        of_each = zip(*(_starts_in(line, front, each, queue.now) for each in outcomes), strict=True)
        is_run = not front.isdisjoint(entry.request.id for entry in line)
        for entry, starts in zip(line, of_each, strict=True):
            if entry.request.id in awaited:
                found[entry.request.id] = _estimate(sorted(starts)) if is_run else TOO_FAR_BACK
    return found


def _lines(queue: Queue, explainer: Explainer, order: Iterable[str], only: str | None) -> list[list[Entry]]:
    """Those that wait for the same accounts, in order."""
    quotas = _quotas_of(queue.entries[only]) if only else None
    lines = defaultdict(list)
    for request_id in order:
        entry, waits = queue.entries[request_id], explainer.verdict(request_id).waits
        if entry.lanes and (not waits or waits[0].in_line) and (quotas is None or quotas & _quotas_of(entry)):
            lines[entry.accounts].append(entry)
    return list(lines.values())


def _quotas_of(entry: Entry) -> set[str]:
    """On any of the models that it could have."""
    return {account.quota for lane in entry.lanes for account in lane.key.accounts}


def _known_accounts(queue: Queue, experience: Experience) -> set[Account]:
    """Those in which at least half of the GPUs in use are of projects with enough history."""
    balance = defaultdict[Account, int](int)
    for entry in queue.entries.values():
        gpus = entry.request.gpus * entry.uses_gpus
        for account in entry.accounts:
            balance[account] += gpus if experience.knows(entry.project) else -gpus
    return {account for account, gpus in balance.items() if gpus >= 0}


def _front_of(lines: Iterable[list[Entry]]) -> set[str]:
    """As many of each line, and each group whole."""
    in_turns = list(filter(None, chain.from_iterable(zip_longest(*lines))))
    front = in_turns[:RUN_FORWARD]
    groups = {(entry.request.namespace, entry.group.name) for entry in front if entry.group}
    members = (each for each in in_turns if each.group and (each.request.namespace, each.group.name) in groups)
    return {entry.request.id for entry in chain(front, members)}


def _starts_in(line: list[Entry], front: set[str], starts: Mapping[str, float], now: float) -> list[float]:
    times = [starts.get(entry.request.id, math.inf) for entry in line]
    ahead = [(at, entry.request.gpus) for at, entry in zip(times, line, strict=True) if entry.request.id in front]
    if not ahead:
        return times
    at, gpus = max(ahead)[0], sum(gpus for _, gpus in ahead)
    seconds_a_gpu = (at - now) / gpus
    for index, entry in enumerate(line):
        if entry.request.id not in front:
            times[index] = at = at + entry.request.gpus * seconds_a_gpu
    return times


def _estimate(starts: list[float]) -> StartEstimate | str:
    tail = len(starts) // 10
    earliest, likely, latest = starts[tail], starts[len(starts) // 2], starts[-1 - tail]
    if likely >= LATEST:
        return NO_END_IN_SIGHT
    return StartEstimate(moment(earliest // 1), moment(likely // 1), moment(latest // 1) if latest < LATEST else None)
