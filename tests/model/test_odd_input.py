"""Whatever text users put on a pod or a node, reading it raises nothing and gives a row that can be stored."""

import copy
import json
from pathlib import Path

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpuledger.ledger.encoding import encode
from gpuledger.ledger.rows import placement_of
from gpuledger.ledger.tables import node_states, task_rows
from gpuledger.model.gpus.resources import GpuResources, pod_request
from gpuledger.model.nodes.node import read_node
from gpuledger.model.pods.pod import PodReader


def samples(kind):
    files = sorted((Path(__file__).parents[1] / "cases").glob(f"*{kind}s.yaml"))
    return [case[kind] for file in files for case in yaml.load(file.read_text(), yaml.CSafeLoader)]


PODS, NODES = samples("pod"), samples("node")
OURS = [f"gpuledger.io/{key}" for key in ("charge", "released-at", "group", "group-size", "project", "user")]
OURS += [f"gpuledger.io/{key}" for key in ("run", "workflow", "created-by")]
SLICING = [f"nvidia.com/gpu.{key}" for key in ("replicas", "count", "product")]
RESOURCES = ["cpu", "memory", "nvidia.com/gpu", "nvidia.com/gpucores", "nvidia.com/mig-1g.5gb", "nvidia.com/mig-x"]

awkward = ["", "0", "-1", "9" * 5000, "\u0663", "\0", "(", "(1:", ".", "executor", "RTX", "mig-0g.", "[]", "1:", "null"]
texts = st.lists(st.sampled_from(awkward) | st.text(max_size=8), max_size=3).map("".join)
quantities = st.dictionaries(st.sampled_from(RESOURCES), st.sampled_from(["0", "1", "1n", "1500m", "8Ei", "1e999"]))


def spoil(draw, values, more_keys):
    keys = st.sampled_from([*values, *more_keys])
    return values | draw(st.dictionaries(keys, texts, max_size=4))


@st.composite
def odd_pods(draw):
    body = copy.deepcopy(draw(st.sampled_from(PODS)))
    for part in ("labels", "annotations"):
        body["metadata"][part] = spoil(draw, body["metadata"].get(part, {}), OURS)
    container = body["spec"]["containers"][-1]
    variables = {each["name"]: each.get("value") for each in container.get("env", ())}
    variables = spoil(draw, variables, ["MF_WORLD_SIZE", "PET_NNODES"])
    container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    container["args"] = [
        draw(st.sampled_from(["--split-index", "--pipeline_name"])),
        *draw(st.lists(texts, max_size=1)),
    ]
    container["resources"] = {"limits": draw(quantities)}
    return body


@settings(max_examples=200)
@given(odd_pods())
def test_odd_pods(body):
    if pod := PodReader().read(body):
        [row] = json.loads(encode(task_rows, [placement_of(pod, "project", 0)._asdict()])["rows"])
        assert row["gpus"] >= 0
        assert "" not in pod.task


@st.composite
def odd_nodes(draw):
    body = copy.deepcopy(draw(st.sampled_from(NODES)))
    body["metadata"]["labels"] = spoil(draw, body["metadata"].get("labels", {}), SLICING)
    body["spec"] = {"providerID": draw(st.sampled_from(["", "aws://", "gce://", "azure:///"])) + draw(texts)}
    body["status"] = {"capacity": draw(quantities)}
    return body


@given(odd_nodes())
@example({"metadata": {"name": "n"}, "status": {"capacity": {"nvidia.com/mig-1g.5gb": "1e999"}}})
def test_odd_nodes(body):
    machine = read_node(body, GpuResources()).machine
    [row] = json.loads(encode(node_states, [machine._asdict()])["rows"])
    assert row.get("node_gpu_cards", 0) >= 0
    assert "" not in machine


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), max_size=5), st.lists(st.integers(0, 8), max_size=3))
def test_a_pods_request_is_the_most_that_is_in_use_at_once(inits, apps):
    def container(gpus, sidecar=False):
        return {"resources": {"limits": {"nvidia.com/gpu": str(gpus)}}, "restartPolicy": "Always" if sidecar else None}

    kept, in_use = 0, []
    for gpus, sidecar in inits:
        in_use.append(kept + gpus)
        kept += gpus * sidecar
    spec = {"initContainers": [container(*each) for each in inits], "containers": list(map(container, apps))}
    assert pod_request(spec).get("nvidia.com/gpu", 0) == max([*in_use, kept + sum(apps)])
