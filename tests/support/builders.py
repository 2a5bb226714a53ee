"""Kubernetes objects in one line each, for `cluster.create`.

pod("a", gpus=2, project="vision")
quota("vision", 8, match={"project": "vision"}, perUserLimit=4)
node("n1", "g5.12xlarge", gpus=100, spot=True)
"""

from gpuledger.model import names
from gpuledger.model.pods.pinning import MIRROR
from gpuledger.sandbox import nodes
from gpuledger.sandbox.kubelet import RUN_SECONDS
from gpuledger.sandbox.nodes import GPU_TAINT

__all__ = ["GPU_TAINT", "group", "naming", "node", "pod", "quota"]


def node(name, instance_type="p4d.24xlarge", *, gpus=None, labels=None, capacity=None, **options):
    """`gpus` and `capacity` override the instance type's. `labels` are added to the usual ones; None removes one."""
    body = nodes.node(name, instance_type, **options)
    labels = body["metadata"]["labels"] | (labels or {})
    body["metadata"]["labels"] = {key: value for key, value in labels.items() if value is not None}
    for resources in (body["status"]["capacity"], body["status"]["allocatable"]):
        if gpus:
            resources["nvidia.com/gpu"] = str(gpus)
        elif gpus == 0:
            resources.pop("nvidia.com/gpu", None)
        resources.update(capacity or {})
    return body


def pod(
    name,
    gpus=1,
    *,
    namespace=None,
    project=None,
    user=None,
    labels=None,
    annotations=None,
    run_seconds=None,
    resource="nvidia.com/gpu",
    container=None,
    **spec,
):
    """`container` adds fields to the only container; other keywords, such as `tolerations`, go into the spec.

    With `nodeName` it is a static pod's mirror, the only kind that is bound from the start. See `naming` for another.
    """
    mirror = {MIRROR: "static"} if spec.get("nodeName") else {}
    resources = {"limits": {resource: str(gpus)}} if gpus else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _given(
            {
                "name": name,
                "namespace": namespace,
                "labels": _given({names.PROJECT: project, names.USER: user, **(labels or {})}),
                "annotations": _given(
                    {RUN_SECONDS: None if run_seconds is None else str(run_seconds), **mirror, **(annotations or {})}
                ),
            }
        ),
        "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "task", "resources": resources, **(container or {})}],
            **spec,
        },
    }


def naming(node_name, body):
    """The pod as a user would write it to choose its node."""
    return body | {"spec": body["spec"] | {"nodeName": node_name}}


def group(name, size):
    """A member's labels."""
    return {names.GROUP: name, names.GROUP_SIZE: str(size)}


def quota(name, limit, **spec):
    """With no `match`, it covers every GPU pod."""
    return {
        "apiVersion": "gpuledger.io/v1",
        "kind": "GpuQuota",
        "metadata": {"name": name},
        "spec": {"limit": limit, **spec},
    }


def _given(fields):
    return {key: value for key, value in fields.items() if value is not None}
