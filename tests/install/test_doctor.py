"""`gpuledger doctor` and `stand-down`, on installs that are well and on broken ones."""

import asyncio

import pytest

from gpuledger.doctor import install
from gpuledger.kube.api import Api
from gpuledger.kube.credentials import Credentials
from gpuledger.kube.settings import read_settings
from gpuledger.model.names import EXEMPT
from tests.answers.conftest import gpuledger  # noqa: F401
from tests.answers.exporter import monitoring
from tests.install.installing import WEBHOOK
from tests.support.builders import node, pod, quota
from tests.support.ledger import query, wait_row
from tests.support.waiting import eventually

RIGHTS = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpuledger"
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuquotas.gpuledger.io"


@pytest.fixture(autouse=True)
def mended_afterwards(plane):
    """After `cluster` has been swept, which would take what is made anew for a test's own."""
    yield
    plane.install_manifests()


@pytest.fixture
def ask(gpuledger, plane, monkeypatch):  # noqa: F811
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    return gpuledger


@pytest.fixture
def doctor(ask, cluster):
    def findings(*flags):
        printed = ask("doctor", "-n", cluster.namespace, "-o", "json", *flags)
        found = {each["check"]: each for each in printed._replace(code=0).json}
        assert printed.code == any(each["level"] == "problem" for each in found.values())
        return {name: f"{each['level']}: {each['message']} {each['advice']}" for name, each in found.items()}

    return findings


def test_a_sound_install_and_then_what_a_team_forgets(cluster, doctor, ask, database_url, tmp_path):
    cluster.new_namespace({"gpuledger.io/project": "vision"})
    machine = cluster.create(node("n1"))
    cluster.create(quota("vision", 4, match={"project": "vision"}))
    cluster.start_operator(database_url=database_url)
    wait_row(database_url, machine, "machines")
    database = f"--database-url={database_url}"
    assert eventually(lambda: (found := doctor(database))["recording"].startswith("ok") and found)["prices"].startswith(
        "warning: Machines have no price: p4d.24xlarge."
    )
    (tmp_path / "prices.csv").write_text(
        "instance_type,region,capacity_type,price_per_hour\np4d.24xlarge,,on-demand,22\n"
    )
    imported = ask("prices", "import", tmp_path / "prices.csv", database)
    assert imported.code == 0, imported.err
    with monitoring() as running:
        prometheus = f"--prometheus-url={running.url}"
        assert "has no series of GPU use" in doctor(prometheus)["gpu-series"]
        for name in (
            "DCGM_FI_DEV_GPU_UTIL",
            "container_cpu_usage_seconds_total",
            "container_memory_rss",
            "gpuledger_leader",
        ):
            running.export(name, 1, pod="a")
        running.scraped(1)
        sound = doctor(database, prometheus)
    assert len(sound) == 15
    assert [told for told in sound.values() if not told.startswith("ok")] == []
    assert cluster.pods() == {}

    hard = {"requests.nvidia.com/gpu": "8"}
    other = cluster.new_namespace({EXEMPT: "true"})
    metadata = {"name": "old", "namespace": other}
    cluster.create(
        pod("free", 2, project="speech"), quota("typo", 1, pool="mian", timeouts={"run": "1h"}, match={"project": "x"})
    )
    rival = cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    cluster.wait_bound("free")
    eventually(lambda: cluster.quota("typo").get("status"))
    query(database_url, "UPDATE gpuledger.alembic_version SET version_num = '0002'")
    found = doctor(database, prometheus)
    cluster.remove(rival)
    assert found["resource-quotas"].startswith(f"warning: {other}/old:")
    assert found["coverage"].startswith("warning: No quota covers 2 GPUs in use: speech (2).")
    assert found["quotas"].startswith("warning: Not as written: typo (MatchesNothing), typo (PoolMissing).")
    assert "typo would evict" in found["rights"] and "eviction.enabled" in found["rights"]
    assert found["database"].startswith("problem: Its schema is 0002")
    assert found["prometheus"].startswith("problem: Prometheus at")
    assert "that namespace is exempt" in doctor("-n", other)["gate"]


@pytest.mark.parametrize(("flag", "why"), [("--record-only", "only records"), ("--gate-namespaces=a", "leaves it out")])
def test_a_gate_that_a_flag_leaves_out_is_no_problem(cluster, flag, why):
    async def gate():
        async with Api(Credentials(cluster.plane.kubeconfig)) as api:
            return await install.gate(api, cluster.namespace, await read_settings(api))

    cluster.start_operator(flag)
    level, message, _ = asyncio.run(gate())
    assert (level, why in message) == ("warning", True)


def test_a_broken_install(cluster, doctor, ask, monkeypatch):
    assert doctor()["gate"].startswith("problem: A GPU pod in")
    cluster.start_operator().kill()
    rules = cluster.api.get(RIGHTS)["rules"]
    cluster.api.patch(RIGHTS, {"rules": [rule for rule in rules if rule["resources"] != ["pods/status"]]})
    versions = cluster.api.get(CRD)["spec"]["versions"]
    del versions[0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]["userFrom"]
    cluster.api.patch(CRD, {"spec": {"versions": versions}})
    cluster.plane.kubectl("delete", "validatingadmissionpolicybinding", "gpuledger-protection")

    found = doctor("--database-url=postgresql://a:hunter2@127.0.0.1:1/b")
    assert found["crd"].startswith("problem: It is older than this command, and drops status.userFrom.")
    assert found["leader"].startswith("problem: No replica leads")
    assert found["gate"].startswith("problem: New GPU pods are refused.")
    assert found["protection"].startswith("problem:")
    assert found["rights"].startswith("problem: The operator may not patch pods/status.")
    assert found["database"].startswith("problem: Postgres at") and "hunter2" not in found["database"]

    monkeypatch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig_for(user="user-without-rights")))
    levels = {check: told.partition(":")[0] for check, told in doctor().items()}
    assert (levels.pop("leader"), set(levels.values())) == ("problem", {"unknown"})  # Anyone may read the Lease.


def test_standing_down_needs_a_yes_and_leaves_no_pod_held_and_no_webhook(cluster, ask):
    operator = cluster.start_operator()
    cluster.create(quota("paused", 0), pod("a"))
    operator.terminate()
    assert "--yes" in ask("stand-down").err
    assert cluster.held() == {"a"}
    assert ask("stand-down", "--yes").code == 0
    cluster.create(pod("b"))
    assert (cluster.held(), cluster.api.find(WEBHOOK)) == (set(), None)
    assert ask("stand-down", "--yes").code == 0
