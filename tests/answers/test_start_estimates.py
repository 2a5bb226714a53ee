"""Start estimates from a queue and a past that are both made up, so that the right answer is known."""

import math

import pytest

from gpuledger.answers.history.recent_tasks import PastTask
from gpuledger.answers.live.estimates.experience import MIN_TASKS, Experience, Kind
from gpuledger.answers.live.estimates.future import Task
from gpuledger.answers.live.estimates.starts import NO_END_IN_SIGHT, RUN_FORWARD, TOO_LITTLE_HISTORY, estimate_starts
from gpuledger.model.nodes.node import Machine, Node
from gpuledger.model.pods.controllers import Controller
from gpuledger.model.quotas.quota import Limit, Match, Quota, Reclaim
from gpuledger.model.requests import Request
from gpuledger.queue import Queue

NOW = 1_800_000_000
HOUR = 3600


def past(seconds, count=200, project="vision", workflow=None, every=2 * HOUR, **fields):
    asked = (Request("", "waiting", 1, NOW - n * every, project=project, **fields) for n in range(1, count + 1))
    return [PastTask(request, workflow, None, seconds) for request in asked]


def queue_of(*requests, quotas=None, node=None):
    """The first ones are released ten minutes ago, as far as they fit."""
    queue = Queue()
    queue.advance(NOW - 600)
    queue.set_node("n", node)
    for quota in quotas or [Quota("cap", Limit(1))]:
        queue.set_quota(quota.name, quota)
    for request in requests:
        queue.put(request)
        while release := queue.step(NOW - 600, evict=False):
            queue.put(release.request._replace(node_name=release.charge.node, bound_at=NOW - 600, started_at=NOW - 600))
    queue.advance(NOW)
    return queue


def asks(name, gpus=1, project="vision", **fields):
    return Request(name, "waiting", gpus, NOW - 600, "ns", name, project, **fields)


def estimates(queue, tasks, facts=None, **options):
    order = [spot.place.id for spot in queue.explain().line_up()]
    return estimate_starts(queue, order, facts or {}, Experience(tasks, NOW), **options)


def minutes(*arguments, **options):
    found = estimates(*arguments, **options)
    return {
        name: each if isinstance(each, str) else (each.likely.timestamp() - NOW) / 60 for name, each in found.items()
    }


def test_each_starts_when_those_before_it_end_in_the_queues_own_order():
    queue = queue_of(asks("holds"), asks("a"), asks("b"), asks("urgent", priority=5), asks("huge", 2))
    before = dict(queue.entries)
    assert minutes(queue, past(HOUR)) == {"urgent": 50, "a": 110, "b": 170}
    assert minutes(queue, past(HOUR), only="b") == {"b": 170}
    assert (queue.entries, queue.now) == (before, NOW)


def test_time_left_goes_by_the_closest_tasks_that_ran_longer():
    experience = Experience(past(60) + past(HOUR, 20) + past(5 * HOUR, 20, workflow="Train"), NOW)
    assert experience.seconds_left(Kind("vision", 1), 0, 0.5) == 60
    assert experience.seconds_left(Kind("vision", 1), 600, 0.3) == HOUR - 600
    assert experience.seconds_left(Kind("vision", 1, workflow="Train"), 0, 0.1) == 5 * HOUR
    assert experience.seconds_left(Kind("vision", 1), 9 * HOUR, 0.5) == 9 * HOUR
    assert experience.seconds_left(Kind("vision", 1), 0, 1) == math.inf


def test_the_range_spreads_as_the_past_does():
    tasks = [task for length in range(20, 121) for task in past(60 * length, 2)]
    [estimate] = estimates(queue_of(asks("holds"), asks("a")), tasks).values()
    assert [(each.timestamp() - NOW) / 60 for each in estimate] == pytest.approx([20, 60, 100], abs=15)


@pytest.mark.parametrize("deadline", [Task(may_run=1800), Task(deadline=NOW + 1200)])
def test_a_holder_ends_by_its_deadline(deadline):
    assert minutes(queue_of(asks("holds"), asks("a")), past(HOUR), {"holds": deadline}) == {"a": 20}


def test_a_guarantee_starts_when_it_reclaims():
    quotas = [
        Quota("main", Limit(1), reclaim=Reclaim(900)),
        Quota("speech", Limit(1), Match("speech"), pool="main", guaranteed=Limit(1)),
    ]
    node = Node("n", "n", 0, None, Machine(node_gpus=1), usable_gpus=1, schedulable=True)
    queue = queue_of(asks("borrows"), asks("owed", project="speech"), quotas=quotas, node=node)
    assert minutes(queue, past(9 * HOUR), evicts=False)["owed"] == 530
    assert minutes(queue, past(9 * HOUR))["owed"] == pytest.approx(5, abs=0.1)


def test_tasks_that_are_yet_to_come_can_go_first():
    queue = queue_of(asks("holds"), asks("a"))
    assert minutes(queue, past(HOUR) + past(300, 400, "speech", every=600, priority=9))["a"] > 70


def test_there_is_none_with_too_little_history_or_behind_a_service():
    queue = queue_of(asks("holds"), asks("a"))
    assert minutes(queue, past(HOUR, MIN_TASKS - 1) + past(HOUR, project="speech")) == {"a": TOO_LITTLE_HISTORY}
    service = asks("holds", kind="service", controller=Controller("Deployment", "model"))
    assert minutes(queue_of(service, asks("a")), past(HOUR)) == {"a": NO_END_IN_SIGHT}


def test_those_far_back_go_on_at_the_pace_of_their_line():
    queue = queue_of(*(asks(f"{n:04}") for n in range(3 * RUN_FORWARD)), quotas=[Quota("cap", Limit(10))])
    last = f"{3 * RUN_FORWARD - 1:04}"
    assert minutes(queue, past(HOUR, 2000), only=last)[last] == pytest.approx(3 * RUN_FORWARD / 10 * 60, rel=0.05)
