import pytest
import yaml

from gpuledger.kube.api import QUOTAS
from tests.install.installing import ROOT, refusal, tried
from tests.support.builders import quota

LIMITS = ("limit", "perUserLimit", "perProjectLimit")


def with_spec(spec):
    return quota("q", 1) | {"spec": spec}


def expression(text):
    return f"{{selector: {{matchExpressions: [{text}]}}}}"


@pytest.mark.parametrize("value", [0, 8, "8", "0", "0%", "25%", "100%", 1_000_000, "1000000"])
def test_limits_that_are_taken(plane, value):
    limits = dict.fromkeys(LIMITS, value)
    assert tried(plane, with_spec(limits))["spec"] == {**limits, "mode": "Enforce"}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *((value, "whole number of GPUs") for value in (-1, "-1", "eight", "", " 8", "8\n", "1.5", "8Gi", "\uff18")),
        *((value, "from 0% to 100%") for value in ("150%", "101%", "12.5%", "-5%", "%")),
        *((value, "from 0 to 1000000") for value in (1_000_001, 2**63 - 1, "9" * 40)),
        *((value, "must be of type integer,string") for value in (1.5, 10**30, True, [8])),
        ("{{ projectQuotaGPU }}", "a template was not rendered"),
    ],
)
def test_limits_that_are_refused(plane, value, cause):
    for field in LIMITS:
        error = refusal(tried, plane, with_spec({"limit": 1, field: value}))
        assert error.status == 422
        assert f"spec.{field}" in str(error) and cause in str(error)


@pytest.mark.parametrize(
    ("match", "cause"),
    [
        ("", "has nothing under it"),
        ("{}", "needs at least one of"),
        ("{projcet: vision}", "check the spelling"),
        ("{project: , domain: production}", "has a field with no value"),
        ("{namespaces: , domain: production}", "has a field with no value"),
        *((f"{{{field}: ' '}}", "must not be empty") for field in ("project", "domain", "gpuModel")),
        *((f"{{{field}: 'a{{{{ b }}}}'}}", "{{ braces }}") for field in ("project", "domain", "gpuModel")),
        ("{namespaces: []}", "must not be empty"),
        ("{namespaces: ['']}", "name of a namespace"),
        ("{namespaces: ['team-*']}", "no patterns"),
        ("{namespaces: ['{{ namespace }}']}", "{{ braces }}"),
        ("{selector: {}}", "needs matchLabels or matchExpressions"),
        ("{selector: {tier: research}}", "needs matchLabels or matchExpressions"),
        ("{selector: {matchLabels: {}}}", "must not be empty"),
        ("{selector: {matchLabels: {'{{ a }}': b}}}", "{{ braces }}"),
        ("{selector: {matchLabels: {a: '{{ b }}'}}}", "{{ braces }}"),
        (expression(""), "must not be empty"),
        (expression("{key: a, operator: Equals, values: [b]}"), 'supported values: "In"'),
        (expression("{key: a, operator: In}"), "In and NotIn need values"),
        (expression("{key: a, operator: NotIn, values: []}"), "In and NotIn need values"),
        (expression("{key: a, operator: Exists, values: [b]}"), "take none"),
        (expression("{key: '{{ a }}', operator: Exists}"), "{{ braces }}"),
        (expression("{key: a, operator: In, values: ['{{ b }}']}"), "{{ braces }}"),
    ],
)
def test_matches_that_are_refused_even_when_unknown_fields_are_pruned(plane, match, cause):
    body = quota("q", 1, match=yaml.safe_load(match))
    error = refusal(tried, plane, body, fieldValidation="Ignore")
    assert error.status == 422
    assert "spec.match" in str(error) and cause in str(error)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [({"limt": 8}, "spec.limit: Required"), ({"limit": 8, "mode": "observe"}, '"Enforce", "Observe"')],
)
def test_other_specs_that_are_refused(plane, spec, cause):
    assert cause in str(refusal(tried, plane, with_spec(spec)))


def test_every_field_is_stored_and_shown(cluster):
    selector = {
        "matchLabels": {"example.com/tier": "research_1", "flag": ""},
        "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}, {"key": "c", "operator": "Exists"}],
    }
    match = {"project": "vision", "domain": "user.a", "namespaces": ["a"], "selector": selector, "gpuModel": "H100"}
    body = quota("vision", "25%", match=match, perUserLimit=4, perProjectLimit="50%", mode="Observe")
    condition = {"type": "OverLimit", "status": "True", "reason": "Lowered", "message": "7 of 6"}
    status = {"limitGpus": 6, "usedGpus": 7, "bookedGpus": 1, "queuedPods": 3, "queuedGpus": 5, "observedGeneration": 1}
    status["conditions"] = [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z", "observedGeneration": 1}]

    cluster.create(body)
    stored = cluster.api.patch(f"{QUOTAS}/vision/status", {"status": status})

    assert (stored["spec"], stored["status"], stored["metadata"]["generation"]) == (body["spec"], status, 1)
    header, row = (line.split() for line in cluster.kubectl("get", "gq", "-o", "wide").stdout.splitlines())
    assert header[:7] == cluster.kubectl("get", "gq").stdout.splitlines()[0].split()
    assert header[:7] == ["NAME", "PROJECT", "LIMIT", "USED", "QUEUED", "AGE", "TREE"]
    assert row[:5] + row[6:] == ["vision", "vision", "6", "7", "3", "Observe", "user.a", "H100", "4", "50%", "5", "1"]
    assert header[14:] == ["POOL", "GUARANTEED", "BORROWED", "NODES"]


def test_kubectl_explain_has_words_for_every_field(plane):
    def undescribed(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from [] if field.get("description") else [f"{path}{name}"]
            yield from undescribed(field, f"{path}{name}.")

    (version,) = yaml.safe_load((ROOT / "crds/gpuquota.yaml").read_text())["spec"]["versions"]
    assert list(undescribed(version["schema"]["openAPIV3Schema"], "")) == ["apiVersion", "kind", "metadata"]
    assert "percentage" in plane.kubectl("explain", "gpuquota.spec.limit").stdout


def test_the_crd_can_be_applied_as_a_folder(plane):
    applied = plane.kubectl("apply", "--dry-run=server", "-o", "name", "-f", ROOT / "crds").stdout
    assert applied.split() == ["customresourcedefinition.apiextensions.k8s.io/gpuquotas.gpuledger.io"]
