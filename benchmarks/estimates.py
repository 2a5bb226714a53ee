"""Judges start estimates on Microsoft's ITP trace, which sharing.py describes. TRACE names its folder.

The teams share a pool that is too small for them. Estimates know only the tasks that ended in the first 30 days, and
are asked for as jobs of the next 30 days arrive and have to wait.
"""

import math
import os
import time
from collections import defaultdict
from heapq import heappop, heappush
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.sharing import MONTH, lending, read_jobs, shares_of
from gpuledger.answers.history.recent_tasks import TASKS_OF_A_PROJECT, PastTask
from gpuledger.answers.live.estimates.experience import Experience
from gpuledger.answers.live.estimates.starts import StartEstimate, estimate_starts
from gpuledger.model.requests import Request
from gpuledger.queue import Queue

TIGHTNESS = 0.8
"""Of the shares in sharing.py."""
JUDGED = 150
RECENT_WAITS = 10
"""Of the baselines that were tried on the first month, the median of this many did best."""
BACKLOG = 10_000


class Cluster:
    def __init__(self, jobs):
        self.queue, self.jobs, self._ends = Queue(), jobs, []
        self.starts, self.recent_waits = {}, defaultdict(list)
        for quota in lending({team: int(share * TIGHTNESS) for team, share in shares_of(jobs).items()}).quotas:
            self.queue.set_quota(quota.name, quota)

    def request(self, number):
        at, _, gpus, team = self.jobs[number]
        return Request(str(number), "waiting", gpus, at, team, f"{number:06}", team)

    def submit(self, number):
        self.run_until(self.jobs[number][0])
        self.queue.put(self.request(number))
        self._settle(self.jobs[number][0])

    def run_until(self, until):
        while (now := min(self._ends[0][0] if self._ends else math.inf, self.queue.next_due())) < until:
            self.queue.advance(now)
            while self._ends and self._ends[0][0] <= now:
                self.queue.remove(str(heappop(self._ends)[1]))
            self._settle(now)

    def experience(self):
        ended = defaultdict(list)
        for number, started_at in sorted(self.starts.items()):
            _, seconds, _, team = self.jobs[number]
            if started_at + seconds <= MONTH:
                ended[team].append(PastTask(self.request(number), None, None, seconds))
        return Experience((task for tasks in ended.values() for task in tasks[-TASKS_OF_A_PROJECT:]), MONTH)

    def _settle(self, now):
        while release := self.queue.step(now):
            submitted_at, seconds, _, team = self.jobs[number := int(release.request.id)]
            self.starts[number] = now
            if now > submitted_at:
                self.recent_waits[team].append(now - submitted_at)
            heappush(self._ends, (now + seconds, number))
            self.queue.put(release.request._replace(bound_at=now, started_at=now))


def estimates(results):
    if not (folder := os.environ.get("TRACE")):
        print("Skipped: this part needs TRACE=DIR, as the part sharing does.")
        return
    jobs = read_jobs(sorted(Path(folder).glob("cluster*.csv")))
    cluster, later = Cluster(jobs), [number for number, job in enumerate(jobs) if job[0] >= MONTH]
    for number in range(later[0]):
        cluster.submit(number)
    cluster.run_until(MONTH)
    experience, asked, waited, random = cluster.experience(), [], 0, Random(0)
    for number in later:
        cluster.submit(number)
        if number not in cluster.starts:
            waited += 1
            # A fair sample of a number that is not yet known. Each is estimated later, from a copy made now.
            if (slot := waited - 1 if waited <= JUDGED else random.randrange(waited)) < JUDGED:
                guess = median(cluster.recent_waits[jobs[number][3]][-RECENT_WAITS:] or [0])
                asked[slot : slot + 1] = [(number, cluster.queue.fork(), guess)]
    cluster.run_until(math.inf)
    results.amount("Jobs of the second month that had to wait", 100 * waited / len(later), f"% of {len(later):,}")
    _judge(results, cluster, experience, asked)
    _speed(results, cluster, experience, asked[0][1])


def _order(queue):
    return [spot.place.id for spot in queue.explain().line_up()]


def _judge(results, cluster, experience, asked):
    """A job with no estimate counts as outside its range, and as the largest error."""
    waits, errors, guess_errors, early, late = [], [], [], 0, 0
    for number, queue, guess in asked:
        started_at = cluster.starts[number]
        estimate = estimate_starts(queue, _order(queue), {}, experience, str(number)).get(str(number))
        is_given = isinstance(estimate, StartEstimate)
        earliest, likely, latest = (
            (each.timestamp() if each else math.inf for each in estimate) if is_given else (0,) * 3
        )
        early, late = early + (started_at // 1 < earliest), late + (started_at // 1 > latest)
        waits.append((started_at - queue.now) / 60)
        errors.append(abs(likely - started_at) / 60 if is_given else math.inf)
        guess_errors.append(abs(queue.now + guess - started_at) / 60)
    within = 100 * (1 - (early + late) / len(asked))
    print(
        f"Of {len(asked)} at random, {early} started early, {late} late, and {errors.count(math.inf)} had no estimate."
    )
    results.amount("Their median wait", median(waits), "min")
    results.amount("Starts within the 80% range", within, "%", at_most=90)
    results.amount("Starts outside it", 100 - within, "%", at_most=30)
    name = "Median error, against the team's median recent wait"
    results.ratio(name, median(errors), median(guess_errors), "min", at_most=1)


def _speed(results, cluster, experience, queue):
    began_at = time.process_time()
    for number in range(BACKLOG):
        queue.put(cluster.request(number)._replace(id=f"backlog-{number}", created_at=queue.now))
    taking_in = time.process_time() - began_at
    while queue.step(queue.now):
        pass
    order = _order(queue)
    for name, only in (("one pod", f"backlog-{BACKLOG - 1}"), ("every pod", None)):
        began_at = time.process_time()
        found = estimate_starts(queue, order, {}, experience, only)
        seconds = time.process_time() - began_at
        print(
            f"{sum(isinstance(each, StartEstimate) for each in found.values()):,} of {len(found):,} have an estimate."
        )
        results.ratio(f"Estimates for {name} of {BACKLOG:,}, against queueing them", seconds, taking_in, "s of CPU")
