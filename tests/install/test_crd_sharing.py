"""The fields for pools, overrides, budgets and time-outs."""

import pytest
import yaml

from gpuledger.kube.api import QUOTAS
from gpuledger.model.quotas.quota import Budget, IdleRule, Limit, Reclaim, read_quota
from tests.install.installing import refusal, tried
from tests.support.builders import quota

UNTIL = "until: '2027-01-04T08:00:00Z'"


def with_fields(text):
    return quota("q", 8) | {"spec": {"limit": 8} | yaml.safe_load(f"{{{text}}}")}


def override(text):
    return f"pool: main, overrides: [{{{text}, {UNTIL}}}]"


@pytest.mark.parametrize(
    "fields",
    [
        "pool: main",
        *(f"pool: main, guaranteed: {value}" for value in (0, 8, "'8'", "100%")),
        "pool: main, limit: 10%, guaranteed: 9%",
        "pool: main, limit: 10%, guaranteed: 64",
        *(f"pool: main, weight: {value}" for value in (1, 0.25)),
        *(f"order: {order}" for order in ("FirstCome", "Priority", "FairShare")),
        *(f"halfLife: {value}" for value in ("90s", "0.5h", "1h30m", "7d", "2w")),
        "halfLife: 36500d, reclaim: {after: 5214w2d, maxGrace: 999999999s}",
        "overrides: []",
        *(override(f"limit: {value}") for value in (0, "'16'", "5%", "100%")),
        override("guaranteed: 8, from: '2027-01-04T08:59:00+01:00'"),
        override("limit: 64, guaranteed: '9'"),
        override("limit: 10%, guaranteed: 9%"),
        override("limit: 10%, guaranteed: 10%"),
        override("limit: 10%, guaranteed: 64"),
        "budget: {gpuHours: 0.001, per: week, action: Warn}",
        "timeouts: {start: 5s}",
        "timeouts: {run: 12h, idle: {belowPercent: 2.5, for: 2h, action: Evict}}",
        "reclaim: {after: 0s, maxGrace: 30s}",
    ],
)
def test_fields_that_are_stored_as_written_and_can_be_read(plane, fields):
    body = with_fields(fields)
    stored = tried(plane, body)
    assert stored["spec"] == body["spec"] | {"mode": "Enforce"}
    assert read_quota(stored).name == "q"


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        *(
            (f"{field}: ", "", "has nothing under it")
            for field in ("pool", "guaranteed", "weight", "halfLife", "overrides", "budget", "timeouts", "reclaim")
        ),
        ("pool: q", "pool", "names this quota itself"),
        *((f"pool: '{name}'", "pool", "name of a GpuQuota") for name in ("", "Main", "{{ pool }}")),
        ("guaranteed: 4", "guaranteed", "needs spec.pool"),
        *((f"pool: main, guaranteed: {value}", "guaranteed", "at most spec.limit") for value in (9, "'10'")),
        ("pool: main, limit: 9%, guaranteed: 10%", "guaranteed", "at most spec.limit"),
        *((f"pool: main, guaranteed: {value}", "guaranteed", "whole number") for value in (-1, "four", "101%")),
        ("weight: 2", "weight", "needs spec.pool"),
        *((f"pool: main, weight: {value}", "weight", "above 0") for value in (0, -1.5)),
        ("order: Fair", "order", '"FirstCome", "Priority", "FairShare"'),
        *((f"halfLife: '{value}'", "halfLife", "duration above 0") for value in ("0s", "0.0h", "24", "", "1M", "-1h")),
        ("halfLife: 24", "halfLife", "must be of type string"),
        ("overrides: [{limit: 4}]", "overrides[0].until", "Required"),
        ("overrides: [{limit: 4, until: monday}]", "overrides[0].until", "date-time"),
        ("overrides: [null]", "overrides[0]", "must be of type object"),
        (override("limt: 4"), "overrides[0]", "needs limit or guaranteed"),
        (override("limit: 4, from: "), "overrides[0]", "has a field with no value"),
        (override("limit: 4, from: '2027-01-04T08:00:00Z'"), "overrides[0]", "from must come before until"),
        *((override(f"limit: {value}"), "overrides[0].limit", "whole number") for value in (-1, "many", "150%")),
        (override("limit: x%"), "overrides[0].limit", "should match"),
        (override("limit: 4, guaranteed: 5"), "overrides[0].guaranteed", "at most this override's limit"),
        (override("limit: 9%, guaranteed: 10%"), "overrides[0].guaranteed", "at most this override's limit"),
        (override("limit: 20%, guaranteed: 30%"), "overrides[0].guaranteed", "at most this override's limit"),
        (override("guaranteed: 9"), "overrides", "at most spec.limit"),
        (f"overrides: [{{guaranteed: 4, {UNTIL}}}]", "overrides", "needs spec.pool"),
        (f"overrides: [{f'{{limit: 4, {UNTIL}}},' * 21}]", "overrides", "at most 20"),
        ("budget: {hours: 5}", "budget.gpuHours", "Required"),
        ("budget: {gpuHours: -1}", "budget.gpuHours", "from 0"),
        ("budget: {gpuHours: 5, per: day}", "budget.per", '"month", "week"'),
        ("budget: {gpuHours: 5, action: Evict}", "budget.action", '"Hold", "Warn"'),
        ("timeouts: {strat: 5m}", "timeouts", "check the spelling"),
        ("timeouts: {run: 1h, idle: , for: 2h}", "timeouts", "check the indentation"),
        *((f"timeouts: {{{field}: 0m}}", f"timeouts.{field}", "above 0") for field in ("start", "run")),
        ("timeouts: {idle: {for: 2h}}", "timeouts.idle.belowPercent", "Required"),
        ("timeouts: {idle: {belowPercent: 5}}", "timeouts.idle.for", "Required"),
        ("timeouts: {idle: {belowPercent: 5, for: 0s}}", "timeouts.idle.for", "above 0"),
        *(
            (f"timeouts: {{idle: {{belowPercent: {value}, for: 2h}}}}", "timeouts.idle.belowPercent", "at most 100")
            for value in (0, 101)
        ),
        ("reclaim: {after: 999999d}", "reclaim.after", "at most 36500d"),
        ("reclaim: {after: 1m, maxGrace: 5215w}", "reclaim.maxGrace", "at most 36500d"),
        ("timeouts: {run: 36499.5d13h}", "timeouts.run", "at most 36500d"),
        ("reclaim: {}", "reclaim.after", "Required"),
        ("reclaim: {after: soon}", "reclaim.after", "such as 90s"),
        ("reclaim: {after: 1m, maxGrace: '10'}", "reclaim.maxGrace", "such as 90s"),
        ("lendingLimit: 1", "lendingLimit", "needs spec.pool"),
        ("preempt: {after: soon}", "preempt.after", "must be a duration"),
        ("reclaim: {after: 1m, minRuntime: '5'}", "reclaim.minRuntime", "must be a duration"),
        ("nodes: fixed", "nodes", "Fixed"),
    ],
)
def test_fields_that_are_refused_even_when_unknown_fields_are_pruned(plane, fields, field, cause):
    error = refusal(tried, plane, with_fields(fields), fieldValidation="Ignore")
    assert error.status == 422
    assert f"spec.{field}" in str(error) and cause in str(error)


def test_defaults_never_evict_and_leave_the_order_to_the_pool(plane):
    fields = "budget: {gpuHours: 5}, timeouts: {idle: {belowPercent: 5, for: 2h}}, reclaim: {after: 1m}"
    stored = tried(plane, with_fields(fields))
    read = read_quota(stored)

    assert stored["spec"]["budget"] == {"gpuHours": 5, "per": "month", "action": "Hold"}
    assert stored["spec"]["timeouts"]["idle"]["action"] == "Warn"
    assert (read.budget, read.timeouts.idle, read.reclaim) == (Budget(5), IdleRule(5, 7200), Reclaim(60, 600))
    assert (read.order, read.half_life, read.guaranteed, read.weight) == (None, None, Limit(0), 1)


def test_the_status_of_a_member_is_stored_and_shown(cluster):
    at, shares = "2027-01-04T08:00:00Z", [{"name": "x" * 600, "gpus": 0.25}] * 500
    saved = {"at": at, "users": shares, "teams": shares[:1], "backoffs": [{"name": "vision", "until": at}]}
    status = {"guaranteedGpus": 4, "borrowedGpus": 3, "budgetUsedGpuHours": 8123.5}
    status["saved"] = saved | {"guarantees": "abc", "guaranteesSince": at}

    cluster.create(with_fields("pool: main, guaranteed: 4"))

    assert cluster.api.patch(f"{QUOTAS}/q/status", {"status": status})["status"] == status
    assert cluster.kubectl("get", "gq", "q", "-o", "wide").stdout.split()[-3:] == ["main", "4", "3"]
