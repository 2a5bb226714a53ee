"""Every case in tests/cases, read with no cluster."""

from pathlib import Path

import pytest
import yaml

from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.namespaces import Namespace
from gpuledger.model.nodes.node import read_node
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.requests import request_of


def cases(kind):
    files = sorted((Path(__file__).parents[1] / "cases").glob(f"*{kind}.yaml"))
    return [pytest.param(case, id=case["name"]) for file in files for case in yaml.safe_load(file.read_text())]


@pytest.mark.parametrize("case", cases("pods"))
def test_pod(case):
    pod = PodReader().read(case["pod"])
    assert pod.task._asdict() | {"project": request_of(pod).project_in(Namespace()), "gpus": pod.gpus} == case["expect"]
    assert "NEVER-STORE" not in repr(pod)


@pytest.mark.parametrize("case", cases("nodes"))
def test_node(case):
    machine = read_node(case["node"], GpuResources()).machine
    assert {name: getattr(machine, name) for name in case["expect"]} == case["expect"]
