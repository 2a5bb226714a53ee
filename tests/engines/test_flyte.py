"""Flyte's single binary, with no login. Two maps of one GPU task wait, and are then cancelled or run."""

import os
from pathlib import Path

import pytest
import urllib3
import yaml
from sqlalchemy import make_url

from tests.engines.trial import PERSON, PROGRAMS, SECONDS
from tests.support.ledger import query
from tests.support.queue import gpuledger
from tests.support.waiting import eventually

BINARY = os.environ.get("FLYTE_BINARY")
ADMIN = "http://127.0.0.1:8088"

pytestmark = pytest.mark.skipif(not BINARY, reason="FLYTE_BINARY is not set to Flyte's single binary.")


def asked(path):
    try:
        return urllib3.request("GET", f"{ADMIN}/api/v1/{path}", retries=False, timeout=5).json()
    except (urllib3.exceptions.HTTPError, ValueError):
        return {}


def phase(execution):
    return asked(f"executions/vision/development/{execution}").get("closure", {}).get("phase")


@pytest.fixture
def flyte(trial, database_url):
    database, store = make_url(database_url), trial.home.directory / "store"
    (store / "flyte").mkdir(parents=True)
    postgres = {key: getattr(database, key) for key in ("username", "password", "host", "port")}
    off = {"disableScheduler": True, "disableClusterResourceManager": True}
    settings = {
        "flyte": {
            "admin": {"seedProjects": ["vision"], **off},
            "propeller": {"disableWebhook": True},
            "dataCatalog": {"disabled": True},
        },
        "admin": {"endpoint": "dns:///127.0.0.1:8089", "insecure": True},
        "server": {"kube-config": str(trial.service)},
        "propeller": {
            "create-flyteworkflow-crd": True,
            "kube-config": str(trial.service),
            "rawoutput-prefix": "file://flyte/data",
        },
        "namespace_mapping": {"template": trial.namespace},
        "database": {"postgres": postgres | {"dbname": database.database, "options": "sslmode=disable"}},
        "storage": {"type": "stow", "stow": {"kind": "local", "config": {"path": str(store)}}, "container": "flyte"},
        "task_resources": {"defaults": {"cpu": "100m", "memory": "100Mi"}, "limits": {"gpu": 8}},
        "tasks": {"task-plugins": {"enabled-plugins": ["container", "sidecar"]}},
    }
    file = trial.home.write("flyte.yaml", yaml.safe_dump(settings))
    server = trial.start("flyte", Path(BINARY).resolve(), "start", f"--config={file}", kubeconfig=trial.service)
    server.wait_until(lambda: asked("projects").get("projects"), SECONDS)
    return server


def test_two_maps_wait_as_two_tasks_and_an_execution_is_aborted_or_runs(trial, flyte, ledger):
    trial.fill_quota()
    trial.run("aborted", "python", PROGRAMS / "flyte_flow.py", "aborted")
    trial.wait_held(flyte, 2)
    gpuledger(trial.cluster, "cancel", "aborted", "--yes", f"--flyte-url={ADMIN}", kubeconfig=trial.person)
    flyte.wait_until(lambda: phase("aborted") == "ABORTED" and not trial.cluster.held(), SECONDS)
    outcome = "SELECT outcome FROM gpuledger.runs WHERE run_id = 'aborted'"
    eventually(lambda: query(ledger, outcome), [{"outcome": "cancelled"}])
    assert query(ledger, "SELECT DISTINCT actor FROM gpuledger.actions WHERE action = 'cancel'") == [{"actor": PERSON}]

    trial.run("runs", "python", PROGRAMS / "flyte_flow.py", "runs")
    held = trial.wait_held(flyte, 2)
    trial.free_quota()
    names = {each["metadata"]["name"] for each in held}
    while names:
        first = eventually(lambda: names - trial.cluster.held()).pop()
        trial.cluster.run_to_end(first)
        names.remove(first)
    flyte.wait_until(lambda: phase("runs") == "SUCCEEDED", SECONDS)
    task = {"engine": "flyte", "project": "vision", "run_id": "runs", "step": "flyte_flow.train", "map_index": 0}
    assert len({trial.wait_row(each, state="succeeded", **task)["task_id"] for each in held}) == 2
    trial.keep_as_case(held[0], "flyte-map", variables=["FLYTE_INTERNAL_TASK_NAME", "FLYTE_K8S_ARRAY_INDEX"])
