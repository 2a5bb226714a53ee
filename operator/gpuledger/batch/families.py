"""Array and multi-node jobs. The parent has no machine: its children are the ones that run."""

import re

from gpuledger.model.values import Json, whole


def root_id(job_id: str) -> str:
    return re.split("[:#]", job_id)[0]


def is_finished(job: Json) -> bool:
    return job.get("status") in ("SUCCEEDED", "FAILED")


def array_size(job: Json) -> int:
    return (job.get("arrayProperties") or {}).get("size") or 0


def is_parent(job: Json) -> bool:
    return root_id(job["jobId"]) == job["jobId"] and bool(array_size(job) or _node_count(job))


def child_ids(parent: Json) -> list[str]:
    """Worked out, not listed: a listing takes one status at a time, and misses a child that moves on meanwhile."""
    separator, count = (":", array_size(parent)) if array_size(parent) else ("#", _node_count(parent))
    return [f"{parent['jobId']}{separator}{index}" for index in range(count)]


def has_spawned(parent: Json) -> bool:
    counts = (parent.get("arrayProperties") or {}).get("statusSummary") or {}
    return bool(any(counts.values()) or parent.get("startedAt") or parent.get("status") == "SUCCEEDED")


def inheriting(child: Json, parent: Json) -> Json:
    """The child, with what only its parent was told."""
    template, own = _template(child["jobId"], parent), child.get("container") or {}
    return {
        **{key: parent[key] for key in ("jobName", "isCancelled", "isTerminated") if key in parent},
        **{key: template[key] for key in ("ecsProperties",) if key in template},
        **child,
        **{key: (parent.get(key) or {}) | (child.get(key) or {}) for key in ("parameters", "tags")},
        "container": _request_of(template) | {key: value for key, value in own.items() if value != []},
    }


def unborn(child_id: str, parent: Json) -> Json:
    """A child that Batch has not made yet, or never will, so that it shows as waiting or as never started."""
    outcome = ("status", "statusReason", "stoppedAt") if is_finished(parent) else ()
    return {"jobId": child_id, "status": "PENDING"} | {key: parent.get(key) for key in ("createdAt", *outcome)}


def _node_count(job: Json) -> int:
    return (job.get("nodeProperties") or {}).get("numNodes") or 0


def _template(child_id: str, parent: Json) -> Json:
    if (node := whole(child_id.partition("#")[2])) is None:
        return parent
    found: Json = {}
    for each in parent["nodeProperties"].get("nodeRangeProperties") or ():
        first, colon, last = (each.get("targetNodes") or ":").partition(":")
        if int(first or 0) <= node <= int(last or (node if colon else first)):
            found = each  # Ranges may nest, and the later one overrides.
    return found


def _request_of(template: Json) -> Json:
    container = template.get("container") or {}
    return {key: container[key] for key in ("resourceRequirements", "vcpus", "memory") if key in container}
