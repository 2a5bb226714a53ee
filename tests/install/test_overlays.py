"""Each overlay is applied, and the operator is run with the environment that it gives the Deployment."""

from contextlib import closing
from urllib.parse import urlsplit

import psycopg2
import pytest

from gpuledger.controller.admission.replicas import HALF
from gpuledger.kube.api import pod_path
from gpuledger.model import names
from tests.install.installing import (
    MANIFESTS,
    OVERLAYS,
    SECRETS,
    admitted,
    blocks_under,
    environment_of,
    placed,
    refusal,
    rendered,
    run_as_written,
    start_as_deployed,
    start_with,
    wait_for_the_policy,
)
from tests.support.builders import GPU_TAINT, node, pod, quota
from tests.support.waiting import eventually

EVERY_OVERLAY = sorted(OVERLAYS.iterdir())
assert EVERY_OVERLAY


def pod_templates(objects):
    for body in objects:
        spec = body.get("spec", {})
        if template := spec.get("jobTemplate", {}).get("spec", spec).get("template"):
            yield template


def selects(selector, template):
    return selector.items() <= template.get("metadata", {}).get("labels", {}).items()


@pytest.mark.parametrize("overlay", EVERY_OVERLAY, ids=lambda path: path.name)
def test_every_overlay_is_accepted_and_its_pods_are_restricted(plane, overlay):
    plane.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-k", overlay)
    objects = rendered(plane, overlay)
    templates = list(pod_templates(objects))
    accounts = {body["metadata"]["name"] for body in objects if body["kind"] == "ServiceAccount"}

    assert refusal(plane.api.create, pod_path(names.HOME_NAMESPACE), pod("unrestricted", 0)).status == 403
    for template in templates:
        assert template["spec"].get("serviceAccountName", "default") in {"default", *accounts}
        spec = template["spec"] | {"serviceAccountName": "default"}  # A dry run has created no account.
        plane.api.create(pod_path(names.HOME_NAMESPACE), {"metadata": {"name": "p"}, "spec": spec}, dryRun="All")

    for service in (body["spec"] for body in objects if body["kind"] == "Service"):
        selector = {key: value for key, value in service["selector"].items() if key != HALF}
        (behind,) = (template for template in templates if selects(selector, template))
        ports = [port for container in behind["spec"]["containers"] for port in container["ports"]]
        offered = {port.get(key) for port in ports for key in ("name", "containerPort")}
        assert {port["targetPort"] for port in service["ports"]} <= offered


def test_components_combine(cluster, install, own_kustomization):
    blocks = blocks_under("getting-started/kustomize.md", "Apply the manifests", "yaml")
    directory = own_kustomization(*blocks, *blocks_under("getting-started/kustomize.md", "Add components", "yaml"))
    install(directory)

    environment = environment_of(cluster.plane)
    assert environment["GPULEDGER_FAILURE_POLICY"] == "Ignore"
    images = {
        each["image"] for t in pod_templates(rendered(cluster.plane, directory)) for each in t["spec"]["containers"]
    }
    assert images == {"registry.example.com/gpuledger:0.3.0", "postgres:17"}


def test_in_an_outage_the_webhook_refuses_only_gpu_pods_that_it_would_gate(cluster):
    exempt = cluster.new_namespace({names.EXEMPT: "true"})
    start_with(cluster, "webhook").kill()

    assert refusal(cluster.create, pod("gpu")).status == 500
    cluster.create(node("n1"), pod("cpu", 0), pod("zero", "0"))
    cluster.create(pod("gpu", namespace=exempt), pod("gpu", namespace="kube-system"))
    for name, namespace in [("cpu", None), ("zero", None), ("gpu", exempt), ("gpu", "kube-system")]:
        cluster.wait_bound(name, namespace)

    (template,) = pod_templates(rendered(cluster.plane, MANIFESTS))
    template["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = 1
    assert admitted(cluster.api, names.HOME_NAMESPACE, {"metadata": {"name": "own"}, "spec": template["spec"]})


def test_fail_open_lets_pods_pass_in_an_outage(cluster, install):
    install(OVERLAYS / "fail-open")
    cluster.create(node("n1"), quota("cap", 0))
    operator = start_as_deployed(cluster)
    cluster.create(pod("before"))

    operator.kill()
    cluster.create(pod("during"))

    cluster.wait_bound("during")
    assert cluster.held() == {"before"}


def test_by_default_an_outage_only_makes_pods_wait(cluster):
    operator = start_as_deployed(cluster)
    wait_for_the_policy(cluster)
    operator.terminate()
    tainted = node("n1")
    tainted["spec"]["taints"] = [GPU_TAINT]
    cluster.create(tainted, quota("cap", 1), pod("a"), pod("b"), pod("cpu", 0))
    assert cluster.held() == {"a", "b"}

    start_as_deployed(cluster)

    cluster.wait_bound("a")
    eventually(lambda: cluster.pod("b")["status"].get("reason"), names.QUEUED)
    cluster.run_to_end("a")
    cluster.wait_bound("b")


def test_the_trial_postgres_takes_the_operators_rows(cluster, install, postgres, request, tmp_path):
    install(OVERLAYS / "trial-postgres")
    assert not cluster.api.find(f"{SECRETS}/gpuledger-database"), "a shipped password would be anyone's"
    run_as_written(
        cluster.plane, blocks_under("getting-started/kustomize.md", "A database for a trial", "sh")[0], tmp_path
    )
    request.addfinalizer(lambda: cluster.api.delete(f"{SECRETS}/gpuledger-database"))
    url = environment_of(cluster.plane)["GPULEDGER_DATABASE_URL"]
    parts = urlsplit(url)
    name, namespace, _ = parts.hostname.split(".")
    service = cluster.api.get(f"/api/v1/namespaces/{namespace}/services/{name}")
    assert [port["port"] for port in service["spec"]["ports"]] == [parts.port]

    # The test's own server stands in for the image, set up from the same variables.
    image = environment_of(cluster.plane, "gpuledger-postgres")
    with closing(psycopg2.connect(postgres.url())) as admin:
        admin.autocommit = True
        admin.cursor().execute(f"CREATE ROLE {image['POSTGRES_USER']} LOGIN PASSWORD %s", [image["POSTGRES_PASSWORD"]])
        admin.cursor().execute(f"CREATE DATABASE {image['POSTGRES_DB']} OWNER {image['POSTGRES_USER']}")
    local_url = url.replace(f"{parts.hostname}:{parts.port}", f"127.0.0.1:{postgres.port}")
    start_as_deployed(cluster, GPULEDGER_DATABASE_URL=local_url)
    cluster.create(node("n1"), pod("a"))

    eventually(lambda: placed(local_url, cluster.namespace), {"a": "n1"}, ignoring=[psycopg2.ProgrammingError])
