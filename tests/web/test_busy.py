"""`gpuledger sandbox --busy` as a person runs it, and the dashboards' queries on its Prometheus and Postgres."""

import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from gpuledger.prometheus.client import Prometheus
from gpuledger.sandbox.processes import Workspace
from gpuledger.sandbox.reaper import family, is_alive
from gpuledger.sandbox.team import HABITS
from tests.support.forks import PROGRAM
from tests.support.ledger import query
from tests.support.waiting import eventually
from tests.web.dashboards import PANELS
from tests.web.visiting import Site

pytestmark = pytest.mark.servers


class Busy:
    def __init__(self, process):
        self.addresses = re.findall(r"^  (http\S+)$", process.log(), re.MULTILINE)
        self.site = Site(self.addresses[0])
        setup = Path(re.search(r"source (\S+)", process.log())[1]).read_text()
        variables = dict(re.findall(r"export (\w+)=(\S+)", setup))
        self.database_url = variables["GPULEDGER_DATABASE_URL"]
        self.prometheus = Prometheus(variables["GPULEDGER_PROMETHEUS_URL"])
        self.until = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=5)
        self.since = self.until - timedelta(days=7)

    def choices(self, variable):
        """What Grafana offers for `label_values(METRIC, LABEL)`."""
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        return sorted({sample.labels[label] for sample in self.prometheus.query(metric, time.time())})

    def run(self, title, **chosen):
        """The result of each of a panel's queries, with the variables and macros filled in as Grafana does."""
        board, panel = PANELS[title]
        values = {
            "__rate_interval": "1m",
            "__timeFrom()": f"'{self.since.isoformat()}'",
            "__timeTo()": f"'{self.until.isoformat()}'",
        }
        for variable in board["templating"]["list"]:
            if variable["type"] == "query":
                offered = self.choices(variable)
                assert offered
                values[variable["name"]] = chosen.get(variable["name"]) or variable.get("allValue") or offered[0]

        def filled(text):
            return re.sub(r"\$([a-zA-Z_]+(?:\(\))?)", lambda found: values[found[1]], text)

        if panel["datasource"]["type"] == "prometheus":
            return [self.prometheus.query(filled(each["expr"]), time.time()) for each in panel["targets"]]
        return [query(self.database_url, filled(each["rawSql"])) for each in panel["targets"]]


@pytest.fixture(scope="module")
def busy():
    with Workspace() as workspace:
        process = workspace.spawn("sandbox", [*PROGRAM, "sandbox", "--busy"])
        process.wait_until(lambda: "Ctrl-C" in process.log(), timeout=600)
        yield Busy(process)
        children = family(process.pid)
        assert process.terminate() == 0
        eventually(lambda: [child for child in children if is_alive(child)], [])
        assert "Traceback" not in process.log()


def test_the_printed_pages_are_labelled_as_simulated_and_lack_nothing(busy):
    assert len(busy.addresses) == 3
    for address in busy.addresses:
        assert "simulated" in busy.site.page(address).texts("p[@class='banner']")[0]
        eventually(lambda address=address: busy.site.page(address).missing, "", interval=0.5)
    older = """SELECT DISTINCT cluster, left(run_id, 7) AS run FROM gpuledger.placements
               WHERE created_at < now() - interval '1 hour'"""
    assert query(busy.database_url, older) == [{"cluster": "sample-history", "run": "sample-"}]


def test_a_queue_forms_and_the_idle_gpus_are_marked(busy):
    idlers = {habit.user for habit in HABITS if habit.gpu_percent < 40}

    def marked():
        page = busy.site.page()
        measured = [row for row in page.table("running") if "%" in row["GPU use, last 5 min"]]
        assert page.table("queue")
        assert {row["User"] in idlers for row in measured} == {True, False}
        return {(row["User"] in idlers, "low" in row["GPU use, last 5 min"]) for row in measured}

    assert eventually(marked, interval=0.5, timeout=120) == {(True, True), (False, False)}
    assert eventually(lambda: {row["User"] for row in busy.site.page(use="low").table("running")}) <= idlers

    def use_on_the_runs_page():
        page = busy.site.page()
        return [row["GPU use"] for row in busy.site.page(page.link(page.table("running")[0]["Run"])).table("tasks")]

    eventually(lambda: "%" in " ".join(use_on_the_runs_page()), interval=0.5)


def test_a_pool_lends_and_takes_back(busy):
    def latest_live_eviction():
        return next((row for row in busy.site.page().table("evicted") if not row["Pod"].startswith("sample-")), None)

    eviction = eventually(latest_live_eviction, interval=0.5, timeout=120)
    assert re.fullmatch(r'Reclaimed .*Its GPUs were lent, and team "\w+" needs its guarantee.*', eviction["Why"])
    address = busy.site.page().link(eviction["Pod"])
    eventually(lambda: "Its GPUs were lent" in " ".join(busy.site.page(address).texts("*[@id='evicted']")))

    def told_to_a_borrower():
        page = busy.site.page()
        borrowers = [row["Task"] for row in page.table("running") if row.get("Loan") == "may be evicted"]
        assert borrowers and "borrowed" in page.texts("*[@id='quotas']")[0]
        return " ".join(busy.site.page(page.link(borrowers[0])).texts("*[@id='outlook']"))

    eventually(lambda: "it may be evicted when another team" in told_to_a_borrower(), interval=0.5)

    def by_label(expression, label):
        return {labels[label]: value for labels, value in busy.prometheus.query(expression, time.time())}

    members = "sum by (pool) (gpuledger_quota_guaranteed_gpus * on (quota) group_left (pool) gpuledger_quota_pool_info)"
    assert by_label(members, "pool") == {"main": 12}
    assert by_label("gpuledger_quota_budget_gpu_hours", "quota") == {"language": 5000, "speech": 1}
    _, guarantees = busy.run("quotas: Each team's GPUs, and its guarantee")
    assert {labels["quota"]: value for labels, value in guarantees} == {"vision": 4, "language": 6, "speech": 2}
    _, (lent,) = busy.run("quotas: Each pool's GPUs, guaranteed and lent")
    assert lent.labels == {"quota": "main"}


@pytest.mark.parametrize("title", [title for title in PANELS if title != "quotas: What needs a look"])
def test_every_panel_has_data(busy, title):
    board, panel = PANELS[title]
    sources = {
        f"${{{each['name']}}}": each["query"] for each in board["templating"]["list"] if each["type"] == "datasource"
    }
    assert sources[panel["datasource"]["uid"]] == panel["datasource"]["type"]
    results = eventually(lambda: all(found := busy.run(title)) and found, interval=0.5, timeout=120)
    for target, (first, *_) in zip(panel["targets"], results, strict=True):
        if "expr" in target:
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(first.labels)
        else:
            assert None not in first.values()


def test_the_panels_give_each_user_their_own_use(busy):
    (samples,) = eventually(lambda: all(found := busy.run("gpu-use: GPU use now")) and found, interval=0.5)
    usual = {habit.user: habit.gpu_percent for habit in HABITS}
    for labels, value in samples:
        assert value == pytest.approx(usual[labels["username"]], rel=0.15, abs=2)

    def used_share(title):
        requested, used = busy.run(f"request-and-use: {title}", namespace="speech")
        assert requested and used
        return used[0].value / requested[0].value

    # The exporter also gives each pod's total, which a careless sum would add.
    eventually(lambda: used_share("Memory (RSS)"), pytest.approx(0.51, abs=0.05), interval=0.5)
    eventually(lambda: used_share("GPUs"), pytest.approx(0.63, abs=0.08), interval=0.5)


def test_the_cost_panels_agree_with_the_page(busy):
    page = busy.site.page("usage", since=busy.since.isoformat(), until=busy.until.isoformat())
    costs = {row["User"]: float(row["Cost"].replace(",", "")) for row in page.table("usage")}
    total, idle = costs.pop("Total"), costs.pop("Idle machines")
    ((whole,),), (days,), (users,) = (
        busy.run(f"cost: {title}") for title in ("In the period", "Cost a day, by project", "By user")
    )
    ((setting,),) = busy.run("cost: Currency and split")
    assert f"The split is {setting['Split']}:" in page.texts("*[@id='notes']")[0]
    assert (whole["Cost"], whole["Idle machines"]) == pytest.approx((total, idle), abs=0.01)
    assert sum(row["value"] for row in days) == pytest.approx(total, abs=0.01)
    assert {row["User"]: row["Cost"] for row in users} == pytest.approx(costs | {"(idle)": idle}, abs=0.01)
    for title in ("By project", "By instance type"):
        assert sum(row["Cost"] or 0 for row in busy.run(f"cost: {title}")[0]) == pytest.approx(total, abs=0.01)
