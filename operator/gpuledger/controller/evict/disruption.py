"""Disruption budgets, for several pods at once. Each of two passes its dry run where only one of them may go."""

from collections import defaultdict
from collections.abc import Iterable

from gpuledger.kube.api import Api, pod_path
from gpuledger.model.pods.status import conditions_of
from gpuledger.model.requests import Request
from gpuledger.model.requirements import read_requirements
from gpuledger.model.values import Json


async def beyond_budgets(api: Api, requests: Iterable[Request]) -> list[tuple[Request, str]]:
    """Those that would be refused once the earlier ones were evicted, each with the name of its budget."""
    running = defaultdict(list)
    for request in requests:
        if request.started_at and request.deletion_deadline is None:  # No budget protects any other.
            running[request.namespace].append(request)
    return [
        (request, budget["metadata"]["name"])
        for namespace, together in running.items()
        if len(together) > 1
        async for budget in api.items(f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets")
        for request in await _beyond(api, budget, together)
    ]


async def _beyond(api: Api, budget: Json, requests: list[Request]) -> list[Request]:
    if (selector := budget["spec"].get("selector")) is None:
        return []
    rules = read_requirements(selector.get("matchLabels"), selector.get("matchExpressions"))
    covered = [request for request in requests if all(rule.holds(request.labels) for rule in rules)]
    allowed = budget["status"]["disruptionsAllowed"]
    if len(covered) <= max(allowed, 1):
        return []
    # A pod that is not ready takes nothing from a budget, so its own dry run has told all.
    return [request for request in covered if await _is_ready(api, request)][allowed:]


async def _is_ready(api: Api, request: Request) -> bool:
    body = await api.find(pod_path(request.namespace, request.name))
    return bool(body and conditions_of(body).get("Ready", {}).get("status") == "True")
