"""The verdict on one pod, and what follows from a run of verdicts."""

import math

import pytest

from gpuledger.controller.evict.idle import Spells, holders_of, round_seconds
from gpuledger.model.pods.charge import Charge
from gpuledger.model.pods.lifecycle import Lifecycle
from gpuledger.model.pods.pod import Pod
from gpuledger.model.quotas.quota import IdleRule, Timeouts
from gpuledger.model.requests import request_of
from gpuledger.model.task import Task
from gpuledger.prometheus.idleness import Holder, Reading, doubt_about, is_idle
from gpuledger.prometheus.series import GPU_METRICS
from gpuledger.queue import Entry
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.assignments import Assignment
from gpuledger.queue.quotas.matching import Scope

BUSY, ACTIVE = GPU_METRICS["DCGM_FI_DEV_GPU_UTIL"], GPU_METRICS["DCGM_FI_PROF_GR_ENGINE_ACTIVE"]
NO_VALUE = 0x7FFFFFF0
RULE = IdleRule(5, 100, evicts=True)
HOLDER = Holder("uid", ("team-a", "a"), "n1", 2, 900, RULE)


def card(uuid, value=0, metric=BUSY, coverage=1, fresh=True, **labels):
    return Reading({"UUID": uuid, **labels}, metric, value, coverage, fresh)


SECOND_CARD = {
    "quiet": ([card("b", 4.9)], True),
    "at the threshold": ([card("b", 5)], False),
    "missing": ([], False),
    "the first card again": ([card("a", 0, ACTIVE)], False),
    "a hole": ([card("b", coverage=0.99)], False),
    "stale": ([card("b", fresh=False)], False),
    "no value": ([card("b", NO_VALUE)], False),
    "not a number": ([card("b", math.nan)], False),
    "no value, but profiled": ([card("b", NO_VALUE), card("b", 0.01, ACTIVE)], True),
    "busy by the other metric": ([card("b"), card("b", 0.5, ACTIVE, coverage=0.5)], False),
    "a slice's false zero": ([card("b", GPU_I_ID="1")], False),
    "a quiet slice": ([card("b", GPU_I_ID="1"), card("b", 0.01, ACTIVE, GPU_I_ID="1")], True),
    "a busy slice": ([card("b", GPU_I_ID="1"), card("b", 0.06, ACTIVE, GPU_I_ID="1")], False),
    "one too many": ([card("b"), card("c")], False),
    "one too many, which has gone": ([card("b"), card("c", fresh=False)], False),
    "of another cluster": ([card("b", cluster="west")], False),
    "of an earlier pod": ([card("b", pod_uid="earlier")], False),
    "of this pod": ([card("b", pod_uid="uid")], True),
}


@pytest.mark.parametrize(("second", "idle"), SECOND_CARD.values(), ids=SECOND_CARD)
def test_a_pod_is_idle_only_if_each_of_its_cards_is_known_to_be(second, idle):
    assert is_idle(HOLDER, [card("a"), *second], 1000) is idle


def test_the_window_lies_within_the_pods_run_and_after_the_exporters_last_failure():
    cards = [card("a"), card("b")]
    assert not is_idle(HOLDER, [], 1000)
    assert [is_idle(HOLDER, cards, now) for now in (999, 1000)] == [False, True]
    assert [is_idle(HOLDER, cards, now, all_zero_at=950) for now in (1049, 1050)] == [False, True]


def test_readings_that_allow_no_verdict_say_why():
    assert doubt_about([card("a"), card("b", 1)]) is None
    assert "Every GPU reads 0" in doubt_about([card("a"), card("b", NO_VALUE)])
    assert "no reading" in doubt_about([])
    assert "several clusters" in doubt_about([card("a", cluster="east"), card("b", 1, cluster="west")])


def test_each_spell_is_warned_of_once_and_before_any_eviction():
    spells, mild = Spells(), HOLDER._replace(uid="mild", rule=RULE._replace(evicts=False))
    assert spells.advance([HOLDER, mild], 1000) == ([HOLDER, mild], set())
    assert spells.advance([HOLDER, mild], 1020) == ([], {"uid"})
    assert spells.advance([], 1040) == ([], set())
    assert spells.advance([HOLDER], 1060) == ([], {"uid"})  # Prometheus was down, and the spell went on.
    assert spells.advance([HOLDER], 1161) == ([HOLDER], set())


def test_a_pod_keeps_its_own_rule_and_an_observing_quota_only_warns():
    life = Lifecycle("running", scheduled_at=900, started_at=800)
    charge = Charge("vision", timeouts=Timeouts(idle=RULE))
    pod = Pod("uid", "team-a", "a", 1, {}, {}, Task(), life, 2, node_name="n1", charge=charge)

    def holders(pod, **observed):
        seat = Assignment(Scope("team-a", "vision", None), (Account("trial"),))
        return set(holders_of(Entry(request_of(pod), seat, True, None), pod, observed))

    strict = IdleRule(50, 10, evicts=True)
    assert holders(pod, trial=RULE, another=strict) == {HOLDER}
    assert holders(pod, trial=strict) == {HOLDER, HOLDER._replace(rule=IdleRule(50, 10))}
    assert holders(pod._replace(kind="daemon")) == {HOLDER._replace(rule=IdleRule(5, 100))}
    assert holders(pod._replace(charge=None)) == set()
    assert holders(pod._replace(deletion_deadline=2000)) == set()
    assert holders(pod._replace(life=Lifecycle("starting", scheduled_at=900))) == set()


def test_the_round_follows_the_shortest_window():
    windows = ([], [7200], [7200, 100], [1])
    assert [round_seconds(IdleRule(5, seconds) for seconds in each) for each in windows] == [60, 60, 20, 2]
