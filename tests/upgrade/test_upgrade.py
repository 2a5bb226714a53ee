"""Each earlier release records and holds pods, this one takes over, and then the previous one does again.

The views and their columns are read from the database, and the JSON fields from the previous release's answers. So a
release that only adds views, columns and fields changes nothing here.
"""

from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.sandbox import lifecycle
from tests.install.installing import blocks_under, run_as_written
from tests.support.builders import node, pod, quota
from tests.support.cluster import Cluster
from tests.support.control_plane import ControlPlane
from tests.support.ledger import query, wait_recorded_until, wait_row
from tests.support.queue import leads, wait_queued
from tests.support.waiting import eventually
from tests.upgrade.releases import CHECKOUT, RELEASES, Release, unpack

CURRENT = Release(CHECKOUT)
RUN = {"batch.kubernetes.io/job-name": "train"}
SHEETS = {
    "prices": "instance_type,region,capacity_type,price_per_hour,valid_from\n"
    "p4d.24xlarge,,,32.77,\ng5.xlarge,,spot,0.4,2025-01-01\n",
    "people": "username,name,email\nada,Ada Lovelace,ada@example.com\n",
}
# By command, the fields that count up to now. They must still be there, with any value.
TICKING = {"queue": {"queued_seconds", "held_seconds"}, "why": {"queued_seconds", "held_seconds"}}


class Site:
    """A cluster and its database, on which one release after another runs."""

    def __init__(self, cluster, url):
        self.cluster, self.url = cluster, url
        self.env = {"GPULEDGER_DATABASE_URL": url, "KUBECONFIG": str(cluster.plane.kubeconfig)}
        self.operator = None

    def roll_out(self, release):
        """As a Deployment does it: the old replica stops once the new one is ready."""
        before = self.operator
        its_default = {"GPULEDGER_ADMISSION": ""}
        self.operator = self.cluster.start_operator(database_url=self.url, env=release.env | its_default)
        if before:
            assert before.terminate() == 0
            assert "Traceback" not in before.log()
        eventually(lambda: leads(self.operator))
        eventually(lambda: self.cluster.plane.gates_gpu_pods(self.cluster.namespace))

    def hold(self, name):
        self.cluster.create(pod(name, 2, project="vision", user="ada"))
        wait_queued(self.cluster, name)
        wait_row(self.url, self.cluster.pod(name), state="queued")

    def hand_on(self, holder, successor):
        """Ends one pod, and sees the next one released and both recorded."""
        wait_row(self.url, self.cluster.run_to_end(holder), state="succeeded", instance_type="p4d.24xlarge")
        row = wait_row(self.url, self.cluster.wait_bound(successor), state="starting", gpu_model="A100")
        assert row["released_at"]
        eventually(lambda: self.cluster.pod(successor)["status"].get("reason"), None)

    def views(self):
        names = query(self.url, "SELECT viewname FROM pg_views WHERE schemaname = 'gpuledger'")
        views = {row["viewname"]: query(self.url, f"SELECT * FROM gpuledger.{row['viewname']}") for row in names}
        views.pop("recording", None)  # It tells the time.
        # The cost of a pod that holds its GPUs rises by the second.
        holding = {row["id"] for row in views["placements"] if row["state"] in ("starting", "running")}
        return views | {"costs": [row for row in views["costs"] if row["id"] not in holding]}


@pytest.fixture(params=RELEASES)
def previous(request, tmp_path_factory):
    return unpack(request.param, tmp_path_factory.mktemp("previous"))


@pytest.fixture
def site(previous, database_url):
    with ControlPlane() as plane:
        plane.install_manifests(previous.manifests)
        with Cluster(plane) as cluster:
            yield Site(cluster, database_url)


def make_history(site):
    """A run whose pods end in different ways. Some of them stay in the cluster, for the next release to see again."""
    cluster = site.cluster
    cluster.create(node("n"), quota("cap", 2))
    spot = cluster.create(node("spot", "g5.xlarge", spot=True))

    def task(name, host, gpus=1):
        selector = {"kubernetes.io/hostname": host}
        return cluster.create(pod(name, gpus, project="vision", user="ada", labels=RUN, nodeSelector=selector))

    for name, host, exit_code in (("good", "n", 0), ("bad", "n", 137), ("gone", "spot", 0)):
        task(name, host)
        started = lifecycle.start(cluster.api, cluster.wait_bound(name))
        wait_a_second_past(wait_row(site.url, started, state="running")["started_at"])
        ended = lifecycle.finish(cluster.api, started, exit_code, "OOMKilled" if exit_code else None)
        wait_row(site.url, ended, exit_code=exit_code)
    cluster.remove(ended)
    cluster.remove(spot)
    cluster.remove(cancelled := task("cancelled", "n", gpus=3))
    wait_row(site.url, cancelled, state="deleted")
    eventually(lambda: wait_row(site.url, spot, "machines")["deleted_at"])
    # As the usage collector would, given a Prometheus.
    query(site.url, "INSERT INTO gpuledger.usage_rows VALUES (now(), 10, 1, 1, 1, %s)", ended["metadata"]["uid"])


def wait_a_second_past(moment):
    """Pods' times are whole seconds, and a task of no length would cost nothing."""
    eventually(lambda: datetime.now(UTC) > moment + timedelta(seconds=1))


def questions_until(until):
    period = ("--since", (until - timedelta(hours=1)).isoformat(), "--until", until.isoformat())
    return [
        ("runs", *period),
        ("where", "train"),
        ("compare", "train"),
        ("who", "spot"),
        ("report", *period),
        ("report", "--by", "instance_type", *period),
        ("waste", *period),
        ("prices", "list"),
        ("people", "list"),
        ("queue",),
    ]


def as_known_to(old, new, ticking=()):
    """`new` without the fields that `old` lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {k: old[k] if k in ticking else as_known_to(old[k], new[k], ticking) for k in old if k in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_known_to(*pair, ticking) for pair in zip(old, new, strict=True)]
    # JSON has nine decimals, and a sum that is made in another order can round the other way.
    return old if isinstance(old, float) and new == pytest.approx(old, rel=0, abs=1.5e-9) else new


def assert_rows_kept(before, after):
    for view, rows in before.items():
        assert len(after[view]) == len(rows), view
        for row in rows:
            assert row in [as_known_to(row, each) for each in after[view]], view


def test_an_upgrade_and_a_rollback_keep_every_row_and_release_every_held_pod(previous, site, tmp_path):
    cluster = site.cluster
    site.roll_out(previous)
    make_history(site)
    for kind, sheet in SHEETS.items():
        (tmp_path / "sheet.csv").write_text(sheet)
        previous.command(kind, "import", tmp_path / "sheet.csv", env=site.env)
    until = datetime.now(UTC).replace(microsecond=0)
    wait_a_second_past(until)
    cluster.create(pod("holder", 2))
    wait_row(site.url, cluster.wait_bound("holder"), state="starting")
    site.hold("first")
    site.hold("second")
    questions = [*questions_until(until), ("why", "first", "-n", cluster.namespace)]
    rows, answers = site.views(), previous.answers(questions, site.env)
    assert {view for view in rows if not rows[view]} <= {"coverage_gaps", "actions"}
    assert any(row["cost"] for row in rows["costs"])
    assert all(answers.values())

    cluster.plane.install_manifests(CURRENT.manifests)
    site.roll_out(CURRENT)
    wait_recorded_until(site.url, datetime.now(UTC))
    assert_rows_kept(rows, site.views())
    for question, again in CURRENT.answers(questions, site.env).items():
        answer = answers[question]
        assert as_known_to(answer, again, TICKING.get(question[0], ())) == answer, question
    assert cluster.held() == {"first", "second"}
    site.hand_on("holder", "first")
    site.hold("third")
    rows = site.views()

    # The CRD, the protecting policies and the schema stay as the newer release left them.
    site.roll_out(previous)
    run_as_written(cluster.plane, *blocks_under("tasks/upgrade.md", "Roll back", "sh"), tmp_path)
    assert_rows_kept(rows, site.views())
    assert previous.answer(("where", "train"), site.env) == answers["where", "train"]
    assert cluster.held() == {"second", "third"}
    site.hand_on("first", "second")
    site.hold("fourth")
    site.hand_on("second", "third")
    assert cluster.held() == {"fourth"}
    wait_row(site.url, cluster.create(node("added", "g6.xlarge")), "machines", instance_type="g6.xlarge")
    assert site.operator.metric("gpuledger_errors_total", part="ledger") == 0
    assert query(site.url, "SELECT * FROM gpuledger.coverage_gaps") == []
