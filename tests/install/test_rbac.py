import pytest

from gpuledger.model.names import HOME_NAMESPACE
from tests.install.installing import OVERLAYS, SECRETS, client_of, refusal
from tests.support.waiting import eventually

READ = ("get", "list", "watch")
OWN = ("get", "create", "patch", "delete")
DRA = ("resourceclaims", "resourceclaimtemplates", "resourceslices", "deviceclasses")
KUBEFLOW = ("mpijobs", "pytorchjobs", "tfjobs", "xgboostjobs", "paddlejobs", "jaxjobs")
GROUP_SIZES = {(kind, None, "get") for kind in ("jobsets", "leaderworkersets", "podgroups", "workloads", *KUBEFLOW)}


def rights(plane, service_account, namespace):
    """All that the API server says the account may do there, as (resource, name, verb)."""
    review = client_of(plane, service_account).create(
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", {"spec": {"namespace": namespace}}
    )
    return {
        (resource, name, verb)
        for rule in review["status"]["resourceRules"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [None])
        for verb in rule["verbs"]
        if not resource.startswith("selfsubject")  # Every account has these.
    }


def each(resource, *verbs, name=None):
    return {(resource, name, verb) for verb in verbs}


def of_policies(kind, names, *verbs):
    resources = (f"{kind}admissionpolicies", f"{kind}admissionpolicybindings")
    return {right for resource in resources for name in names for right in each(resource, *verbs, name=name)}


def test_the_operator_has_these_rights_and_no_others(plane):
    everywhere = {
        *each("pods", *READ, "patch"),
        *each("pods/status", "patch"),
        *each("nodes", "list", "watch"),
        *each("namespaces", *READ),
        *each("events", "create"),
        *each("jobs", "get"),
        *(right for kind in DRA for right in each(kind, "list", "watch")),
        *GROUP_SIZES,
        *each("gpuquotas", "list", "watch", "release"),
        *each("gpuquotas/status", "patch"),
        *each("mutatingwebhookconfigurations", "get", "patch", name="gpuledger"),
        *each("mutatingwebhookconfigurations", *OWN, name="zzzzzzzz-gpuledger"),
        *of_policies("mutating", ("gpuledger-gate", "gpuledger-tolerations"), *OWN),
        *of_policies("validating", ("gpuledger-protection", "gpuledger-priority"), "get"),
        *each("tokenreviews", "create"),
        *each("subjectaccessreviews", "create"),
    }
    at_home = {
        *each("leases", "create"),
        *each("leases", "get", "update", name="gpuledger"),
        *each("secrets", "get", "update", name="gpuledger-webhook-tls"),
        *each("configmaps", "get", "patch", name="gpuledger-line"),
    }
    assert rights(plane, f"{HOME_NAMESPACE}/gpuledger", "default") == everywhere
    assert rights(plane, f"{HOME_NAMESPACE}/gpuledger", HOME_NAMESPACE) == everywhere | at_home


def test_the_eviction_overlay_adds_only_what_evicting_takes(cluster, install):
    before = rights(cluster.plane, f"{HOME_NAMESPACE}/gpuledger", "default")
    install(OVERLAYS / "eviction")
    eventually(
        lambda: rights(cluster.plane, f"{HOME_NAMESPACE}/gpuledger", "default") - before,
        each("pods/eviction", "create")
        | each("poddisruptionbudgets", "list")
        | each("persistentvolumeclaims", "get")
        | each("persistentvolumes", "get")
        | each("storageclasses", "get"),
    )


def test_the_operator_reads_its_own_secret_only(plane):
    operator = client_of(plane, f"{HOME_NAMESPACE}/gpuledger")
    assert operator.get(f"{SECRETS}/gpuledger-webhook-tls")["type"] == "Opaque"
    assert refusal(operator.get, f"{SECRETS}/gpuledger-database").status == 403
    assert refusal(operator.list, SECRETS).status == 403


@pytest.mark.parametrize(
    ("role", "others"),
    [
        ("gpuledger-quota-reader", set()),
        (
            "gpuledger-queue-reader",
            {(kind, None, verb) for kind in ("pods", "nodes", "namespaces") for verb in READ[:2]}
            | {("jobs", None, "get")}
            | {(kind, None, "list") for kind in DRA}
            | GROUP_SIZES,
        ),
    ],
)
def test_the_roles_for_users_only_read(cluster, role, others):
    account = f"{cluster.namespace}/default"
    cluster.kubectl(
        "create", "rolebinding", "reader", "--clusterrole", role, "--serviceaccount", account.replace("/", ":")
    )
    eventually(lambda: rights(cluster.plane, account, cluster.namespace), each("gpuquotas", *READ) | others)


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_the_built_in_roles_read_quotas_and_release_nothing(plane, role):
    def verbs_on_quotas():
        rules = plane.api.get(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{role}")["rules"] or []
        return {verb for rule in rules if "gpuledger.io" in rule["apiGroups"] for verb in rule["verbs"]}

    eventually(verbs_on_quotas, set(READ))
