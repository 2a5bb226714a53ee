"""The site with a database and no cluster, over plain HTTP."""

import csv
import io
import re
import subprocess
import time

import pytest

from gpuledger.answers.history import narrowing, runs
from gpuledger.ledger.coverage import Gap, write_gap
from gpuledger.ledger.currency import write_currency
from gpuledger.ledger.rows import Source
from gpuledger.sandbox.sample_history import FOREACH_RUN, write_sample_history
from gpuledger.web.rendering import UNKNOWN
from tests.answers.history import MAIN, WHOLE_G5, hour
from tests.support.waiting import eventually
from tests.web.visiting import HOSTILE, PROGRAM, environment, hours_ago, ledger, serving

BATCH = Source("account/us-east-1", "aws-batch")
BARS = "*[@id='timeline']//g"
MONDAY = {"since": "2025-03-03", "until": "2025-03-04"}


@pytest.fixture(scope="module")
def site(module_database_url):
    with ledger(module_database_url) as history:
        write_sample_history(history.database, time.time())
        history.price(2)
        history.person("id-7", "User Seven", "seven@example.com")
        history.person("id-8", "User Eight", "eight@example.com")
        history.person("id-9", "Number Nine", "nine@example.com")
        history.node("n1", 0, 10)
        history.node("unpriced", 24, 26, instance_type="x9.large")
        flow = {"engine": "metaflow", "run_id": "7", "step": "train", **WHOLE_G5}
        times = {"created_at": 0, "released_at": 1, "started_at": 3, "was_held": True}
        history.task("a", "n1", 2, 4, workflow="Train", username="id-7", project="vision", **flow, **times)
        history.task("b", "n1", 4, 7, workflow="Score", username="id-8", project="=1+1", **flow)
        history.task("c", "unpriced", 24, 25, username="id-7", run_id="odd/id?#", **WHOLE_G5)
        history.task("d", None, 30, 31, username="id-8", run_id="given-up")
        history.task("signed", None, 50, 51, username="user-z", run_id="split")
        history.task("unsigned", None, 50, 51, run_id="split")
        history.task("j", None, 50, 51, run_id="twin", engine="job")
        history.task("r", None, 50, 51, run_id="twin", engine="ray")
        history.node("zone-a", 60, 62)
        history.node("zone-b", 60, 62, zone="us-east-1b")
        for index in range(5):
            history.task(f"instant-{index}", "zone-a", 61, 61, run_id="tiny")
            history.task(f"brief-{index}", "zone-b", 61, 61 + 2 / 3600, run_id="tiny")
        history.sql(
            "INSERT INTO gpuledger.usage_rows (id, measured_at, gpu_utilisation_percent) VALUES ('a', now(), 39.6)"
        )

        with history.database.transaction() as connection:
            write_currency(connection, "EUR")
            write_gap(connection, MAIN, "pods", Gap("history-expired", hour(8).timestamp(), hour(9).timestamp()))

        history.node("i-batch", hours_ago(2), source=BATCH, instance_id="i-batch")
        history.task("job-1", "i-batch", hours_ago(1), source=BATCH, run_id="batch-run", username="id-9")

        history.node(HOSTILE, hours_ago(2), instance_id=HOSTILE, instance_type=HOSTILE, gpu_model=HOSTILE)
        hostile = dict.fromkeys(("username", "project", "workflow", "run_id", "step", "reason"), HOSTILE)
        for name, until in (("h1", hours_ago(0.5)), ("h2", hours_ago(0.6)), ("h3", None)):
            history.task(name, HOSTILE, hours_ago(1), until, **hostile)
    with serving("--allowed-hosts=GPUs.example.com", GPULEDGER_DATABASE_URL=module_database_url) as running:
        yield running


def test_now_lists_the_running_tasks_and_says_what_it_lacks(site):
    page = site.page()
    assert {row["Task"]: row["GPU use, last 5 min"] for row in page.table("running")} == {
        "job-1": UNKNOWN,
        "pod-h3": UNKNOWN,
    }
    assert "KUBECONFIG" in page.missing
    assert "GPULEDGER_PROMETHEUS_URL" in page.missing
    assert page.texts("dl[@class='tiles live']/div")[3].endswith("unknown")
    only_low = site.page(use="low").texts("*[@id='running']/p[@class='card empty']")
    assert only_low == ["Which tasks are under 40% is unknown."]


def test_a_persons_page_has_what_they_run_and_ran(site):
    page = site.page(site.get("search", q="nine").headers["Location"])
    assert [row["Task"] for row in page.table("running")] == ["job-1"]
    assert [row["Run"] for row in page.table("runs")] == ["batch-run"]


def test_a_task_is_split_into_its_four_phases(site):
    page = site.page("run", id="Train/7")
    bars = page.all("*[@id='timeline']//g/rect")
    assert [bar.get("class") for bar in bars] == ["queued", "scheduling", "pull", "running"]
    hour = float(bars[0].get("width"))
    assert [float(bar.get("x")) / hour for bar in bars] == pytest.approx([0, 1, 2, 3], abs=0.01)
    (row,) = page.table("tasks")
    assert (row["Machine"], row["Queued"], row["Ran"], row["Cost EUR"]) == (
        "i-n1 n1 · g5.2xlarge A10G",
        "1h",
        "1h",
        "4.00",
    )
    assert (row["Scheduling"], row["GPU use"]) == ("1h", "39% low")
    assert page.texts("dl[@class='tiles five']/div")[4] == "Cost4.00 EUR"
    assert "Cost4.00 EUR" in site.page("pod", id="a").texts("dl/div")


def test_the_slow_machine_type_of_a_thousand_tasks_stands_apart(site):
    page = site.page("run", id=FOREACH_RUN)
    assert page.texts("dl[@class='tiles five']/div")[0] == f"Tasks1,000 in {len(page.all(BARS)):,} attempts"
    strips = [row for row in page.all("*[@id='run-times']/div") if "strip" in row.get("class")]
    dots = {row.find(".//b").text: [float(dot.get("cx")[:-1]) for dot in row.iter("circle")] for row in strips}
    assert [row.find(".//b").text for row in strips if "slower" in row.get("class")] == ["g4dn.12xlarge"]
    assert sum(map(len, dots.values())) == int(page.texts("dl[@class='tiles five']//b")[1])
    assert min(dots.pop("g4dn.12xlarge")) > max(max(each) for each in dots.values())
    assert "T4" in site.page(page.link("GPU model")).texts("p[@class='verdict']")[0]


def test_a_long_list_is_paged_with_no_row_lost_or_repeated(site):
    page = site.page("run", id=FOREACH_RUN, name="embed-9", state="succeeded")
    following = site.page(page.link("Next"))
    last = site.page(following.link("Next"))
    pods = [row["Task"] for each in (page, following, last) for row in each.table("tasks")]
    assert f"of {len(set(pods))}" in last.texts("nav[@class='pager']")[0]
    assert len(pods) == len(set(pods)) > 100
    assert not last.all("a[@rel='next']")
    first = site.page("runs")
    names = [row["Run"] for each in (first, site.page(first.link("Next"))) for row in each.table("runs")]
    assert len(set(names)) == 100


def test_a_runs_failures_by_cause_and_machine_lead_to_just_those_attempts(site):
    page = site.page("run", id=FOREACH_RUN)
    causes = {row["Why"].partition(":")[0]: row for row in page.table("troubles")}
    assert {"out of memory", "exited with an error"} <= causes.keys()
    assert re.fullmatch(r"\d+ on i-\w+", causes["exited with an error"]["Machines"]), "one machine is to blame"
    for link in page.all("*[@id='troubles']//a")[:5]:
        count, _, machine = link.text.partition(" on ")
        rows = site.page(link.get("href")).table("tasks")
        assert (len(rows), len({row["Why"] for row in rows})) == (int(count), 1)
        assert not machine or {row["Machine"].split()[0] for row in rows} == {machine}


def test_a_runs_cost_is_that_of_its_attempts_and_they_can_be_sorted(site):
    page = site.page("run", id="sample-2")
    total = float(page.texts("dl[@class='tiles five']//b")[4])
    assert total == pytest.approx(sum(float(row["Cost EUR"]) for row in page.table("tasks")), abs=0.05)
    rows = site.page(site.page("run", id=FOREACH_RUN).link("Ran")).table("tasks")
    assert {row["Machine"].endswith("g4dn.12xlarge T4 spot") for row in rows} == {True}


def test_every_order_lists_rows(site):
    for key in runs.SORT_KEYS:
        assert site.page("runs", sort=f"-{key}").table("runs")
    for key in narrowing.SORT_KEYS:
        assert site.page("run", id="sample-2", sort=key).table("tasks")
        assert site.page("machine", id="n1", sort=f"-{key}").table("tasks")


def test_the_sample_has_runs_that_never_started_and_each_says_why(site):
    reasons = {row["Why"].partition(":")[0] for row in site.page("runs", progress="never-started").table("runs")}
    assert reasons >= {"quota full", "too large", "no node fits", "quota full, then deadline passed"}
    assert any(each.startswith("image cannot be pulled") for each in reasons)


def test_a_form_keeps_what_was_typed_and_an_unknown_name_is_called_that(site):
    typed = {"from": "2025-03-09", "to": "2025-03-03", "user": "id-7"}
    for path in ("runs", "usage"):
        page = site.page(path, status=400, **typed)
        assert {each.get("name"): each.get("value") for each in page.all("main//input")} == typed
        unknown = site.page(path, project="visoin")
        assert unknown.texts("p[@class='card empty']") == [
            "The ledger has no project named visoin. Did you mean vision?"
        ]
        assert "visoin" in [each.get("value") for each in unknown.all("main//label/input")]


def test_a_pod_that_the_ledger_lacks_is_not_ruled_out_without_the_cluster(site):
    assert "The cluster could not be asked, and may have it" in site.page("pod", status=404, id="new").missing


def test_tasks_that_take_no_time_are_compared_without_a_ratio(site):
    [verdict] = site.page("run", id="tiny", by="zone").texts("*[@id='compare']/p")
    assert "a task in us-east-1b takes 2s, against 0s in us-east-1a" in verdict


def test_two_runs_that_differ_only_in_engine_each_have_a_page(site):
    links = [each.get("href") for each in site.page("run", id="twin").all("a") if each.text == "twin"]
    assert sorted([row["Task"] for row in site.page(link).table("tasks")] for link in links) == [["pod-j"], ["pod-r"]]


def test_runs_that_share_an_id_are_never_mixed(site):
    choice = site.page("run", id="7")
    assert {row["Run"] for row in choice.table("runs")} == {"Train/7", "Score/7"}
    assert [row["Task"] for row in site.page(choice.link("Score/7")).table("tasks")] == ["pod-b"]


def test_the_half_of_a_run_that_has_no_user_has_a_page_of_its_own(site):
    links = [each.get("href") for each in site.page("run", id="split").all("a") if each.text == "split"]
    pods = [[row["Task"] for row in site.page(link).table("tasks")] for link in links]
    assert sorted(pods) == [["pod-signed"], ["pod-unsigned"]]


def test_the_runs_that_never_started(site):
    page = site.page("runs", user="User Eight", since="2025-03-03", until="2025-03-10")
    assert len(page.table("runs")) == 2
    assert [row["Run"] for row in site.page(page.link("Never started")).table("runs")] == ["given-up"]
    assert site.page("run", id="given-up").table("tasks")[0]["Machine"] == UNKNOWN


def test_usage_by_user_leads_to_that_users_projects(site):
    page = site.page("usage", **MONDAY)
    assert [(row["User"], row["GPU-hours"], row["Cost"], row["GPU use"]) for row in page.table("usage")] == [
        ("User Eight", "3.00", "6.00", UNKNOWN),
        ("User Seven", "2.00", "4.00", "39% low"),
        ("Idle machines", "5.00", "10.00", UNKNOWN),
        ("Total", "10.00", "20.00", "39% low"),
    ]
    assert not page.missing
    projects = site.page(page.link("User Seven")).table("usage")
    assert [(row["Project"], row["Cost"]) for row in projects] == [("vision", "4.00"), ("Total", "4.00")]


def test_the_download_is_the_command_lines_csv(site, module_database_url):
    download = site.get(site.page("usage", by="project", **MONDAY).link("Download CSV"))
    command = [*PROGRAM, "report", "--by=project", "--since=2025-03-03", "--until=2025-03-04", "--output=csv"]
    printed = subprocess.run(command, env=environment(GPULEDGER_DATABASE_URL=module_database_url), capture_output=True)
    assert download.data == printed.stdout
    assert download.headers["Content-Disposition"].startswith("attachment")
    assert [row["project"] for row in csv.DictReader(io.StringIO(download.data.decode()))][:2] == ["'=1+1", "vision"]


def test_no_price_and_no_measurement_are_named_and_never_zero(site):
    page = site.page("usage", since="2025-03-04", until="2025-03-05", user="id-7")
    assert page.table("usage")[0]["Cost"] == "no price"
    assert "gpuledger prices missing" in page.missing
    assert "GPULEDGER_PROMETHEUS_URL" in page.missing


@pytest.mark.parametrize(
    ("text", "section", "column", "expected"),
    [
        (" Train/7 ", "tasks", "Task", "pod-a"),
        ("odd/id?#", "tasks", "Task", "pod-c"),
        ("i-unpriced", "tasks", "User", "User Seven"),
        ("batch-run", "tasks", "Task", "job-1"),
        ("i-batch", "tasks", "Run", "batch-run"),
        ("id-9", "runs", "Run", "batch-run"),
    ],
)
def test_search_goes_straight_to_the_only_match(site, text, section, column, expected):
    found = site.get("search", q=text)
    assert found.status == 302
    assert [row[column] for row in site.page(found.headers["Location"]).table(section)] == [expected]


def test_search_for_a_pod_for_several_people_and_for_nothing(site):
    for text, heading in (("team-a/pod-a", "team-a/pod-a"), ("job-1", "job-1")):
        assert site.page(site.get("search", q=text).headers["Location"]).texts("h1") == [heading]
    assert site.page("search", q="User ").texts("ul[@class='card matches']//a")[:3] == [
        "User Eight",
        "User Seven",
        "user-a",
    ]
    assert site.page("search", q="%' OR 1=1\0").texts("h1")[0].startswith("Not found in what could be searched")


def test_who_was_on_a_machine_at_a_time(site):
    assert [row["Task"] for row in site.page("machine", id="n1", at="2025-03-03T05:00").table("tasks")] == ["pod-b"]


def test_a_list_of_tasks_finds_and_sorts_people_by_their_names(site):
    machine, listed = site.page("machine", id="n1", sort="user"), site.page("runs", sort="user", **MONDAY)
    for rows in (machine.table("tasks"), listed.table("runs")):
        assert [row["User"] for row in rows] == ["User Eight", "User Seven"]
    assert [row["Task"] for row in site.page("machine", id="n1", name="SEVEN ").table("tasks")] == ["pod-a"]
    assert [row["Task"] for row in site.page("run", id="Score/7", name="eight@").table("tasks")] == ["pod-b"]


def test_a_machine_is_found_by_a_part_and_a_gap_is_not_called_empty(site):
    assert site.get("machine", id="I-UNPRI").headers["Location"] == "machine?id=i-unpriced"
    assert site.get("search", q="I-UNPRI").headers["Location"] == "machine?id=i-unpriced"
    page = site.page("machine", id="n1", at="2025-03-03T08:30")
    assert "from 2025-03-03 08:00 to 2025-03-03 09:00" in page.missing
    assert "at 2025-03-03 07:00 UTC: User Eight (pod-b)" in page.missing
    assert page.texts("p[@class='card empty']") == ["Who was on it then is unknown."]


def test_a_run_is_compared_by_single_machine(site):
    [verdict] = site.page(site.page("run", id="tiny").link("Machine")).texts("*[@id='compare']/p")
    assert "a task on i-zone-b takes longer than on the other machines of its kind" in verdict


def test_names_stay_text_and_their_links_work(site):
    links = set()
    for path, query in [
        ("", {}),
        ("", {"q": HOSTILE}),
        ("run", {"id": HOSTILE}),
        ("pod", {"id": "h3"}),
        ("machine", {"id": HOSTILE}),
        ("runs", {"user": HOSTILE, HOSTILE: HOSTILE}),
        ("usage", {"project": HOSTILE}),
        ("search", {"q": HOSTILE}),
        ("user", {"id": HOSTILE}),
        ("project", {"id": HOSTILE}),
    ]:
        page = site.page(path, **query)
        assert HOSTILE in page.texts("main")[0]
        assert [image.get("src") for image in page.all("img")] == ["./static/icon.svg"]
        links |= {each.get("href") for each in page.all("a[@href]")}
    # One of each page and set of parameters: the others differ only in an order or a period.
    links = {re.sub("=[^&]*", "", link): link for link in sorted(links) if "sort=" not in link}.values()
    assert {link: site.get(link).status for link in links} == dict.fromkeys(links, 200)
    assert not [link for link in links if link.startswith(("/", "http"))], "they would break under a proxy's prefix"


@pytest.mark.parametrize(
    ("address", "named"),
    [
        ("?queue_page=0", "Queue page"),
        ("?running_page=%C2%B2", "Running page"),
        ("runs?page=99999999999999999999", "Page"),
        ("runs?progress=x", "Which runs"),
        ("runs?user=a&user=b", "User"),
        ("runs?from=2025-03-09&to=2025-03-03", "From"),
        ("machine?id=n1&at=soon", "Time"),
        ("machine?id=n1&state=gone", "State"),
        ("usage?by=password", "Group by"),
        ("usage?since=999999999w", "Since"),
        ("usage?until=soon", "Until"),
        ("usage.csv?since=last-week&until=1d", "Until"),
        ("search?q=" + "x" * 1001, "Search"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_parameter_is_called_as_its_field_is(site, address, named):
    page = site.page(address, status=400)
    assert f"“{named}”" in page.missing
    assert named in page.texts("label")


@pytest.mark.parametrize("address", ["run?id=none", "pod?id=none", "machine?id=none", "run?id=Train/7&step=x", "a/b"])
def test_what_does_not_exist_is_a_404_that_says_so(site, address):
    assert site.page(address, status=404).missing


def test_it_answers_only_to_loopback_and_the_allowed_names(site):
    assert site.url.startswith("http://127.0.0.1:")
    statuses = {"localhost:9": 200, "[::1]:9": 200, "gpus.example.com": 200, "other.example.com": 421}
    statuses |= {"127.0.0.1.example.com": 421, "localhost:x": 421}
    assert {host: site.get("runs", headers={"Host": host}).status for host in statuses} == statuses


@pytest.mark.parametrize("address", ["", "usage.csv", "static/page.js", "a/b"])
def test_every_answer_forbids_foreign_and_inline_content(site, address):
    policy = site.get(address).headers["Content-Security-Policy"]
    assert {source for rule in policy.split(";") for source in rule.split()[1:]} == {"'none'", "'self'"}
    assert "default-src 'none'" in policy


def test_a_new_database_an_empty_one_and_one_that_is_down(postgres, database_url):
    with serving("--refresh=1s", GPULEDGER_DATABASE_URL=database_url) as site:
        assert "gpuledger migrate" in site.page("usage", status=503).missing
        with ledger(database_url):
            pass
        assert all(site.page(path).all("p[@class='card empty']") for path in ("runs", "usage"))
        postgres.stop()
        eventually(lambda: "Postgres at" in site.page().missing)
        assert postgres.password not in site.page("runs", status=503).missing
        postgres.start()
        eventually(lambda: site.get("runs").status, 200)
        assert site.process.terminate() == 0


def test_what_stops_it_from_starting_is_named(site, module_database_url):
    def refusal(*flags):
        done = subprocess.run([*PROGRAM, "ui", *flags], env=environment(), capture_output=True, text=True, timeout=60)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
        return done.stderr

    assert "GPULEDGER_DATABASE_URL" in refusal()
    assert "--allowed-hosts" in refusal("--allowed-hosts=https://gpus.example.com")
    assert "--port" in refusal(
        f"--port={site.url.rstrip('/').rpartition(':')[2]}", f"--database-url={module_database_url}"
    )
