"""Who learns from /metrics what runs for whom, and what it says of the install."""

import asyncio

import pytest
import urllib3

from gpuledger.batch.service import Metrics
from gpuledger.kube import scrapers
from gpuledger.kube.api import Api
from gpuledger.kube.credentials import Credentials
from gpuledger.sandbox import lifecycle
from gpuledger.sandbox.processes import Workspace
from tests.install.installing import MANIFESTS
from tests.support.builders import node, pod, quota
from tests.support.waiting import eventually

SCRAPER = MANIFESTS / "monitoring/scraper.yaml"


@pytest.fixture
def token(plane):
    """That of the shipped scraper."""
    plane.kubectl("apply", "-f", SCRAPER)
    yield plane.token_for("gpuledger-system/gpuledger-scraper")
    plane.kubectl("delete", "--ignore-not-found", "-f", SCRAPER)


def scraped(url, token=None):
    response = urllib3.request("GET", f"{url}/metrics", headers={"Authorization": f"Bearer {token}"} if token else {})
    assert response.status == 200
    return response.data.decode()


def test_only_an_authorized_scraper_learns_of_people_and_runs(cluster, token):
    operator = cluster.start_operator()
    cluster.create(node("n1"), quota("cap", 1), pod("secret-pod", user="secret-user"))
    lifecycle.start(cluster.api, cluster.wait_bound("secret-pod"))
    eventually(lambda: "secret-user" in scraped(operator.metrics_url, token))

    for other in (None, "made-up", "é", cluster.plane.token_for(f"{cluster.namespace}/default")):
        text = scraped(operator.metrics_url, other)
        assert "secret-" not in text
        assert 'gpuledger_quota_used_gpus{quota="cap"} 1' in text and "gpuledger_scraper_authorized 0" in text
    assert token not in operator.log()


def test_a_right_outlasts_an_outage_but_not_its_withdrawal(plane, token, monkeypatch):
    async def verdicts():
        credentials = Credentials(plane.kubeconfig_for())
        async with Api(credentials) as api:
            asked = scrapers.Scrapers(api)
            before = await asked.allow(f"Bearer {token}")
            with Workspace() as workspace, monkeypatch.context() as patch:
                patch.setattr(credentials, "server", f"https://127.0.0.1:{workspace.port()}")
                meanwhile = await asked.allow(f"Bearer {token}"), await asked.allow("Bearer new")
            plane.kubectl("delete", "clusterrolebinding", "gpuledger-scraper")
            return before, meanwhile, await asked.allow(f"Bearer {token}")

    monkeypatch.setattr(scrapers, "TRUSTED_SECONDS", 0)
    assert asyncio.run(verdicts()) == (True, (True, False), False)


def test_the_batch_collector_asks_kubernetes_too_unless_it_is_on_loopback(plane, token, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig_for()))
    monkeypatch.setattr("gpuledger.batch.service.is_loopback", lambda _: False)
    with Workspace() as workspace:
        Metrics().serve("127.0.0.1", port := workspace.port())
        shown = ["gpuledger_task_info" in scraped(f"http://127.0.0.1:{port}", each) for each in (None, token)]
    assert shown == [False, True]


def test_the_operator_raises_the_alarm_while_the_protection_is_gone(cluster, install):
    binding = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/gpuledger-protection"
    cluster.api.patch(binding, {"spec": {"validationActions": ["Warn"]}})
    operator = cluster.start_operator()
    eventually(lambda: operator.metric("gpuledger_unprotected"), 1)
    assert "anyone may release their own pod" in operator.log()
    install(MANIFESTS)
    eventually(lambda: operator.metric("gpuledger_unprotected"), 0)
