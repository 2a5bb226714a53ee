"""GPUs wanted, held and present over time."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import mean

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from gpuledger.answers.cost.report import report
from gpuledger.answers.demand.lines import GROUPINGS, demand
from gpuledger.answers.demand.steps import edges_of, seconds_within
from gpuledger.ledger.coverage import Gap, write_gap
from gpuledger.ledger.history import NodeRow, write_node_rows
from gpuledger.ledger.machines import write_nodes
from gpuledger.ledger.rows import NodeSighting, Source
from gpuledger.planning.history import read_history
from tests.answers.history import G5, MAIN, hour, hours

DAY = ("--since=2025-03-03", "--until=2025-03-04")
KNOWN = {"requested_gpu_models": (), "quotas": ()}


def ask(history, by, *edges, cluster=None):
    return history.ask(demand, [hour(each) for each in edges], by, cluster)


def by_step(found, field):
    return {line.label: [getattr(step, field) for step in line.steps] for line in (*found.lines, found.total)}


def test_a_pod_that_accepts_several_models_counts_once(history):
    history.node("h", gpu_model="H100", node_gpus=8)
    history.task("either", "h", 2, 4, created_at=0, gpus=4, requested_gpu_models=("A100", "H100"))
    history.task("any", None, 0, 1, gpus=2, requested_gpu_models=())
    history.task("absent", None, 1, gpus=1, requested_gpu_models=("B200",))
    found = ask(history, "gpu-model", 0, 2, 4)
    assert by_step(found, "wanted_gpus") == {
        "A100 or H100": [4, 0],
        "H100": [0, 4],
        "B200": [0.5, 1],
        "(any model)": [1, 0],
        "(total)": [5.5, 5],
    }
    present = {line.label: line.whole.present_gpus for line in found.lines}
    assert present == {"A100 or H100": None, "H100": 8, "B200": 0, "(any model)": None}
    assert not found.doubts


def test_a_quota_for_one_model_counts_a_pod_only_while_that_model_is_in_question(history):
    for model in ("A100", "H100"):
        history.quota(model.lower(), 0, {"limit": 8, "match": {"gpuModel": f"NVIDIA-{model}-80GB"}})
    history.node("h", gpu_model="H100", node_gpus=8)
    history.task("either", "h", 1, 2, created_at=0, requested_gpu_models=("A100", "H100"), quotas=("a100", "h100"))
    history.task("any", "h", 1, 2, created_at=0, gpus=2, requested_gpu_models=(), quotas=("h100",))
    assert by_step(ask(history, "quota", 0, 1, 2), "wanted_gpus") == {
        "h100": [1, 3],
        "a100": [1, 0],
        "(no quota)": [2, 0],
        "(total)": [3, 3],
    }


def test_a_limit_follows_edits_overrides_and_the_clusters_size(history):
    override = {"limit": 20, "from": hour(3).isoformat(), "until": hour(4).isoformat()}
    history.quota("edited", 1, {"limit": 4})
    history.quota("edited", 2, {"limit": 10, "overrides": [override]})
    history.quota("edited", 5, None)
    history.quota("share", 0, {"limit": "50%"})
    history.node("a", 0, node_gpus=5)
    history.node("b", 3, 4, node_gpus=8)
    other = Source("other")
    history.node("c", 0, node_gpus=100, source=other)
    history.quota("share", 6, {"limit": 1}, source=other)
    found = ask(history, "quota", 0, 2, 4, 6, 8)
    assert by_step(found, "limit_gpus") == {"edited": [4, 15, 10, None], "share": [2, 4, 2, 3], "(total)": [None] * 4}
    assert found.lines[0].whole.limit_gpus == 11
    assert by_step(ask(history, "quota", 6, 8, cluster="other"), "limit_gpus") == {"share": [1], "(total)": [None]}


def test_namesakes_that_follow_each_other_have_the_limit_of_one(history):
    history.quota("main", 0, {"limit": 8})
    history.quota("main", 2, None)
    history.quota("main", 2, {"limit": 8}, source=Source("other"))
    (line,) = ask(history, "quota", 0, 2, 4).lines
    assert [level.limit_gpus for level in (*line.steps, line.whole)] == [8, 8, 8]


def test_the_time_before_the_ledger_is_left_out(history):
    history.node("n", 18, node_gpus=8)
    history.task("a", "n", 18, gpus=8, project="a", **KNOWN)
    found = ask(history, "project", 0, 12, 24)
    assert (found.edges, found.total.whole.wanted_gpus) == ([hour(18), hour(24)], 8)
    assert found.doubts == ["The ledger has nothing before 2025-03-03 18:00 UTC, so that time is left out."]

    history.node("older", -99, source=Source("installed-later"), seen=20, node_gpus=4)
    assert ask(history, "project", 0, 24, cluster="installed-later").period == hours(20, 24)
    assert ask(history, "project", 0, 24).period == hours(18, 24)


def test_it_says_why_gpus_waited_and_what_would_help(history, gpuledger):
    history.node("n", node_gpus=8)
    held = {"was_held": True, "quotas": ("main", "vision"), "wait_version": 1, "requested_gpu_models": ()}
    history.task("a", "n", 4, 5, created_at=0, released_at=3, gpus=2, wait_reason="user-limit", **held)
    history.task("b", None, 0, 2, wait_reason="budget", **held | {"quotas": ("main",)})
    found = ask(history, "quota", 0, 24)
    assert {line.label: line.waits for line in (*found.lines, found.total)} == {
        "main": [("user-limit", 60), ("budget", 20), ("no-node", 20)],
        "vision": [("user-limit", 75), ("no-node", 25)],
        "(total)": [("user-limit", 60), ("budget", 20), ("no-node", 20)],
    }
    printed = " ".join(gpuledger("demand", "--by=quota", *DAY).out.split())
    assert "vision user's limit 75% a higher `perUserLimit`" in printed


def test_a_department_is_for_the_model_of_its_pool(history):
    for model in ("a100", "h100"):
        history.quota(model, 0, {"limit": 8, "match": {"gpuModel": model}})
        history.quota(f"research-{model}", 0, {"limit": 8, "pool": model})
    history.node("h", gpu_model="H100", node_gpus=8)
    quotas = ("a100", "h100", "research-a100", "research-h100")
    history.task("either", "h", 0, 2, requested_gpu_models=("A100", "H100"), quotas=quotas)
    held = {line.label: line.whole.held_gpus for line in ask(history, "quota", 0, 2).lines}
    assert held == {"h100": 1, "research-h100": 1, "a100": 0, "research-a100": 0}


def test_a_node_is_present_while_it_is_usable_and_is_assumed_to_be_before_that_was_recorded(history):
    def sighting(name, version, at):
        return NodeSighting(name, version, name, hour(0).timestamp(), hour(at).timestamp(), G5._replace(node_gpus=4))

    with history.database.transaction() as connection:
        write_nodes(connection, MAIN, [sighting("old", 1, 0), sighting("gone", 2, 0)])
        write_nodes(connection, MAIN, [sighting("gone", 3, 1)._replace(gone=True)])
        write_node_rows(connection, MAIN, [NodeRow(sighting("old", 4, 2), 4), NodeRow(sighting("old", 5, 3), 0)])
    found = ask(history, "project", 0, 1, 2, 3, 4)
    assert by_step(found, "present_gpus") == {"(total)": [8, 4, 4, 0]}
    assert by_step(found, "assumed_percent") == {"(total)": [100, 100, 0, 0]}
    assert found.doubts[0].startswith("75% of the GPU-hours present are taken as usable")


def test_held_is_what_the_report_counts(history):
    history.node("n", 0, 6, node_gpus=8)
    history.task("outlives-its-machine", "n", 1, gpus=2, project="a")
    history.task("pulls", "n", 2, 5, created_at=0, started_at=4, gpus=3, project="a")
    history.task("no-gpu", "n", 0, 5, gpus=0, project="b")
    (line,) = ask(history, "project", 0, 24).lines
    charged = {each.keys[0]: each.gpu_hours for each in history.ask(report, hours(0, 24), "project").lines}
    assert 24 * line.whole.held_gpus == approx(charged["a"]) == 19


def test_it_says_how_much_lacks_the_queues_inputs_or_lies_in_a_gap(history, gpuledger):
    history.node("n", node_gpus=8)
    history.task("older", "n", 3, 6, created_at=0)
    history.task("newer", "n", 12, 18, gpus=3, **KNOWN)
    with history.database.transaction() as connection:
        for resource, since, until in (("pods", 0, 4), ("nodes", 2, 6)):
            write_gap(connection, MAIN, resource, Gap("buffer-full", hour(since).timestamp(), hour(until).timestamp()))
    printed = gpuledger("demand", "--by=quota", *DAY, "--step=12h", "-o", "json")
    totals = [row for row in printed.json if row["kind"] == "total"]
    assert [(row["unknown_percent"], row["gap_percent"]) for row in totals] == [(100, 50), (0, 0)]
    assert "25% of the GPU-hours wanted have no known quota" in printed.err
    assert "25% of the period lies in coverage gaps" in printed.err
    assert "12% of the GPU-hours wanted have no known model" in gpuledger("demand", *DAY).out


def test_the_table_and_the_csv(history, gpuledger):
    history.node("n", node_gpus=8)
    history.task("a", "n", 6, 18, created_at=0, gpus=4, project="=1+1\x1b", **KNOWN)
    lines = [" ".join(line.split()) for line in gpuledger("demand", "--by=project", *DAY).out.splitlines()]
    assert lines[:3] == [
        "PROJECT FROM WANTED PEAK WANTED HELD PEAK HELD WAITING PRESENT",
        r"=1+1\x1b 2025-03-03 00:00 4.00 4 0.00 0 4.00 -",
        r"=1+1\x1b 2025-03-03 03:00 4.00 4 0.00 0 4.00 -",
    ]
    assert "(total) 3.00 4 2.00 4 1.00 8.00" in lines
    rows = gpuledger("demand", "--by=project", *DAY, "--step=all", "-o", "csv").csv
    assert [(row["kind"], row["project"], row["held_gpus"]) for row in rows] == [
        ("named", r"'=1+1\x1b", "2.0"),
        ("total", "", "2.0"),
    ]
    nothing = gpuledger("demand", *DAY, "--cluster=typo'", "-o", "json")
    assert (nothing.json, "in cluster" in nothing.err) == ([], True)
    assert gpuledger("demand", "--since=0001-01-02", "--until=9999-01-01", "--step=36500d", "-o", "json").json


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--step=1m"], "at most 1,000"),
        (["--step=0"], "at least 1s"),
        (["--step=daily"], "--step is 'daily'"),
        (["--since=2999-01-01", "--until=2999-02-01"], "No second of the period"),
        (["--by=user"], "--by"),
    ],
)
def test_bad_input_is_refused_before_the_database_is_needed(gpuledger, arguments, cause):
    printed = gpuledger("demand", *arguments)
    assert printed.code and cause in printed.err


def test_steps_begin_at_round_times_and_weeks_on_monday():
    assert edges_of(hours(1, 13), "6h", "step", about=1) == [hour(1), hour(6), hour(12), hour(13)]
    assert edges_of(hours(-24, 336), None, "step", about=3) == [hour(-24), hour(0), hour(168), hour(336)]
    assert seconds_within([hour(0), hour(2), hour(4)], [hours(-9, 1), hours(0, 3), hours(1, 2)]) == [7200, 3600]


_HOURS = st.integers(0, 24)
_MODELS = st.sampled_from(["A100", "H100"])
_NODES = st.lists(st.tuples(_MODELS, st.integers(1, 8), _HOURS, st.none() | st.integers(1, 24)), min_size=1, max_size=3)
_TASKS = st.fixed_dictionaries(
    {
        "times": st.lists(_HOURS, min_size=3, max_size=3).map(sorted),
        "node": st.none() | st.integers(0, 2),
        "ends": st.booleans(),
        "gpus": st.integers(0, 8),
        "project": st.sampled_from([None, "a", "b"]),
        "quotas": st.sampled_from([None, (), ("p",), ("p", "q")]),
        "requested_gpu_models": st.sampled_from([None, (), ("A100",), ("A100", "H100")]),
    }
)


def _labels(task, by, model):
    if by == "project":
        return [task["project"] or "(unknown)"]
    if by == "quota":
        return ["(unknown)"] if task["quotas"] is None else task["quotas"] or ["(no quota)"]
    asked = task["requested_gpu_models"]
    return [model or ("(unknown)" if asked is None else " or ".join(asked) or "(any model)")]


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(_NODES, st.lists(_TASKS, max_size=8), st.sets(_HOURS, min_size=2, max_size=5).map(sorted))
def test_every_figure_agrees_with_counting_hour_by_hour(history, nodes, tasks, edges):
    history.sql("; ".join(f"DELETE FROM gpuledger.{each}" for each in ("task_rows", "node_lives", "usable_gpu_states")))
    wanted, held, present = (defaultdict(Counter) for _ in range(3))
    for index, (model, gpus, since, length) in enumerate(nodes):
        history.node(f"n{index}", since, length and since + length, gpu_model=model, node_gpus=gpus)
        for at in range(since, since + (length or 24)):
            present[model][at] += gpus
            present["(total)"][at] += gpus
    # Tasks run on nodes of their own, which have no usable GPUs and outlast them.
    models = ["A100", "H100", "A100"]
    for index, model in enumerate(models):
        history.node(f"host{index}", gpu_model=model, node_gpus=0)
    for index, task in enumerate(tasks):
        (created, bound, ended), host = task["times"], task["node"]
        fields = {name: task[name] for name in ("gpus", "project", "quotas", "requested_gpu_models")}
        node = None if host is None else f"host{host}"
        history.task(str(index), node, bound, ended if task["ends"] else None, created_at=created, **fields)
        for at in range(created, ended if task["ends"] else 24):
            model = models[host] if node and at >= bound else None
            for by in GROUPINGS:
                for label in (*_labels(task, by, model), "(total)"):
                    wanted[by, label][at] += task["gpus"]
                    held[by, label][at] += task["gpus"] if model else 0

    periods = [range(*pair) for pair in (*pairwise(edges), (edges[0], edges[-1]))]
    for by in GROUPINGS:
        found = ask(history, by, *edges)
        counted = {label: each for (kind, label), each in wanted.items() if kind == by}
        shown = [*counted.items(), *(present.items() if by == "gpu-model" else ())]
        expected = {label for label, each in shown if any(each[at] for at in periods[-1])}
        assert {line.label for line in found.lines} == expected - {"(total)"}
        for line in (*found.lines, found.total):
            for level, period in zip((*line.steps, line.whole), periods, strict=True):
                wants, holds = ([each[by, line.label][at] for at in period] for each in (wanted, held))
                waits = [want - hold for want, hold in zip(wants, holds, strict=True)]
                assert level[2:8] == approx([each(counts) for counts in (wants, holds, waits) for each in (mean, max)])
                if line.label in ("A100", "H100", "(total)"):
                    assert level.present_gpus == approx(mean(present[line.label][at] for at in period))


def test_pods_that_share_a_claim_hold_its_gpus_in_turn(history):
    history.node("n", node_gpus=4)
    history.task("carrier", "n", 0, 2, gpus=4)
    history.task("follower", "n", 1, gpus=0, requests=[(2, hour(1).timestamp(), 0, 0, 0, 0)])
    history.task("follower", "n", 1, 4, gpus=4, requested_at=2)
    assert by_step(ask(history, "project", 0, 1, 2, 4), "wanted_gpus")["(total)"] == [4, 4, 4]
    tasks = history.ask(read_history, hours(0, 4), None).tasks
    assert [(task.arrives_at, task.seconds) for task in tasks] == [(hour(at).timestamp(), 7200) for at in (0, 2)]
