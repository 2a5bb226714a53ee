"""Whether the quotas cover the cluster's GPUs, work as written, and have no rival."""

from collections import Counter
from decimal import Decimal

from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.live.queue import queue
from gpuledger.doctor.findings import Verdict
from gpuledger.formats.wording import counted, some_of
from gpuledger.kube.api import Api
from gpuledger.model import names
from gpuledger.model.gpus.resources import GpuResources

_NOT_AS_WRITTEN = {
    "PoolMissing",
    "MembersOverlap",
    "GuaranteesExceedPool",
    "CannotMeasure",
    "NoCapacity",
    "MatchesNothing",
}
_OF_A_DEVICE_CLASS = ".deviceclass.resource.k8s.io/devices"


async def resource_quotas(api: Api, resources: GpuResources) -> Verdict:
    def is_on_gpus(key: str) -> bool:
        is_a_class = key.endswith(_OF_A_DEVICE_CLASS) and key.startswith(("gpu.", "mig."))
        return is_a_class or bool(resources.among({key.removeprefix("requests."): Decimal(1)}))

    rivals = [
        f"{body['metadata']['namespace']}/{body['metadata']['name']}"
        async for body in api.items("/api/v1/resourcequotas")
        if any(map(is_on_gpus, body["spec"].get("hard") or ()))
    ]
    if rivals:
        message = f"{some_of(rivals)}: a ResourceQuota on GPUs counts held pods, and refuses those that should wait."
        advice = f"Take the GPUs out of it, unless its namespace is meant to have the label {names.EXEMPT}."
        return Verdict("warning", message, advice)
    return Verdict("ok", "No ResourceQuota limits GPUs.")


async def priorities(api: Api, cluster: LiveCluster) -> Verdict:
    """Where a pod is released before it has a node, the scheduler makes room for it, whatever is guaranteed."""
    standings = cluster.state.explain().standings()
    pools = [name for name, each in standings.items() if each.teams and each.guaranteed and not each.pool]
    stated = {name for name, each in standings.items() if each.nodes == "Fixed"}
    exposed = [name for name in pools if (standings[name].nodes or ("Fixed" if stated else None)) != "Fixed"]
    listed = api.items("/apis/scheduling.k8s.io/v1/priorityclasses")
    classes = [body async for body in listed] if exposed else []
    least = min((0, *(body["value"] for body in classes if body.get("globalDefault"))))
    killing = [
        name
        for body in classes
        if body["value"] > least and body.get("preemptionPolicy") != "Never"
        if not (name := body["metadata"]["name"]).startswith(("system-", "gpuledger-"))
    ]
    if killing:
        message = f"Pods of the PriorityClass {some_of(killing)} can have guaranteed pods killed in {some_of(exposed)}."
        return Verdict("warning", message, "Give the class `preemptionPolicy: Never`, or the pool `nodes: Fixed`.")
    return Verdict("ok", "No PriorityClass can cross a guarantee.")


def coverage(cluster: LiveCluster) -> Verdict:
    by_project: Counter[str] = Counter()
    for holding in queue(cluster, spots=[]).uncovered:
        by_project[holding.project] += holding.gpus
    if not cluster.state.quotas:
        return Verdict("warning", "There is no GpuQuota, so nothing is limited.", "`gpuledger suggest` writes some.")
    if by_project:
        whose = some_of([f"{project} ({gpus})" for project, gpus in by_project.most_common()])
        advice = "Give those projects a quota, or add one with no `match`, which covers every pod."
        return Verdict("warning", f"No quota covers {counted(by_project.total(), 'GPU')} in use: {whose}.", advice)
    return Verdict("ok", "A quota covers every GPU in use.")


def as_written(cluster: LiveCluster) -> Verdict:
    odd = [
        f"{name} ({kind})" for name, kinds in cluster.conditions.items() for kind in kinds if kind in _NOT_AS_WRITTEN
    ]
    if odd:
        return Verdict("warning", f"Not as written: {some_of(odd)}.", "`kubectl describe gpuquota NAME` says why.")
    return Verdict("ok", "The operator has no complaint about any quota.")
