"""gpuledger's admission objects and the pods behind them, for those who make, check and remove them."""

from gpuledger.kube.api import ADMISSION, WEBHOOKS, Api, pod_path
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.model.pods.status import has_ended
from gpuledger.model.values import Json

LATE_WEBHOOKS = f"{ADMISSION}/v1/mutatingwebhookconfigurations/zzzzzzzz-gpuledger"
"""Configurations are called in the order of their names."""
_PROTECTIONS = {
    "gpuledger-protection": "anyone may release their own pod",
    "gpuledger-priority": "anyone may go to the front of every line",
}


async def operator_pods(api: Api) -> list[Json]:
    """Those that have not ended."""
    selector = "app.kubernetes.io/name=gpuledger,app.kubernetes.io/component=operator"
    return [pod async for pod in api.items(pod_path(HOME_NAMESPACE), labelSelector=selector) if not has_ended(pod)]


async def hole_in_protection(api: Api) -> str | None:
    """Says what is missing of the shipped objects without which quotas do not hold."""
    if not await api.find(WEBHOOKS):
        return "The MutatingWebhookConfiguration gpuledger is gone, so no new pod is held."
    for name, effect in _PROTECTIONS.items():
        policy = await api.find(f"{ADMISSION}/v1/validatingadmissionpolicies/{name}")
        binding = await api.find(f"{ADMISSION}/v1/validatingadmissionpolicybindings/{name}")
        if not (policy and binding):
            return f"{name} is gone, so {effect}."
        if binding["spec"]["policyName"] != name or "Deny" not in binding["spec"]["validationActions"]:
            return f"The binding {name} denies nothing, so {effect}."
    return None
