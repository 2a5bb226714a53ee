"""Checks at the start that the install is complete, so that what is missing is said once and plainly."""

from gpuledger.controller.admission.webhook import SECRET
from gpuledger.errors import UserError
from gpuledger.kube.access import missing_rights
from gpuledger.kube.api import QUOTAS, WEBHOOKS, Api
from gpuledger.model.names import HOME_NAMESPACE

_INSTALL = "Install the chart, or run `kubectl apply -k manifests/`"

# Verbs, group, resource, and the namespace and name where the right is limited to them.
_RIGHTS = (
    ("get list watch patch", "", "pods", "", ""),
    ("patch", "", "pods/status", "", ""),
    ("list watch", "", "nodes", "", ""),
    ("get list watch", "", "namespaces", "", ""),
    ("create", "", "events", "", ""),
    ("list watch release", "gpuledger.io", "gpuquotas", "", ""),
    ("patch", "gpuledger.io", "gpuquotas/status", "", ""),
    ("get patch", "admissionregistration.k8s.io", "mutatingwebhookconfigurations", "", "gpuledger"),
    ("get update", "coordination.k8s.io", "leases", HOME_NAMESPACE, "gpuledger"),
    ("get update", "", "secrets", HOME_NAMESPACE, "gpuledger-webhook-tls"),
)
_OBJECTS = {
    "The GpuQuota CRD (gpuquotas.gpuledger.io)": f"{QUOTAS}?limit=1",
    "The MutatingWebhookConfiguration gpuledger": WEBHOOKS,
    f"The Secret gpuledger-webhook-tls in {HOME_NAMESPACE}": SECRET,
}


async def check_install(api: Api) -> None:
    rights = [(verb, *what) for verbs, *what in _RIGHTS for verb in verbs.split()]
    if missing := await missing_rights(api, rights):
        raise UserError(
            f"This account has no permission to {', '.join(missing)}. {_INSTALL}, and use its ServiceAccount."
        )
    for what, path in _OBJECTS.items():
        if await api.find(path) is None:
            raise UserError(f"{what} is not installed. {_INSTALL}.")
