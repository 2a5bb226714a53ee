"""The simulator beside the real operator, and its reading and writing of quotas beside the real API server."""

import json
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.answers.sql import reading
from gpuledger.errors import UserError
from gpuledger.formats.periods import Period
from gpuledger.kube.api import pod_path
from gpuledger.ledger.database import Database
from gpuledger.model import names
from gpuledger.model.quotas.quota import read_quota
from gpuledger.planning.history import read_history
from gpuledger.planning.quota_files import read_quotas
from gpuledger.planning.replay import Policy, replay
from tests.install.installing import MANIFESTS
from tests.planning.workloads import HEADER, pool
from tests.support.builders import node, pod
from tests.support.ledger import query, wait_row
from tests.support.waiting import eventually

GROUP = {names.GROUP: "pair", names.GROUP_SIZE: "2"}
TICK = 2
"""Seconds between the scenario's events. The ledger's times are whole seconds, so closer ones have no order."""


@pytest.fixture
def may_evict(cluster):
    rights = MANIFESTS / "components/eviction/rbac.yaml"
    cluster.plane.kubectl("apply", "-f", rights)
    yield
    cluster.plane.kubectl("delete", "-f", rights)


def test_a_replay_releases_and_evicts_in_the_order_of_the_real_operator(cluster, may_evict, database_url, gpuledger):
    cluster.create(node("n1", gpus=4), *pool(4, {"a": 2, "b": 2}, reclaim={"after": f"{TICK}s"}))
    cluster.start_operator(database_url=database_url)
    cluster.start_kubelet()

    cluster.create(pod("a-1", 2, project="a"))
    cluster.wait_bound("a-1")
    time.sleep(TICK)
    cluster.create(pod("a-2-borrows", 2, project="a"))
    cluster.wait_bound("a-2-borrows")
    time.sleep(TICK)
    cluster.create(pod("a-3", project="a"), pod("c-1", project="c"))
    cluster.create(*(pod(f"b-{n}", project="b", labels=GROUP) for n in (1, 2)))
    cluster.create(pod("b-3", project="b"))
    cluster.wait_bound("b-2")
    for ending, starting in (("b-1", "b-3"), ("b-2", "c-1"), ("b-3", "a-3")):
        time.sleep(TICK)
        cluster.api.delete(pod_path(cluster.namespace, ending))
        cluster.wait_bound(starting)
    wait_row(database_url, cluster.pod("a-3"), state="running")
    eventually(lambda: len(query(database_url, "SELECT FROM gpuledger.task_rows WHERE closed_at IS NOT NULL")), 4)

    # Versions are finer than the ledger's times. Only the pair is released at once, and bound in either order.
    rows = query(database_url, "SELECT pod_name, reason FROM gpuledger.task_rows ORDER BY bound_version")
    really = [row["pod_name"] for row in rows]
    really[2:4] = sorted(really[2:4])
    assert really == ["a-1", "a-2-borrows", "b-1", "b-2", "b-3", "c-1", "a-3"]
    assert [row["pod_name"] for row in rows if row["reason"] == "Reclaimed"] == ["a-2-borrows"]

    now = datetime.now(UTC)
    with closing(Database(database_url)) as database, reading(database) as connection:
        workload = read_history(connection, Period(now - timedelta(hours=1), now), None)
    printed = read_quotas(cluster.kubectl("get", "gpuquota", "-o", "yaml").stdout.encode(), "quotas.yaml")
    for policy in (Policy(printed), Policy((), workload.quota_changes)):
        run = replay(workload, policy)
        assert [task.request.name for task in run.releases] == really
        assert [each.task.request.name for each in run.attempts if each.evicted] == ["a-2-borrows"]
    one_limit = Policy([quota for quota in printed if not quota.pool])
    assert [task.request.name for task in replay(workload, one_limit).releases] != really

    total = gpuledger("simulate", "--database-url", database_url, "-o", "json").json[-1]
    assert (total["tasks"], total["evictions"], total["before_evictions"]) == (7, 1, 1)


def test_the_api_server_takes_a_suggestion_whatever_the_projects_are_called(plane, gpuledger, saved):
    projects = ["y", "1e3", "null", "main", "A b", "a-b", "视觉😀", 'x: "#', "p" * 253, "\x85\x7f.", "0o17"]
    unmatchable = ["{{ team }}", "p" * 254]
    rows = "".join('0,60,1,"{}",H100\n'.format(each.replace('"', '""')) for each in projects + unmatchable)
    trace = saved("t.csv", f"{HEADER.strip()},gpu_model\n{rows}")
    for flags in (("--gpus", 99, "--reclaim-after", "10m"), ("--max-wait", "0s", "--by", "gpu-model")):
        file = saved("q.yaml", gpuledger("suggest", "--trace", trace, *flags).out)
        stored = json.loads(plane.kubectl("apply", "--dry-run=server", "-o", "json", "-f", file).stdout)["items"]
        assert len({each["metadata"]["name"] for each in stored}) == len(projects) + 1
        assert {each["spec"]["match"]["project"] for each in stored[1:]} == {p.lstrip("\x85") for p in projects}


@pytest.mark.parametrize(
    "spec",
    [
        *(f"{{limit: 8, match: {{project: {name}}}}}" for name in ("y", "'y'", "no", "1e3", "2026-03-01", "7")),
        *(f"{{limit: {limit}}}" for limit in ("8.0", "1e2", "0x10", "010", "1_000", "1:30", "~", ".inf")),
        "{limit: 8, overrides: [{limit: 4, until: 2027-01-04T08:00:00Z}]}",
        "{limit: 8, overrides: [{limit: 4, until: 2027-01-04}]}",
        "{limit: 8, overrides: [{limit: 4, until: '2027-02-30T08:00:00Z'}]}",
        "{limit: 8, mode: , order: , perUserLimit: }",
        "{limit: 8, budget: {gpuHours: 5, per: }}",
        "{limit: 8, perUserLimt: 4}",
        "{limit: 8, match: {selector: {matchLabels: {a: 1}}}}",
        "{limit: 8, match: {selector: {matchLabels: {1: a, b: }}}}",
        "{limit: 8, match: {selector: {matchLabels: {aéb: c}}}}",
        "{limit: 8, timeouts: {run: \u0661h}}",
        "",
    ],
)
def test_yaml_is_read_as_kubectl_and_the_api_server_read_it(plane, saved, spec):
    file = saved("q.yaml", f"apiVersion: gpuledger.io/v1\nkind: GpuQuota\nmetadata:\n  name: q\nspec: {spec}\n")
    done = plane.kubectl("create", "--dry-run=server", "-o", "json", "-f", file, check=False)
    if done.returncode:
        with pytest.raises(UserError):
            read_quotas(file.read_bytes(), "q.yaml")
    else:
        stored = read_quota(json.loads(done.stdout))
        assert read_quotas(file.read_bytes(), "q.yaml") == [stored._replace(uid="", generation=0)]
