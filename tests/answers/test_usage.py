"""Use against request, from a real Prometheus."""

import asyncio
import json
import socket
import time
import uuid

import pytest
from pytest import approx

from gpuledger.answers.history.tasks import running
from gpuledger.controller.record.usage import UsageCollector
from gpuledger.errors import UserError
from gpuledger.ledger.retention import delete_some_before
from gpuledger.ledger.rows import Source
from gpuledger.ledger.writer import Writer
from gpuledger.prometheus.client import Prometheus, PrometheusError
from gpuledger.prometheus.ownership import Subject
from gpuledger.prometheus.usage import Usage, live_usage, measure
from gpuledger.sandbox import lifecycle
from tests.answers.exporter import monitoring
from tests.answers.history import GIB, MAIN, MONDAY, WHOLE_G5
from tests.install.installing import blocks_under
from tests.support.builders import node, pod, quota
from tests.support.waiting import eventually

BUSY = "DCGM_FI_DEV_GPU_UTIL"


@pytest.fixture(scope="module")
def metrics():
    with monitoring() as started:
        yield started


@pytest.fixture
def nowhere():
    """The URL of a port that is ours and refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://user:hunter2@127.0.0.1:{closed.getsockname()[1]}"


def named(namespace, name, **facts):
    return Subject("uid", (namespace, name), **facts)


def as_hours(moment):
    return (moment - MONDAY.timestamp()) / 3600


def test_every_spelling_of_the_exporters_labels_and_metrics(metrics):
    def gpu(name, metric, value, job="honoured", **more):
        metrics.export(metric, value, job, **{"namespace": "spell", "pod": name, "UUID": "GPU-0", **more})

    before = time.time() - 1
    gpu("honoured", BUSY, 30)
    gpu("blank", BUSY, 0x7FFFFFF0)
    gpu("blank", "DCGM_FI_DEV_FB_USED", 0x7FFFFFFFFFFFFFF0)
    gpu("honoured", "DCGM_FI_DEV_FB_USED", 2048)
    gpu("renamed", BUSY, 31, "renamed")
    gpu("new.names", f"{BUSY}_RATIO", 0.25, "renamed")
    gpu("new.names", "DCGM_FI_DEV_FB_USED_BYTES", GIB, "renamed")
    gpu("newxnames", BUSY, 100)
    metrics.export(BUSY, 32, pod_namespace="spell", pod_name="legacy", UUID="GPU-0")
    gpu("mig", BUSY, 0, GPU_I_ID="1")
    gpu("mig", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", 0.5, GPU_I_ID="1")
    gpu("mig-unprofiled", BUSY, 0, GPU_I_ID="2")
    gpu("idle", BUSY, 0)
    gpu("two-cards", BUSY, 90, "honoured")
    gpu("two-cards", BUSY, 90, "renamed")
    gpu("two-cards", BUSY, 10, UUID="GPU-1")
    gpu("silent", BUSY, 77, namespace="another")
    since = time.time()
    until = metrics.scraped()
    expected = {
        "honoured": Usage(30, 2 * GIB),
        "renamed": Usage(31),
        "new.names": Usage(25, GIB),
        "legacy": Usage(32),
        "mig": Usage(50),
        "mig-unprofiled": Usage(),
        "idle": Usage(0),
        "two-cards": Usage(50),
        "silent": Usage(),
        "blank": Usage(),
        '"} or vector(1) #\\': Usage(),
    }
    assert {name: measure(metrics.client, named("spell", name, gpus=2), since, until) for name in expected} == expected
    assert measure(metrics.client, named("spell", "honoured"), before - 60, before) == Usage()


def test_a_card_whose_exporter_restarted_is_averaged_over_all_its_samples(metrics):
    card = {"namespace": "restart", "pod": "a", "UUID": "GPU-0"}
    since = time.time() - 1
    metrics.export(BUSY, 90, Hostname="before", **card)
    metrics.scraped(1)
    metrics.series["honoured"].pop()
    metrics.export(BUSY, 10, Hostname="after", **card)
    until = metrics.scraped(5)
    window = f'{BUSY}{{namespace="restart"}}[{int(until - since)}s]'
    [mean] = metrics.client.query(f"sum(sum_over_time({window})) / sum(count_over_time({window}))", until)
    assert 10 < mean.value < 90
    assert measure(metrics.client, named("restart", "a"), since, until) == Usage(approx(mean.value))


def test_containers_are_added_up_once_each_over_the_time_that_samples_cover(metrics):
    born, seconds = time.time(), "container_cpu_usage_seconds_total"
    for container, cores, rss in (("main", 2, 3 * GIB), ("sidecar", 1, GIB), ("", 3, 4 * GIB), ("POD", 1, GIB)):
        labels = {"namespace": "sums", "pod": "a", "container": container, "id": f"/{container}"}
        for copy in ("kubelet", "cadvisor"):
            metrics.export(seconds, lambda now, cores=cores: cores * (now - born), service=copy, **labels)
            metrics.export("container_memory_rss", rss, service=copy, **labels)
    metrics.export(seconds, lambda now: -now % 1000, namespace="sums", pod="resets", container="main")
    until = metrics.scraped(6)
    # A sample's time is that of the request, and its value that of the answer.
    expected = Usage(None, None, approx(3, rel=0.4), 4 * GIB)
    assert measure(metrics.client, named("sums", "a"), born - 30, until + 20) == expected
    assert measure(metrics.client, named("sums", "resets"), born, until) == Usage()


def test_a_pod_has_only_the_use_that_is_known_to_be_its_own(metrics):
    ours, theirs = (str(uuid.uuid4()) for _ in range(2))

    def gpu(name, value, card, **labels):
        metrics.export(BUSY, value, **{"namespace": "own", "pod": name, "UUID": f"{name}-{card}", **labels})

    def container(name, rss, uid, **labels):
        cgroup = f"/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/cri-containerd-1.scope"
        metrics.export("container_memory_rss", rss, namespace="own", pod=name, container="main", id=cgroup, **labels)

    for value, host, uid, cluster in ((10, "n1", ours, "east"), (90, "w1", theirs, "west")):
        gpu("by-node", value, host, hostname=host)
        gpu("by-node-before-4.9", value, host, Hostname=host)
        gpu("by-uid", value, host, pod_uid=uid)
        gpu("by-cgroup", value, host, cluster=cluster, hostname=f"dcgm-exporter-{value}")
        container("by-cgroup", value, uid, cluster=cluster)
        gpu("same-node-name", value, host, hostname="n1", cluster=cluster)
        gpu("untold", value, host)
    gpu("only-on-their-node", 90, 0, hostname="w1")
    gpu("only-in-their-cluster", 90, 0)
    container("only-in-their-cluster", 90, theirs)
    gpu("replica", 0, 0, vgpu="1")
    gpu("by-process", 0, 0, pod_uid=ours)
    metrics.export(BUSY, 90, UUID="by-process-0")
    gpu("shared-claim", 90, 0, dra_claim_name="claim")
    gpu("fellow", 90, 0, UUID="shared-claim-0", dra_claim_name="claim")
    since, until = time.time(), metrics.scraped()

    def use(name, *namesakes, **facts):
        subject = Subject(ours, ("own", name), "n2" if "cgroup" in name else "n1", **facts)
        return measure(metrics.client, subject, since, until, [subject._replace(**other) for other in namesakes])

    assert [use(name) for name in ("by-node", "by-node-before-4.9", "by-uid")] == [Usage(10)] * 3
    assert use("by-cgroup") == Usage(10, peak_rss_bytes=10)
    unknown = "same-node-name untold only-on-their-node only-in-their-cluster replica by-process shared-claim"
    assert [name for name in unknown.split() if use(name) != Usage()] == []
    assert use("by-node", shares_cards=True) == use("by-node", {"uid": theirs}) == Usage()
    assert use("by-node", {"uid": theirs, "node": "w1"}) == Usage(10)


def test_namesakes_in_one_ledger_and_pods_on_time_sliced_cards_get_no_figure_of_anothers(history, metrics):
    now, west = as_hours(time.time()), Source("west")
    history.node("east-1", now - 9)
    history.node("west-1", now - 9, source=west)
    history.node("sliced", now - 9, shares_cards=True)
    history.task("east", "east-1", now - 5, pod_name="same")
    history.task("west", "west-1", now - 5, source=west, pod_name="same")
    history.task("last", "sliced", now - 5)
    metrics.export(BUSY, 10, namespace="team-a", pod="same", UUID="east", hostname="east-1")
    metrics.export(BUSY, 90, namespace="team-a", pod="pod-last", UUID="sliced", hostname="sliced")
    until = metrics.scraped()
    assert live_usage(metrics.client, history.ask(running), until) == {"east": Usage(10)}
    history.task("last", "sliced", now - 5, as_hours(until))
    UsageCollector(Writer(history.database, MAIN, 1, print), metrics.client, print).collect(until - 1, until + 10)
    assert history.sql("SELECT id, gpu_utilisation_percent FROM gpuledger.usage") == [("last", None)]


def test_the_operator_keeps_usage_and_a_silent_prometheus_delays_nothing(cluster, history, database_url, metrics):
    cluster.create(node("n1"), quota("all", 1))
    operator = cluster.start_operator(database_url=database_url, env={"GPULEDGER_PROMETHEUS_URL": metrics.url})
    cluster.create(pod("a", user="user-a"), pod("b"))
    started = lifecycle.start(cluster.api, cluster.wait_bound("a"))
    metrics.export(BUSY, 12, "renamed", namespace=cluster.namespace, pod="a", UUID="GPU-0")
    [(labels, _)] = eventually(lambda: operator.metrics().get("gpuledger_task_info"))
    metrics.export("gpuledger_task_info", 1, **labels)
    metrics.export("gpuledger_task_info", 1, **labels | {"pod": "honoured", "username": "user-b"})
    metrics.export(BUSY, 34, namespace=cluster.namespace, pod="honoured", UUID="GPU-1")
    [join] = blocks_under("tasks/gpu-use.md", "Live use by user, project or run", "promql")
    by_user = {"user-a": 12, "user-b": 34}
    eventually(lambda: {of["username"]: use for of, use in metrics.client.query(join, time.time())}, by_user)
    metrics.scraped(4)
    metrics.process.freeze()
    try:
        lifecycle.finish(cluster.api, started)
        cluster.run_to_end("b")
        eventually(lambda: history.sql("SELECT count(finished_at) FROM gpuledger.placements"), [(2,)])
    finally:
        metrics.process.thaw()
    kept = "SELECT pod_name, gpu_utilisation_percent FROM gpuledger.usage JOIN gpuledger.placements USING (id)"
    eventually(lambda: dict(history.sql(kept)), {"a": 12, "b": None})
    assert operator.terminate() == 0


def test_the_collector_makes_up_for_an_outage_and_looks_again_for_late_samples(history, metrics, nowhere, monkeypatch):
    monkeypatch.setattr("gpuledger.controller.record.usage.BATCH_ROWS", 2)
    since = time.time()
    metrics.export(BUSY, 55, namespace="team-a", pod="pod-0", UUID="GPU-0")
    until = metrics.scraped()
    for index in range(5):
        history.task(str(index), "n", as_hours(since), as_hours(until))
    history.task("never-ran", None, as_hours(since), as_hours(until))

    def collect(url, after):
        UsageCollector(Writer(history.database, MAIN, 1, print), Prometheus(url), print).collect(since, until + after)
        return dict(history.sql("SELECT id, gpu_utilisation_percent FROM gpuledger.usage"))

    with pytest.raises(PrometheusError):
        collect(nowhere, 10)
    complete = {"0": 55, "1": None, "2": None, "3": None, "4": None}
    assert collect(metrics.url, 10) == collect(nowhere, 20) == complete
    history.sql("UPDATE gpuledger.usage_rows SET gpu_utilisation_percent = NULL")
    assert collect(metrics.url, 400) == collect(nowhere, 9000) == complete
    with history.database.transaction() as connection:
        delete_some_before(connection, MAIN, until + 1)
    assert history.sql("SELECT * FROM gpuledger.usage") == []


def test_a_task_whose_query_fails_holds_up_no_other(history, metrics):
    now = time.time()
    history.task("endless", "n", 0, as_hours(now - 60))
    history.task("short", "n", as_hours(now - 99), as_hours(now - 70))
    history.sql("UPDATE gpuledger.task_rows SET started_at = '1000-01-01' WHERE id = 'endless'")  # Past any range.
    problems = []
    UsageCollector(Writer(history.database, MAIN, 1, print), metrics.client, problems.append).collect(now - 99, now)
    assert (history.sql("SELECT id FROM gpuledger.usage"), len(problems)) == ([("short",)], 1)


def test_the_collector_goes_by_the_ledgers_clock(history, nowhere, monkeypatch):
    writer, an_hour_ago = Writer(history.database, MAIN, 1, print), time.time() - 3600
    writer.migrated.set()
    writer.clock.api = lambda: an_hour_ago
    writer.clock.note_postgres(an_hour_ago, time.monotonic())
    collector, times = UsageCollector(writer, Prometheus(nowhere), print), []
    monkeypatch.setattr(collector, "collect", lambda _since, now: times.append(now) or 0)

    async def until_it_collects():
        running = asyncio.create_task(collector.run(lambda: True))
        while not times:
            await asyncio.sleep(0.05)
        running.cancel()

    asyncio.run(asyncio.wait_for(until_it_collects(), 30))
    assert times[0] == pytest.approx(an_hour_ago, abs=60)


def test_waste_ranks_running_and_finished_tasks_by_idle_cost(history, gpuledger, metrics, nowhere):
    now = as_hours(time.time())
    history.split("weights")
    history.price(1)
    finished = {
        "gpu-idle": (10, 8, 32 * GIB),
        "cpu-idle": (90, 0.8, 32 * GIB),
        "busy": (45, 4, 16 * GIB),
        "unmeasured": (None, None, None),
        "unpriced": (0, 0, 0),
    }
    for name, (gpu, cpu, rss) in finished.items():
        history.node(name, now - 9, instance_type="g9.xlarge" if name == "unpriced" else "g5.2xlarge")
        history.task(name, name, now - 3, now - 2, **WHOLE_G5)
        row = {"gpu": gpu, "cpu": cpu, "rss": rss, "id": name}
        history.sql("INSERT INTO gpuledger.usage_rows VALUES (now(), :gpu, NULL, :cpu, :rss, :id)", **row)
    history.node("n", now - 9)
    history.task("live", "n", now - 5, **WHOLE_G5)
    metrics.export(BUSY, 20, namespace="team-a", pod="pod-live", UUID="GPU-0")
    metrics.scraped()

    found = gpuledger("waste", "--prometheus-url", metrics.url, "-o", "json").json
    assert [(task["id"], task["underused"], task["idle_cost"]) for task in found] == [
        ("live", "gpu", approx(5 * 0.71 * 0.8, rel=0.02)),
        ("gpu-idle", "gpu", approx(0.71 * 0.9, rel=0.01)),
        ("cpu-idle", "cpu", approx(0.189 * 0.9, rel=0.01)),
        ("unpriced", "gpu, cpu, memory", None),
    ]
    assert live_usage(metrics.client, history.ask(running), time.time()) == {"live": Usage(20)}
    down = gpuledger("waste", "--gpu-below", 50, "--cpu-below", 0, "--prometheus-url", nowhere, "-o", "json")
    assert [task["id"] for task in down.json] == ["gpu-idle", "busy", "unpriced"]
    assert "Running tasks are left out" in down.err
    assert "hunter2" not in down.err


def test_a_matcher_keeps_clusters_apart(history, gpuledger, metrics, monkeypatch):
    now = as_hours(time.time())
    history.node("n", now - 9)
    history.task("twin", "n", now - 5, **WHOLE_G5)
    odd = 'us,  "east"} or vector(1) #\\'
    for cluster, busy in ((odd, 10), ("west", 30)):
        twin = {"namespace": "team-a", "pod": "pod-twin", "cluster": cluster}
        metrics.export(BUSY, busy, UUID=f"GPU-{busy}", **twin)
        metrics.export("container_memory_rss", busy * GIB, container="main", **twin)
    metrics.scraped()

    def busy(*flags):
        found = gpuledger("waste", "--prometheus-url", metrics.url, *flags, "-o", "json").json
        return [task["gpu_utilisation_percent"] for task in found]

    assert busy() == []
    assert busy("--prometheus-matcher", "cluster=west") == [30]
    assert busy("--prometheus-matcher", 'cluster=~".+"', "--prometheus-matcher", 'cluster!~"w.*"') == [10]
    monkeypatch.setenv("GPULEDGER_PROMETHEUS_MATCHER", f'job != "renamed", cluster={json.dumps(odd)}')
    assert busy() == [10]
    east = Prometheus(metrics.url, matchers=["cluster!=west"])
    assert live_usage(east, history.ask(running), time.time()) == {"twin": Usage(10, peak_rss_bytes=10 * GIB)}


@pytest.mark.parametrize("command", ["waste", "ui"])
def test_a_bad_matcher_stops_a_command_at_its_start(gpuledger, command):
    printed = gpuledger(command, "--prometheus-matcher", 'cluster="east')
    [line] = printed.err.splitlines()
    assert printed.code != 0
    assert "--prometheus-matcher is 'cluster=\"east'. Write it as" in line


@pytest.mark.parametrize("url", ["prometheus:9090", "file:///x", "http://", "http://a:b/c@host", "http://a:1/c@host"])
def test_a_url_that_is_not_one_is_refused(url):
    with pytest.raises(UserError, match="not a URL"):
        Prometheus(url)
