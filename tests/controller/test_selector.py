"""The webhook's `namespaceSelector`, which some platforms add to."""

import pytest

from gpuledger.controller.admission.entries import namespace_selector
from gpuledger.kube.api import WEBHOOKS
from gpuledger.model import names
from tests.support.waiting import eventually

NAME = "kubernetes.io/metadata.name"


def rule(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


SYSTEM = rule(NAME, "NotIn", "kube-system", names.HOME_NAMESPACE)
EXEMPT = rule(names.EXEMPT, "NotIn", "true")
AKS = [rule("control-plane", "DoesNotExist"), rule("kubernetes.azure.com/managedby", "NotIn", "aks")]
AUTOPILOT = rule(NAME, "NotIn", "kube-system", "gke-gmp-system", "gke-managed-cim")


@pytest.mark.parametrize(
    "rules",
    [
        [SYSTEM, EXEMPT, *AKS],
        [AUTOPILOT, EXEMPT, SYSTEM],
        [rule(NAME, "NotIn", "gke-gmp-system", names.HOME_NAMESPACE, "kube-system"), EXEMPT],
    ],
    ids=["appended", "put first", "merged into ours"],
)
def test_what_a_platform_added_is_no_reason_to_write(rules):
    stored = {"matchExpressions": rules, "matchLabels": {"managed": "no"}}
    assert namespace_selector([], stored) == stored


@pytest.mark.parametrize(
    ("only", "stored", "expected"),
    [
        ([], [SYSTEM, EXEMPT, rule(NAME, "In", "a"), *AKS], [SYSTEM, EXEMPT, *AKS]),
        (["b"], [SYSTEM, EXEMPT, rule(NAME, "In", "a", "b"), *AKS], [SYSTEM, EXEMPT, *AKS, rule(NAME, "In", "b")]),
        ([], [AUTOPILOT, rule(names.EXEMPT, "Exists")], [AUTOPILOT, SYSTEM, EXEMPT]),
        ([], [SYSTEM, rule(names.EXEMPT, "NotIn", "true", "false")], [SYSTEM, EXEMPT]),
    ],
    ids=["gate everywhere", "gate fewer", "ours were removed", "ours was widened"],
)
def test_our_own_rules_are_corrected(only, stored, expected):
    assert namespace_selector(only, {"matchExpressions": stored}) == {"matchExpressions": expected}


def test_the_leader_mends_its_own_part_and_keeps_the_platforms(cluster):
    def rules():
        return [each["namespaceSelector"]["matchExpressions"] for each in cluster.api.get(WEBHOOKS)["webhooks"]]

    cluster.start_operator()
    edited = {"matchExpressions": [AUTOPILOT, SYSTEM, *AKS]}
    patch = [{"op": "replace", "path": f"/webhooks/{index}/namespaceSelector", "value": edited} for index in range(5)]
    cluster.api.patch(WEBHOOKS, patch, "application/json-patch+json")

    eventually(rules, [[AUTOPILOT, SYSTEM, *AKS, EXEMPT]] * 5)
