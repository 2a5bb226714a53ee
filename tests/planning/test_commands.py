"""`simulate` and `suggest` on traces, and on a ledger in Postgres."""

import re
from unittest.mock import Mock

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuledger.cli.common import planning
from gpuledger.ledger.rows import Source
from gpuledger.planning.suggestions import Adviser, Options
from tests.planning.workloads import HEADER, pool, task, workload
from tests.support.builders import quota

TRACE = f"{HEADER.strip()},user\n0,3600,2,a,ann\n0,3600,2,a,bob\n600,1800,2,b,\n"
DAY = ("--since", "2025-03-03", "--until", "2025-03-04")


def specs(printed):
    assert printed.code == 0, printed.err
    return {body["metadata"]["name"]: body["spec"] for body in yaml.safe_load_all(printed.out)}


def by_name(printed, key="project"):
    return {row[key]: row for row in printed.json}


def test_the_csv_has_its_columns_and_a_total_and_notes_go_to_stderr(gpuledger, saved):
    arguments = ("simulate", "-f", saved("q.yaml", quota("all", 4)), "--trace", saved("t.csv", TRACE))
    printed = gpuledger(*arguments, "-o", "csv")
    assert printed.out.splitlines() == [
        "kind,project,tasks,never_started,mean_wait_seconds,p95_wait_seconds,gpu_hours,evictions,lost_gpu_hours",
        "project,a,2,0,0.0,0.0,4.0,0,0.0",
        "project,b,1,0,3000.0,3000.0,1.0,0,0.0",
        "total,,3,0,1000.0,3000.0,5.0,0,0.0",
    ]
    assert "100% busy" in printed.err
    assert "3 tasks (100% of tasks, 100% of GPU-hours) asked for several GPUs" in printed.err
    users = gpuledger(*arguments, "--by", "user", "-o", "json").json
    assert [(row["kind"], row["user"]) for row in users] == [
        ("user", "ann"),
        ("user", "bob"),
        ("user", None),
        ("total", None),
    ]


def test_two_files_are_set_side_by_side_in_the_table_and_on_the_page(gpuledger, saved, tmp_path):
    trace = saved("t.csv", TRACE.replace(",b,", ",<b>=x,"))
    caps = saved("caps.yaml", quota("each", 4, perProjectLimit=2))
    printed = gpuledger(
        *("simulate", "-f", saved("q.yaml", quota("all", 4)), "--before", caps),
        *("--trace", trace, "--html", tmp_path / "page.html"),
    )
    assert re.search(r"^a +2 +0s +30m +0s +1h +4\.00$", printed.out, re.MULTILINE)
    assert "<b>=x would be worse off: its mean wait goes from 0s to 50m" in printed.out
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;=x would be worse off" in page and "<b>=x" not in page
    assert page.count('class="time-chart"') == 2 and "asked for several GPUs" in page
    assert "1970" not in page and not re.search(r"<script|src=|href=\"(?!data:)|url\(", page)


DEPARTMENTS = (
    quota("main", 4),
    quota("research", 4, pool="main"),
    quota("a", 4, match={"project": "a"}, pool="research", guaranteed=1, lendingLimit=1),
    quota("b", 4, match={"project": "b"}, pool="research", guaranteed=1, preempt={"after": "1h", "minRuntime": "1h"}),
    quota("c", 4, match={"project": "c"}, pool="main", guaranteed=2),
)


def test_both_sides_are_grouped_by_the_new_departments(gpuledger, saved):
    files = ("-f", saved("q.yaml", *DEPARTMENTS), "--before", saved("old.yaml", quota("all", 2)))
    trace = saved("t.csv", TRACE + "9000,3600,1,c,\n")
    printed = gpuledger("simulate", *files, "--trace", trace, "--by", "pool", "-o", "json")
    assert [(row["pool"], row["tasks"], row["gpu_hours"], row["before_gpu_hours"]) for row in printed.json] == [
        ("main/research", 3, 5, 5),
        ("main", 1, 1, 1),
        (None, 4, 6, 6),
    ]
    assert 'GpuQuota "' not in printed.err


def test_a_suggestion_keeps_the_departments_that_there_are(gpuledger, saved):
    arguments = ("--trace", saved("t.csv", TRACE + "0,3600,1,c,\n"), "--before", saved("q.yaml", *DEPARTMENTS))
    found = specs(gpuledger("suggest", "--gpus", 6, *arguments))
    pools = {"main": None, "research": "main", "a": "research", "b": "research", "c": "main"}
    assert {name: spec.get("pool") for name, spec in found.items()} == pools


@pytest.mark.parametrize("error", [MemoryError(), SystemError("error return without exception set")])
def test_running_out_of_memory_is_told_in_one_line(gpuledger, monkeypatch, error):
    monkeypatch.setattr(planning, "workload_of", Mock(side_effect=error))
    assert gpuledger("suggest") == (1, "", "error: Out of memory. Take a shorter period or a smaller file.\n")


def test_quotas_that_cannot_do_what_they_say_are_named(gpuledger, saved):
    quotas = [
        quota("astray", 4, match={"project": "a"}, pool="mian"),
        quota("by-namespace", 1, match={"namespaces": ["b"]}),
        *pool(2, {"x": 2, "z": 2}, mode="Observe"),
    ]
    out = gpuledger("simulate", "-f", saved("q.yaml", *quotas), "--trace", saved("t.csv", TRACE)).out
    for text in (
        "1 task (33% of tasks, 20% of GPU-hours) matched no enforced quota",
        '"astray" names a pool that is missing',
        '"by-namespace" matches by namespace',
        '"main" is smaller than its members\' guarantees',
        '"main" has mode Observe',
    ):
        assert text in out


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("simulate --trace t.csv", "Pass -f QUOTAS.yaml"),
        ("simulate -f q.yaml", "Pass --trace FILE, or set GPULEDGER_DATABASE_URL"),
        ("simulate -f q.yaml --trace t.csv", "percentage.*Pass --gpus N"),
        ("simulate -f q.yaml --trace t.csv --since 7d", "replayed whole"),
        ("simulate -f absent.yaml --trace t.csv", "Cannot read absent.yaml"),
        ("simulate -f q.yaml --trace t.csv --gpus 8 --html no/page.html", "Cannot write no/page.html"),
        ("simulate -f - --trace -", "Only one of them can be standard input"),
        ("suggest --trace t.csv", "Pass --gpus N or --nodes 8x8, or --max-wait"),
        ("suggest --trace t.csv --gpus 4 --nodes 1x4", "not both"),
        *((f"suggest --trace t.csv --nodes {each}", "Write nodes x GPUs") for each in ("8", "0x8", "2x8,", "2x8:")),
        ("suggest --trace t.csv --nodes 999999x8", "more than 1,000,000 GPUs"),
        ("suggest --trace t.csv --nodes 999999x1", "more than 20,000 nodes"),
        ("suggest --trace t.csv --gpus 4 --max-wait 1h", "not both"),
        ("suggest --trace t.csv --max-wait soon", "--max-wait is 'soon'"),
        ("suggest --trace t.csv --max-wait 1h --by gpu-model", "needs the column gpu_model"),
        ("suggest --trace t.csv --gpus 4 --pool Main", "metadata.name"),
        ("suggest --trace t.csv --gpus 4 --reclaim-after 10", "such as 90s"),
    ],
)
def test_a_wrong_call_says_what_to_do(gpuledger, saved, monkeypatch, arguments, problem):
    saved("t.csv", TRACE)
    monkeypatch.chdir(saved("q.yaml", quota("all", "50%")).parent)
    printed = gpuledger(*arguments.split())
    assert printed.code == 1 and re.search(problem, printed.err)


def test_a_long_run_shows_progress_on_stderr(gpuledger, saved, monkeypatch):
    arguments = ("suggest", "--gpus", 1, "--trace", saved("t.csv", HEADER + "0,1,1,a\n" * 2000))
    monkeypatch.setattr(planning, "_QUIET_SECONDS", 0)
    printed = gpuledger(*arguments)
    assert re.match(r"Replaying the suggestion: \d+%\n", printed.err) and specs(printed)


def test_a_suggestion_follows_gpu_hours_and_simulates_as_it_said(gpuledger, saved):
    rows = "0,9000,1,big\n" * 30 + "0,3000,1,mid\n" * 30 + "100,10,4,Rare Team\n"
    trace = saved("t.csv", HEADER + rows)
    printed = gpuledger("suggest", "--gpus", 20, "--trace", trace, "--reclaim-after", "10m")
    found = specs(printed)
    assert found.pop("main") == {"limit": 20, "reclaim": {"after": "10m"}}
    assert {name: spec["guaranteed"] for name, spec in found.items()} == {"big": 12, "mid": 4, "rare-team": 4}
    assert "in proportion to their GPU-hours" in printed.err and "big would be worse off" in printed.err
    again = gpuledger("simulate", "-f", saved("q.yaml", printed.out), "--trace", trace).out
    said, simulated = (re.search("^TOTAL(.*)", text, re.MULTILINE)[1].split() for text in (printed.err, again))
    assert [said[index] for index in (1, 2, 4, 6)] == simulated[:4]


@given(
    st.lists(st.tuples(st.integers(0, 50), st.integers(0, 99), st.integers(1, 8), st.sampled_from("abcd")), min_size=1),
    st.integers(1, 40),
)
def test_guarantees_never_exceed_the_pool_and_leave_none_out_that_is_wanted(rows, gpus):
    at_once = workload(*(task(f"{n}", 0, seconds + 1, *rest) for n, (_, seconds, *rest) in enumerate(rows)))
    guarantees = Adviser(at_once, Options("main")).for_gpus(gpus).guarantees
    assert sum(guarantees.values()) == min(gpus, sum(row[2] for row in rows))
    assert all(part <= sum(row[2] for row in rows if row[3] == name) for name, part in guarantees.items())


@pytest.mark.parametrize(("wait", "gpus"), [("0s", 24), ("1h", 12), ("2h", 8), ("99h", 2)])
def test_max_wait_finds_the_fewest_gpus(gpuledger, saved, wait, gpus):
    printed = gpuledger("suggest", "--max-wait", wait, "--trace", saved("t.csv", HEADER + "0,3600,2,a\n" * 12))
    assert specs(printed)["main"] == {"limit": gpus}
    assert (f"With {gpus - 1} it is" if gpus > 2 else "the largest task never starts") in printed.err


@pytest.fixture
def recorded(history):
    """A day on two H100s and four A10Gs, under a cap of 1 on vision that was raised at 03:00."""
    history.node("h", -5, gpu_model="H100", node_gpus=2)
    history.node("g", -5, node_gpus=4)
    history.quota("vision", -1, {"limit": 1, "match": {"project": "vision"}})
    history.quota("vision", 3, {"limit": 2, "match": {"project": "vision"}})
    vision = {"project": "vision", "priority": 0, "requested_gpu_models": ("H100",), "run_id": "1"}
    history.task("first", "h", 1, 5, **vision)
    history.task("second", "h", 3, 4, created_at=1.5, **vision)
    history.task("third", "h", 5, 6, created_at=2, **vision | {"priority": -1} | {"scheduled_at": 4, "closed_at": 5})
    history.task("later-step", "h", 8, 9, **vision)
    history.task("under-way", "g", -2, 2, project="speech", priority=0)
    history.task("older-row", "g", 10, 12, project="speech")
    history.task("never-ran", None, 20, 20.5, project="speech", priority=0, gpus=4)
    history.task("no-gpu", "g", 1, 2, project="speech", gpus=0)
    history.task("next-day", "g", 25, 26, project="speech")
    return history


def test_history_under_its_own_quotas_gives_the_waits_that_it_had(recorded, gpuledger):
    vision = by_name(gpuledger("simulate", *DAY, "-o", "json"))["vision"]
    assert vision["mean_wait_seconds"] == vision["before_mean_wait_seconds"] == 3.5 * 3600 / 4
    assert vision["gpu_hours"] == vision["before_gpu_hours"] == 7


def test_a_model_that_an_earlier_release_stored_under_another_name_is_under_its_quota(history, gpuledger, saved):
    history.node("h", -5, gpu_model="NVIDIA-H20", node_gpus=2)
    for name in "ab":
        history.task(name, "h", 1, 2, project="vision", priority=0, requested_gpu_models=("NVIDIA-H20",))
    quotas = saved("q.yaml", quota("h20", 1, match={"gpuModel": "NVIDIA-H20"}))
    assert by_name(gpuledger("simulate", "-f", quotas, *DAY, "-o", "json"))["vision"]["mean_wait_seconds"] == 1800


def test_history_under_other_quotas_stands_beside_what_happened_with_its_doubts(recorded, gpuledger, saved):
    printed = gpuledger("simulate", "-f", saved("q.yaml", quota("all", "100%")), *DAY, "-o", "json")
    rows = by_name(printed)
    # Its third task waits for one of the two H100s, beside idle A10Gs.
    assert (rows["vision"]["p95_wait_seconds"], rows["vision"]["before_p95_wait_seconds"]) == (1800, 7200)
    speech = rows["speech"]
    assert (speech["tasks"], speech["never_started"], speech["before_never_started"]) == (3, 0, 1)
    assert (speech["gpu_hours"], speech["before_gpu_hours"]) == (2 + 2 + 2, 4)
    for doubt in ("never ran", "came after another GPU task of the same run", "had no record of priority"):
        assert re.search(rf"1 task \(14% of tasks, \d+% of GPU-hours\) {doubt}", printed.err), printed.err


def test_suggest_takes_the_cluster_from_the_ledger_and_sizes_each_model(recorded, gpuledger):
    assert specs(gpuledger("suggest", *DAY, "--by", "project"))["main"] == {"limit": 6}
    printed = gpuledger("suggest", *DAY, "--max-wait", "0s")
    found = specs(printed)
    assert (found["h100"], found["a10g"]["limit"]) == ({"match": {"gpuModel": "H100"}, "limit": 3}, 1)
    assert found["h100-vision"]["match"] == {"project": "vision", "gpuModel": "H100"}
    assert re.search(r"^H100 +4 +3 +2 +1 more +0s +2h$", printed.err, re.MULTILINE)
    assert re.search(r"^A10G +2 +1 +4 +3 fewer", printed.err, re.MULTILINE)
    pools = {name: spec["limit"] for name, spec in specs(gpuledger("suggest", *DAY)).items() if "pool" not in spec}
    assert pools == {"a10g": 4, "h100": 2}


def test_tasks_that_name_no_model_count_for_the_one_that_they_would_get(gpuledger, saved):
    trace = saved("t.csv", f"{HEADER.strip()},gpu_model\n0,60,8,a,H100\n1,60,4,b,\n")
    found = specs(gpuledger("suggest", "--trace", trace, "--nodes", "1x8:h100, 2x4:NVIDIA-L4"))
    assert {name: spec.get("guaranteed") for name, spec in found.items()} == {
        "h100": None,
        "h100-a": 8,
        "l4": None,
        "l4-b": 4,
    }


def test_a_task_with_no_record_of_its_request_keeps_to_its_model(history, gpuledger, saved):
    history.node("h", -5, gpu_model="H100")
    history.node("g", -5)
    history.task("first", "h", 1, 2, project="a")
    history.task("second", "h", 2, 3, created_at=1, project="a")
    total = gpuledger("simulate", "-f", saved("q.yaml", quota("all", 2)), *DAY, "-o", "json").json[-1]
    assert total["p95_wait_seconds"] == 3600


def test_an_autoscaled_cluster_is_said_to_differ_before_any_figure(history, gpuledger, saved, tmp_path):
    history.node("base", -5, node_gpus=1)
    history.task("first", "base", 0, 1, project="a")
    for name, at in (("x", 2), ("y", 2), ("z", 9)):
        history.node(name, at, at + 2, node_gpus=4)
        history.task(name, name, at, at + 1, project="a", gpus=4)
    quotas, page = saved("q.yaml", quota("all", 4)), tmp_path / "page.html"
    out = gpuledger("simulate", "-f", quotas, *DAY, "--html", page).out
    assert re.match(r"The cluster was autoscaled.* 1\.5 GPUs on average under q.yaml, and 2 as it really was", out)
    assert page.read_text().index("was autoscaled") < page.read_text().index("Mean wait")
    larger = gpuledger("simulate", "-f", quotas, *DAY, "--gpus", 9).out
    assert larger.startswith("The two sides differ in capacity: 9 GPUs on average")


def test_nodes_that_were_added_or_cordoned_are_replayed_as_they_were(history, gpuledger, saved):
    history.node("old", -5, 2, node_gpus=4)
    history.node("old", 6, node_gpus=4)
    history.node("new", 4, node_gpus=4)
    history.task("first", "old", 0, 1, project="a", gpus=4)
    history.task("second", "new", 4, 5, created_at=3, project="a", gpus=4)
    printed = gpuledger("simulate", "-f", saved("q.yaml", quota("all", 8)), *DAY, "-o", "json")
    assert printed.json[-1]["p95_wait_seconds"] == 3600 and "differ in capacity" not in printed.err


def test_before_nodes_and_quotas_were_recorded_the_cluster_is_as_it_was_first_seen(history, gpuledger):
    history.node("n", 12, 18, node_gpus=4)
    history.node("later", 15, node_gpus=2)
    history.quota("all", 12, {"limit": "50%"})
    history.task("early", "n", 0, 9, project="a", gpus=2)
    history.task("late", "later", 20, 21, project="a", gpus=2)
    printed = gpuledger("simulate", *DAY, "-o", "json")
    assert printed.json[-1]["never_started"] == 1
    assert "1 task (50% of tasks, 90% of GPU-hours) arrived before the first recorded quota" in printed.err
    assert f"As it really was, the GPUs are {20 / (4 * 18 + 2 * 9):.0%} busy" in printed.err


def test_a_team_is_judged_by_its_work_on_the_tasks_that_really_ran(history, gpuledger, saved):
    history.node("n", -5, node_gpus=8)
    history.task("large", "n", 1, 13, project="a", gpus=8)
    history.task("small", "n", 14, 15.5, project="a")
    history.task("gave-up", None, 16, 17.5, project="a")
    history.task("fits-no-node", None, 18, 23, project="a", released_at=18)
    printed = gpuledger("simulate", "-f", saved("q.yaml", quota("all", 4)), *DAY, "-o", "json")
    team = by_name(printed)["a"]
    assert (team["never_started"], team["before_never_started"], team["gpu_hours"]) == (2, 2, 3)
    assert "a would be worse off: the work that it gets done falls from 97.50 to 1.50 GPU-hours" in printed.err


def test_a_person_has_one_line_under_their_name(history, gpuledger, saved):
    history.node("n", -5, node_gpus=8)
    for username in ("u1", "u2"):
        history.person(username, "Ann Lee", "ann@example.com")
        history.task(username, "n", 1, 2, project="a", username=username)
    arguments = ("simulate", "-f", saved("q.yaml", quota("all", 4, perUserLimit=1)), *DAY, "--by", "user")
    assert re.search(r"^Ann Lee +2 +0s", gpuledger(*arguments).out, re.MULTILINE)
    assert [(row["user"], row["person"]) for row in gpuledger(*arguments, "-o", "json").json] == [
        ("u1", "Ann Lee"),
        (None, None),
    ]


@pytest.mark.parametrize("page", ["t.csv", "q.yaml", "link"])
def test_the_page_never_overwrites_an_input(gpuledger, saved, tmp_path, page):
    trace, quotas = saved("t.csv", TRACE), saved("q.yaml", quota("all", 4))
    (tmp_path / "link").hardlink_to(trace)
    printed = gpuledger("simulate", "-f", quotas, "--trace", trace, "--html", tmp_path / page)
    assert (printed.code, "is an input" in printed.err) == (1, True)
    assert trace.read_text() == TRACE and "GpuQuota" in quotas.read_text()


def test_the_page_shows_what_the_new_quotas_do_away_with_and_cuts_a_spike(gpuledger, saved, tmp_path):
    trace = saved("t.csv", HEADER + "0,864000,2,a\n0,60,3,b\n" + "90000,30,1,c\n" * 400)
    strict = saved("strict.yaml", quota("all", 4, perProjectLimit=2, timeouts={"run": "9d"}))
    quotas, file = saved("q.yaml", quota("all", 5)), tmp_path / "page.html"
    gpuledger("simulate", "-f", quotas, "--before", strict, "--trace", trace, "--html", file)
    page = file.read_text()
    for title in ("Tasks that never start", "Evictions"):
        assert f"<dt>{title}</dt><dd><b>0</b><span>before: 1</span>" in page
    assert 'data-title="Never start"' in page and page.count("runs off the top") == 2


def test_one_cluster_is_replayed_at_a_time(recorded, gpuledger):
    recorded.task("elsewhere", None, 1, 2, source=Source("west"), project="x")
    assert "Pass --cluster with one of these: main, west" in gpuledger("suggest", *DAY).err
    assert "x" in specs(gpuledger("suggest", *DAY, "--cluster", "west", "--gpus", 2))
    assert "no quota from this period" in gpuledger("simulate", *DAY, "--cluster", "west").err
    assert "no GPU task from" in gpuledger("suggest", "--since", "2020-01-01", "--until", "2020-02-01").err
