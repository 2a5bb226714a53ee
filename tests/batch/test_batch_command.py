"""The command, as users run it."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest
from botocore.stub import Stubber
from prometheus_client.parser import text_string_to_metric_families

from gpuledger.batch.aws import Aws, SettingsError
from gpuledger.model.names import TASK_INFO_LABELS
from tests.batch.account import SECRET, attempt, job, metaflow, request, running
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


def command(url, *flags):
    return [sys.executable, "-m", "gpuledger", "collect-batch", "--database-url", url, *flags]


def test_it_polls_until_stopped_and_exports_running_gpu_jobs(batch, machines, ledger):
    instance, arn = machines.launch()
    batch.put(running("j", arn, parameters=metaflow()))
    batch.put(job("cpu", "RUNNING", container={"containerInstanceArn": arn, "resourceRequirements": request(0)}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def samples(name):
        with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return [sample for family in families for sample in family.samples if sample.name == name]

    flags = ("--metrics-port", str(port), "--interval", "0.1s")
    with subprocess.Popen(command(ledger.url, *flags), stderr=subprocess.PIPE, text=True) as process:
        try:
            [info] = eventually(lambda: samples("gpuledger_task_info"), ignoring=(OSError,))
            batch.faults = {"describejobqueues": [(403, "AccessDeniedException")]}
            eventually(lambda: samples("gpuledger_errors_total")[0].value, 1)
            batch.put(job("j", "SUCCEEDED", attempt(arn, 60, 70), parameters=metaflow()))
            eventually(lambda: samples("gpuledger_task_info"), [])
        finally:
            process.terminate()
        log = process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert set(info.labels) == {*TASK_INFO_LABELS, "instance_id"}
    assert (info.labels["instance_id"], info.labels["username"], info.value) == (instance, "user-a", 1)
    assert ledger.states()["j/0"] == "succeeded"
    assert SECRET not in log


def test_missing_credentials_are_one_line(batch, database_url, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    done = subprocess.run(command(database_url), capture_output=True, text=True, timeout=120)
    [line] = done.stderr.splitlines()
    assert (done.returncode, "credentials" in line) == (1, True)


def test_a_missing_permission_is_one_line_that_names_it(batch, database_url):
    batch.queues["cpu"] = "ECS"
    batch.faults = {"listjobs": [(403, "AccessDeniedException")] * 2}
    done = subprocess.run(command(database_url, "--once"), capture_output=True, text=True, timeout=120)
    [line] = done.stderr.splitlines()
    assert (done.returncode, line.count("batch:ListJobs")) == (1, 1)


def test_a_denied_lookup_writes_no_row_without_its_machine(batch, machines, ledger):
    instance, arn = machines.launch()
    batch.put(job("j", "SUCCEEDED", attempt(arn, 1, 2)))
    with Stubber(ledger.aws.clients["ecs"]) as ecs:
        ecs.add_client_error("describe_container_instances", "AccessDeniedException")
        [error] = ledger.poll().errors
    assert "ecs:DescribeContainerInstances" in str(error)
    assert not ledger.rows()
    ledger.poll()
    assert ledger.rows()["j/0"].instance_id == instance


def test_the_region_comes_from_either_variable(batch, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(SettingsError, match="AWS_REGION"):
        Aws()
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    assert Aws().region == "eu-west-1"


def test_the_documented_policy_has_the_calls_that_are_made_and_no_others():
    [policy] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/integrations/aws-batch.md").read_text(), re.DOTALL)
    calls = re.findall(r'_paged\(\s*"(\w+:\w+)"', (ROOT / "operator/gpuledger/batch/aws.py").read_text())
    assert set(json.loads(policy)["Statement"][0]["Action"]) == set(calls)
