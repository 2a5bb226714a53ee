"""The live page on a real control plane, and the overlay's permissions."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg2
import pytest
from sqlalchemy import make_url

from gpuledger.model.names import GATE, USER
from gpuledger.sandbox import lifecycle
from gpuledger.sandbox.processes import LOOPBACK, Workspace
from gpuledger.web.rendering import UNKNOWN
from tests.install.installing import MANIFESTS, OVERLAYS, blocks_under, client_of, refusal, rendered
from tests.support.builders import node, pod, quota
from tests.support.ledger import query
from tests.support.waiting import eventually
from tests.web.visiting import HOSTILE, hours_ago, ledger, serving

ACCOUNT = "gpuledger-system/gpuledger-ui"
HELD = {"schedulingGates": [{"name": GATE}]}


@pytest.fixture(scope="module")
def overlay(module_cluster):
    """What it adds to the base, by kind. No Deployment controller runs, so the tests start the site themselves."""
    base = rendered(module_cluster.plane, MANIFESTS)
    added = {body["kind"]: body for body in rendered(module_cluster.plane, OVERLAYS / "ui") if body not in base}
    with ExitStack() as stack:
        for kind in ("ServiceAccount", "ClusterRoleBinding"):
            stack.callback(module_cluster.remove, module_cluster.create(added[kind]))
        yield added


@pytest.fixture(scope="module")
def kubeconfig(module_cluster, overlay):
    cluster = module_cluster
    cluster.create(
        node("n1"), quota("vision", 4, match={"project": "vision"}), quota("idle", 0, match={"project": "x"})
    )
    cluster.create(pod("a", 3, project="vision", user="user-a"), pod("free", 2, project="other"))
    cluster.create(pod("b", 1, project="vision", annotations={USER: HOSTILE}))
    for name in ("a", "b", "free"):
        lifecycle.start(cluster.api, cluster.wait_bound(name))
    cluster.create(pod("huge", 5, project="vision", **HELD))
    cluster.create(*(pod(f"next-{index:02}", project="vision", user="user-c", **HELD) for index in range(55)))
    return str(cluster.plane.kubeconfig_for(ACCOUNT))


@pytest.fixture(scope="module")
def site(kubeconfig):
    """No database, and a Prometheus that is down."""
    with Workspace() as workspace:
        down = f"--prometheus-url=http://user:secret@{LOOPBACK}:{workspace.port()}"
        with serving("--refresh=1s", down, KUBECONFIG=kubeconfig) as running:
            yield running


def test_a_quota_is_a_bar_split_by_user(site):
    page = site.page()
    shares = {each.find("title").text: each.get("width") for each in page.all("article/svg/rect[title]")}
    assert shares == {"user-a: 3 GPUs": "75.0%", f"{HOSTILE}: 1 GPU": "25.0%"}
    assert page.texts("article/h3") == ["idle paused", "vision"]
    assert page.texts("article/p") == ["0 of 0 GPUs", "4 of 4 GPUs"]
    assert page.texts("*[@id='quotas']/p") == ["No quota covers 2 GPUs in other."]


def test_the_queue_has_places_and_reasons_on_every_page(site):
    first = site.page()
    rows = first.table("queue") + site.page(first.link("Next")).table("queue")
    assert [(row["Place"], row["Pod"]) for row in rows[1:]] == [(str(n + 1), f"next-{n:02}") for n in range(55)]
    assert (rows[0]["Place"], rows[0]["Pod"]) == (UNKNOWN, "huge")
    assert rows[0]["Why"].startswith("too large")
    assert rows[1]["Why"].startswith("quota full")
    assert site.page(queue_page="9").table("queue")[-1]["Pod"] == "next-54"


def test_with_only_a_cluster_it_lists_and_finds_what_runs_and_says_what_it_lacks(site):
    eventually(lambda: "Prometheus at" in site.page().missing, interval=0.3)  # It is not asked about brand-new tasks.
    page = site.page()
    assert {row["Task"]: row["Machine"].partition(" ")[2] for row in page.table("running")} == dict.fromkeys(
        ("a", "b", "free"), "n1 · p4d.24xlarge A100"
    )
    assert "GPULEDGER_DATABASE_URL" in page.missing
    assert "secret" not in page.missing
    assert site.page(page.link("free")).texts("*[@id='state']") == ["running"]
    found = site.page(site.get("search", q="next-53").headers["Location"])
    assert [row["Place"] for row in found.table("queue")] == ["54"]
    assert "GPULEDGER_DATABASE_URL" in site.page("usage", status=503).missing


def test_it_follows_the_cluster(site, cluster):
    cluster.create(quota("new", 2, match={"project": "y"}))
    eventually(lambda: "new" in site.page().texts("article/h3"), interval=0.3)


def test_many_viewers_share_one_listing(kubeconfig, plane):
    def listings():
        counts = re.findall(
            r'^apiserver_request_total{.*"gpuquotas".*"LIST".*} (\d+)$', plane.api.text("/metrics"), re.M
        )
        return sum(map(int, counts))

    with serving("--refresh=1h", KUBECONFIG=kubeconfig) as site, ThreadPoolExecutor(10) as viewers:
        before = listings()
        assert set(viewers.map(lambda number: site.get(q=str(number)).status, range(40))) == {200}
        eventually(listings, before + 1)


def test_the_overlay_exposes_nothing_and_can_change_nothing(overlay, plane, site):
    assert set(overlay) == {"ServiceAccount", "ClusterRoleBinding", "Deployment"}
    (container,) = overlay["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert (container["args"], [each["name"] for each in container["env"]]) == (["ui"], ["GPULEDGER_DATABASE_URL"])
    api = client_of(plane, ACCOUNT)
    assert refusal(api.patch, "/apis/gpuledger.io/v1/gpuquotas/vision", {"spec": {"limit": 9}}).status == 403
    assert refusal(api.list, "/api/v1/secrets").status == 403

    _, *probe = container["livenessProbe"]["exec"]["command"]
    with Workspace() as workspace:
        for port, alive in ((site.url.rstrip("/").rpartition(":")[2], True), (str(workspace.port()), False)):
            done = subprocess.run([sys.executable, *probe], env={"GPULEDGER_UI_PORT": port}, capture_output=True)
            assert (done.returncode == 0) is alive


def test_the_read_only_role_serves_every_page_and_cannot_write(kubeconfig, module_cluster, postgres, database_url):
    waiting = module_cluster.pod("next-01")["metadata"]["uid"]
    with ledger(database_url) as history:
        history.node("n1", 0, 2)
        history.task("a", "n1", 0, 1, run_id="r", username="user-a")
        history.task(waiting, pod_name="next-01")
        for day in range(1, 21):
            history.task(f"day-{day}", "n1", hours_ago(24 * day), hours_ago(24 * day - 1 - day / 10), project="vision")
    script = MANIFESTS / "components/ui/read-only-role.sql"
    subprocess.run(
        [postgres.bin / "psql", database_url, "-v", "ON_ERROR_STOP=1", "-v", "password=p", "-f", script], check=True
    )
    url = make_url(database_url).set(username="gpuledger_ui", password="p").render_as_string(hide_password=False)

    with serving(KUBECONFIG=kubeconfig, GPULEDGER_DATABASE_URL=url) as site:
        for address in ("", "runs?user=user-a", "run?id=r", "machine?id=n1", "usage?since=2025-03-03", "search?q=z"):
            assert "Postgres" not in site.page(address).missing
        assert "number 2 in line" in site.page(site.page().link("next-01")).texts("*[@id='why']")[0]
        assert {row["Task"] for row in site.page().table("running")} == {"a", "b", "free"}  # None is in the ledger.
        eventually(lambda: "Estimated start" in site.page("pod", id=waiting).texts("*[@id='why']")[0])
        starts = {row["Pod"]: row["Start (UTC)"] for row in site.page().table("queue")}
        assert " to " in starts["next-01"] and starts["huge"] == UNKNOWN
        assert "number 3 in line" in site.page(site.page().link("next-02")).texts("*[@id='why']")[0]  # Nor is this.
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        query(url, "DELETE FROM gpuledger.task_rows")


def test_the_documented_proxy_patch_is_accepted(plane, tmp_path):
    (patch,) = blocks_under("tasks/site.md", "Behind a login, with kustomize", "yaml")
    (tmp_path / "ui.yaml").write_text(plane.kubectl("kustomize", OVERLAYS / "ui").stdout)
    (tmp_path / "kustomization.yaml").write_text(f"resources: [ui.yaml]\n{patch}")
    plane.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-k", tmp_path)
    (site,) = (
        body for body in rendered(plane, tmp_path) if body["kind"] == "Deployment" and "ui" in body["metadata"]["name"]
    )
    assert {each["name"] for each in site["spec"]["template"]["spec"]["containers"]} == {"ui", "proxy"}
