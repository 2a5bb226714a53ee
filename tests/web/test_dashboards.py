"""What the panels make of given series, and how they write values. `test_busy.py` runs every query."""

import re

import pytest

from tests.answers.exporter import monitoring
from tests.web.dashboards import PANELS


@pytest.fixture(scope="module")
def running():
    with monitoring() as started:
        yield started


def shown(running, title, chosen=".*"):
    expression = re.sub(r"\$(project|username|quota)", chosen, PANELS[title][1]["targets"][0]["expr"])
    return running.client.query(expression, running.scraped())


def test_a_name_in_a_table_is_never_formatted_as_a_number():
    """Grafana gives a default unit to text that looks like a number too, unless that unit is `string`."""
    units = [panel["fieldConfig"]["defaults"]["unit"] for _, panel in PANELS.values() if panel["type"] == "table"]
    assert set(units) == {"string"}


def test_an_amount_that_is_not_zero_never_reads_zero():
    for title in ("In the period", "By user", "By project", "By instance type"):
        config = PANELS[f"cost: {title}"][1]["fieldConfig"]
        overridden = {each["id"]: each["value"] for rule in config["overrides"] for each in rule["properties"]}
        numbers = config["defaults"] | overridden
        assert numbers["mappings"][0]["options"]["to"] >= 0.5 * 10 ** -numbers["decimals"]


@pytest.mark.servers
def test_a_pod_in_a_pool_is_shown_once(running):
    queued = {"main": 9, "research": 7, "vision": 4, "speech": 3, "apart": 1}
    for replica in "12":
        for quota, pods in queued.items():
            running.export("gpuledger_quota_queued_pods", pods, quota=quota, replica=replica)
        for quota, pool in {"research": "main", "vision": "research", "speech": "research"}.items():
            running.export("gpuledger_quota_pool_info", 1, quota=quota, pool=pool, replica=replica)

    def waiting(chosen):
        return {labels["quota"]: value for labels, value in shown(running, "quotas: Pods waiting", chosen)}

    assert waiting(".*") == {"vision": 4, "speech": 3, "main, others": 2, "apart": 1}
    assert waiting("main") == {"main": 9}


@pytest.mark.servers
def test_conditions_are_shown_but_for_the_everyday_one(running):
    for condition in ("GuaranteeUnmet", "MatchesNothing", "Reserving"):
        running.export("gpuledger_quota_condition", 1, quota="vision", condition=condition)
    found = {labels["condition"] for labels, _ in shown(running, "quotas: What needs a look")}
    assert found == {"GuaranteeUnmet", "MatchesNothing"}


@pytest.mark.servers
def test_gpu_use_is_read_in_every_spelling_and_from_two_replicas(running):
    def export(user, metric, value, **labels):
        running.export(metric, value, **{"namespace": "a", "pod": user, "UUID": user} | labels)

    export("plain", "DCGM_FI_DEV_GPU_UTIL", 10)
    export("plain", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", 0.9)
    export("renamed", "DCGM_FI_DEV_GPU_UTIL_RATIO", 0.2, job="renamed")
    export("legacy", "DCGM_FI_DEV_GPU_UTIL", 30, pod="x", namespace="x", pod_name="legacy", pod_namespace="a")
    export("mig", "DCGM_FI_DEV_GPU_UTIL", 0, GPU_I_ID="1")
    export("mig", "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", 0.4, GPU_I_ID="1")
    export("shared", "DCGM_FI_DEV_GPU_UTIL", 0, vgpu="1")
    expected = {"plain": 10, "renamed": 20, "legacy": 30, "mig": 40}
    for user in (*expected, "no-sample", "shared"):
        for replica in "12":
            running.export("gpuledger_task_info", 1, namespace="a", pod=user, username=user, replica=replica)
    # As a collector stores it that does not honour a target's labels.
    export("unhonoured", "DCGM_FI_DEV_GPU_UTIL", expected.setdefault("unhonoured", 50))
    moved = {"exported_namespace": "a", "exported_pod": "unhonoured", "username": "unhonoured"}
    running.export("gpuledger_task_info", 1, namespace="gpuledger-system", pod="gpuledger-0", **moved)
    samples = shown(running, "gpu-use: GPU use now")
    assert {labels["username"]: value for labels, value in samples} == pytest.approx(expected)
