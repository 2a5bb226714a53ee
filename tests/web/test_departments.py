"""Nested pools, kept nodes and conditions, as the operator leaves them, in `gpuledger queue` and on the site."""

import re

import pytest

from gpuledger.kube.api import QUOTAS
from gpuledger.sandbox import lifecycle
from tests.support.builders import node, pod, quota
from tests.support.queue import gpuledger, wait_queued
from tests.support.waiting import eventually
from tests.web.browser import set_screen
from tests.web.crowd import cluster_of, serving_in_memory
from tests.web.visiting import serving

LONG = "foundation-models-multilingual-research"
KEPT = "No node has 8 free; n1 is kept for it, and has 1 pod left."


def team(name, pool, guaranteed, project=None):
    return quota(name, 16, match={"project": project or name}, pool=pool, guaranteed=guaranteed)


@pytest.fixture(scope="module")
def kubeconfig(module_cluster):
    """Each of two nodes has a borrower on it, so a guaranteed pod of 8 finds none."""
    cluster = module_cluster
    cluster.create(node("n1"), node("n2"), quota("main", 16))
    cluster.create(quota("research", 16, pool="main"), quota("product", 16, pool="main"))
    cluster.create(team(LONG, "research", 8), team("speech", "research", 4), team("ads", "product", 4, "speach"))
    cluster.start_operator("--reserve-after=1s")
    for name, gpus in (("n1", 1), ("n2", 2)):
        cluster.create(pod(f"on-{name}", gpus, project="speech", nodeSelector={"kubernetes.io/hostname": name}))
        lifecycle.start(cluster.api, cluster.wait_bound(f"on-{name}"))
    cluster.create(pod("large", 8, project=LONG))
    wait_queued(cluster, "large")
    for name, kind in ((LONG, "GuaranteeUnmet"), ("ads", "MatchesNothing")):
        eventually(lambda name=name, kind=kind: kind in str(cluster.api.get(f"{QUOTAS}/{name}").get("status")))
    return str(cluster.plane.kubeconfig)


def test_the_command(module_cluster, kubeconfig):
    printed = gpuledger(module_cluster, "queue")
    tree = ["main", "  product", "    ads", "  research", f"    {LONG}", "    speech"]
    assert [line[: len(LONG) + 4].rstrip() for line in printed.splitlines()[1:7]] == tree
    assert f"/large: {KEPT}" in printed
    assert f"{LONG} (GuaranteeUnmet): Pods wait for 8 GPUs" in printed
    assert "ads (MatchesNothing)" in printed
    assert re.findall(r"Next in pool (\w+)", printed) == ["main"]
    assert "    speech" in gpuledger(module_cluster, "queue", "--quota=main")


def test_the_site(kubeconfig, browser):
    with serving(KUBECONFIG=kubeconfig) as site:
        page = site.page("quotas")
        rows = [(len(row.findall(".//i")), row.find(".//a").text) for row in page.all("tbody/tr")]
        assert rows == [(0, "main"), (1, "research"), (2, LONG), (2, "speech"), (1, "product"), (2, "ads")]
        now = site.page()
        assert now.texts("article/h3") == ["main pool"]
        listed = [row["Quota"] for row in now.table("quotas")]
        assert {f"{LONG} GuaranteeUnmet", "ads MatchesNothing"} <= set(listed) and len(listed) == 5
        assert KEPT in now.table("queue")[0]["Why"]
        assert KEPT in site.page(now.link("large")).texts("*[@id='why']")[0]
        department = site.page("quota", id="product")
        assert department.texts("article/h3") == ["product pool in main", "ads in main / product"]
        assert any("MatchesNothing" in note and '"speech"' in note for note in department.texts("article/p"))

        set_screen(browser, 360, 700)
        for address in ("", "quotas"):
            browser.get(site.url + address)
            widths = "const box = document.querySelector('#quotas .scroll'); return [box.scrollWidth, box.clientWidth]"
            assert len(set(browser.execute_script(widths))) == 1


def test_a_team_that_is_only_a_row_of_the_tree_shows_its_spent_budget():
    ads = quota("ads", 4, match={"project": "ads"}, pool="product", budget={"gpuHours": 1, "per": "month"})
    cluster = cluster_of([quota("main", 4), quota("product", 4, pool="main"), ads], [])
    cluster.state.spend("ads", 2)
    with serving_in_memory(cluster) as site:
        assert [row["Quota"] for row in site.page().table("quotas")] == ["product", "ads budget spent"]
