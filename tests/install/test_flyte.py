"""The shipped template, rendered and applied the way Flyte's cluster resource manager does it."""

import pytest
import yaml

from gpuledger.kube.api import QUOTAS, ApiError
from gpuledger.model import names
from tests.install.installing import MANIFESTS, blocks_under, client_of, refusal
from tests.support.builders import node, pod
from tests.support.waiting import eventually

TEMPLATE = (MANIFESTS / "flyte/gpuquota.yaml").read_text()
VALUES = yaml.safe_load(*blocks_under("integrations/flyte.md", "Add the template", "yaml"))["cluster_resource_manager"]
DEFAULTS = {
    domain: {key: setting["value"] for entry in entries for key, setting in entry.items()}
    for item in VALUES["config"]["cluster_resources"]["customData"]
    for domain, entries in item.items()
}


@pytest.fixture(scope="module")
def flyte(plane):
    if not plane.api.find("/api/v1/namespaces/flyte"):
        plane.create_namespace("flyte")
    plane.kubectl("--namespace=flyte", "create", "serviceaccount", "flyteadmin")
    plane.kubectl("apply", "-f", MANIFESTS / "flyte/rbac.yaml")
    client = client_of(plane, "flyte/flyteadmin")
    eventually(lambda: refusal(client.get, f"{QUOTAS}/absent").status, 404)
    yield client
    plane.kubectl("delete", "-f", MANIFESTS / "flyte/rbac.yaml")


def sync(flyte, project, domain, attributes=None):
    text = TEMPLATE
    built_in = {"project": project, "domain": domain, "namespace": f"{project}-{domain}"}
    for key, value in (built_in | DEFAULTS.get(domain, {}) | (attributes or {})).items():
        text = text.replace(f"{{{{ {key} }}}}", value)
    body = yaml.safe_load(text)
    try:
        return flyte.create(QUOTAS, body)
    except ApiError as error:
        if error.status != 409:
            raise
    path = f"{QUOTAS}/{body['metadata']['name']}"
    body["metadata"]["resourceVersion"] = flyte.get(path)["metadata"]["resourceVersion"]
    return flyte.patch(path, body)


def task(name, project, domain):
    """Its labels claim another domain, as its author can make them."""
    labels = {"execution-id": "f8a2", "node-id": name, "project": project, "domain": "other"}
    return pod(name, namespace=f"{project}-{domain}", labels=labels)


def test_the_docs_quote_the_shipped_template():
    assert [yaml.safe_load(entry["value"]) for entry in VALUES["templates"]] == [yaml.safe_load(TEMPLATE)]


def test_each_project_and_domain_has_its_own_limit(cluster, flyte):
    for project in ("vision", "2024"):
        for domain in DEFAULTS:
            sync(flyte, project, domain)
            cluster.ensure_namespace(f"{project}-{domain}")
    cluster.create(node("n1", gpus=16))
    cluster.start_operator()

    cluster.create(task("n0", "vision", "development"), task("n1", "vision", "development"))
    cluster.create(task("n2", "vision", "production"), task("n3", "2024", "development"))

    full = "vision-development"
    cluster.wait_bound("n2", "vision-production")
    cluster.wait_bound("n3", "2024-development")
    eventually(lambda: cluster.held(full), {"n1"})
    eventually(lambda: cluster.pod("n1", full)["status"].get("reason"), names.QUEUED)
    assert "vision-development" in cluster.pod("n1", full)["status"]["message"]
    eventually(lambda: cluster.quota("vision-staging").get("status", {}).get("limitGpus"), 4)

    eventually(lambda: sync(flyte, "vision", "development", {"projectQuotaGPU": "2"}), ignoring=[ApiError])
    cluster.wait_bound("n1", full)


def test_a_domain_with_no_value_is_refused(cluster, flyte):
    assert "a template was not rendered" in str(refusal(sync, flyte, "vision", "unlisted"))


def test_flyte_can_neither_delete_a_quota_nor_write_its_status(cluster, flyte):
    sync(flyte, "vision", "production")
    assert refusal(flyte.delete, f"{QUOTAS}/vision-production").status == 403
    assert refusal(flyte.patch, f"{QUOTAS}/vision-production/status", {"status": {"usedGpus": 0}}).status == 403
