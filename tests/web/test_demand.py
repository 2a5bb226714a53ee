"""The Demand page on the sandbox's sample history, over plain HTTP."""

import subprocess
import time

import pytest

from gpuledger.sandbox.sample_history import write_sample_history
from tests.web.visiting import HOSTILE, PROGRAM, environment, ledger, serving

MONDAY = {"since": "2025-03-03", "until": "2025-03-04"}


@pytest.fixture(scope="module")
def site(module_database_url):
    with ledger(module_database_url) as history:
        write_sample_history(history.database, time.time())
        history.node("n", 0, 24, node_gpus=8, gpu_model=HOSTILE)
        history.task("older", "n", 6, 18, created_at=0, gpus=4, project=HOSTILE)
    with serving(GPULEDGER_DATABASE_URL=module_database_url) as running:
        yield running


def test_the_sample_week_has_a_chart_for_each_model_and_each_quota(site):
    page = site.page(site.page().link("Demand"))
    h100 = next(row for row in page.table("lines") if row["GPU model"] == "H100")
    assert float(h100["Wanted"]) > float(h100["Present"]) > float(h100["Held"]) > 0
    assert not page.missing
    quotas = site.page(page.link("Quota"))
    assert quotas.texts("h3") == ["vision", "language", "speech"]
    assert [row["Limit"] for row in quotas.table("lines")][1:3] == ["8.00", "2.00"]
    assert len(quotas.all("svg[@role='img']")) == 4
    assert "What would help: more GPUs or a higher limit" in quotas.texts("*[@id='total']")[0]


def test_it_says_what_is_unknown_and_names_stay_text(site):
    page = site.page("demand", **MONDAY)
    assert page.texts("h3") == [HOSTILE, "(unknown)"]
    assert "33% of the GPU-hours wanted have no known model" in page.missing
    assert not page.all("main//img")


@pytest.mark.parametrize(
    ("asked", "status", "words"),
    [
        ({"since": "3d", "until": "1d", "step": "6h", "cluster": "sample-history"}, 200, "in steps of 6h"),
        ({"month": "2025-03", "step": "1s", "cluster": ""}, 400, "at most 1,000"),
        ({"step": "", "cluster": HOSTILE}, 200, f"in a cluster named “{HOSTILE}”"),
        ({"since": "0001-01-02", "until": "9999-01-01", "step": "", "cluster": ""}, 200, "nothing before 2025-03-03"),
    ],
)
def test_the_form_keeps_the_period_and_what_was_typed(site, asked, status, words):
    page = site.page("demand", status=status, by="project", **asked)
    fields = {each.get("name"): each.get("value") for each in page.all("*[@id='filters']//input")}
    assert fields == asked | {"by": "project"}
    assert words in page.texts("main")[0]


def test_a_period_that_cannot_be_is_refused(site):
    assert "must come before" in site.page("demand", status=400, since="1d", until="3d").texts("main")[0]
    assert "Write how long ago" in site.page("demand", status=400, since=HOSTILE).texts("main")[0]


def test_the_download_is_the_command_lines_csv(site, module_database_url):
    download = site.get(site.page("demand", by="project", step="6h", **MONDAY).link("Download CSV"))
    command = [*PROGRAM, "demand", "--by=project", "--since=2025-03-03", "--until=2025-03-04", "--step=6h", "-ocsv"]
    printed = subprocess.run(command, env=environment(GPULEDGER_DATABASE_URL=module_database_url), capture_output=True)
    assert download.data == printed.stdout
    assert download.data.count(b"\n") == 9
