"""Turns a pod that an engine made into a case for `make test`. Text that is not known to be harmless is replaced."""

import re
from pathlib import Path

import yaml

from gpuledger.model import names
from gpuledger.model.engines import KEPT_ANNOTATIONS
from gpuledger.model.pods.pod import PodReader

FILE = Path(__file__).parents[1] / "cases/real_pods.yaml"
SECRET = "NEVER-STORE"

_HEADER = f"""\
# Pods that real engines made, as `make engines ARGS=--record` wrote them. Do not edit them by hand.
# {SECRET} stands for each value that was cut out. `expect` is what the whole pod read as, with no site's labels.

"""
_NAMESPACE = "team-x"
_ANNOTATIONS = KEPT_ANNOTATIONS | {names.CREATED_BY, "workflows.argoproj.io/node-name"}
_ARGUMENT = re.compile(r"--split-index [0-9]+")


def keep(name, packages, held, variables):
    whole = PodReader().read(held)
    expect = whole.task._asdict() | {"project": whole.task.project or _NAMESPACE, "gpus": whole.gpus}
    case = {"name": f"real-{name}", "note": f"From {packages}.", "pod": _trimmed(held, variables), "expect": expect}
    known = yaml.safe_load(FILE.read_text()) if FILE.exists() else []
    by_name = {each["name"]: each for each in [*known, case]}
    texts = [
        yaml.safe_dump([by_name[key]], sort_keys=False, default_flow_style=None, width=116) for key in sorted(by_name)
    ]
    FILE.write_text(_HEADER + "\n".join(texts))


def _trimmed(body, variables):
    metadata, spec = body["metadata"], body["spec"]
    annotations = metadata.get("annotations", {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": metadata["name"],
            "namespace": _NAMESPACE,
            "labels": metadata.get("labels", {}),
            "annotations": {key: value if key in _ANNOTATIONS else SECRET for key, value in annotations.items()},
            "ownerReferences": metadata.get("ownerReferences", []),
        },
        "spec": {
            "restartPolicy": spec["restartPolicy"],
            "containers": [_container(each, variables) for each in spec["containers"]],
        },
    }


def _container(container, variables):
    words = " ".join([*container.get("command", ()), *container.get("args", ())])
    return {
        "name": container["name"],
        "image": "example.com/task:1",
        "args": [*_ARGUMENT.findall(words), SECRET],
        "env": [
            {"name": each["name"], "value": each["value"] if each["name"] in variables else SECRET}
            for each in container.get("env", ())
            if each.get("value")
        ],
        "resources": container["resources"],
    }
