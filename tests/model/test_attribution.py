"""Whose a pod is, where its engine does not say or someone says otherwise."""

import base64
import json
import zlib

import pytest

from gpuledger.errors import UserError
from gpuledger.model import names
from gpuledger.model.engines import timeouts
from gpuledger.model.pods.attribution import NO_CONVENTIONS, Conventions, read_conventions, sources_in
from gpuledger.model.pods.charge import Charge
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.task import Task
from tests.support.builders import pod

SITE = Conventions(
    sources_in(["annotation:example.com/owner", "label:owner"], "--user-from"),
    sources_in(["label:team"], "--project-from"),
)
FLYTE = {"execution-id": "f1", "node-id": "n0", "project": "engines", "execution-identity": "engines"}
CREATOR = {names.CREATED_BY: "creator@example.com"}
SPARK = {"spark-app-selector": "spark-1", "spark-role": "executor"}
HUB = {"hub.jupyter.org/username": "a-example-com---1a2b3c4d", "component": "singleuser-server"}
RUN = "5f0c1b9e-7d52-4c1a-9b0e-3a6f8d2c4e71"


def body(name="p", *, owners=(), env=None, **options):
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    made = pod(name, namespace="team-a", container={"env": variables}, **options)
    made["metadata"] |= {"ownerReferences": list(owners), "creationTimestamp": "2026-03-02T00:00:00Z"}
    return made


def read(*name, site=NO_CONVENTIONS, **options):
    return PodReader(conventions=site).read(body(*name, **options))


def owner(kind, name, controller=True):
    return {"kind": kind, "name": name, "controller": controller}


def packed(value):
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()


def piped(context, **options):
    name = f"dagster-{RUN[:18]}-fit-model-0123456789"
    return read(name, **{"labels": {"app": "mine"}} | options, env={"DAGSTER_PIPES_CONTEXT": context})


def test_each_source_of_the_user_gives_way_only_to_those_before_it():
    labels = FLYTE | {names.USER: "ours", "owner": "second"}
    annotations = CREATOR | {"example.com/owner": "first"}
    found = []
    for key in (names.USER, "example.com/owner", "owner", "execution-identity", names.CREATED_BY):
        found.append(read(site=SITE, labels=labels, annotations=annotations).task.username)
        (labels if key in labels else annotations)[key] = ""
    assert found == ["ours", "first", "second", "engines", "creator@example.com"]
    assert read(site=SITE, labels=labels, annotations=annotations).task.username is None


@pytest.mark.parametrize(
    ("labels", "project"),
    [({names.PROJECT: "ours", "team": "sites"}, "ours"), ({"team": "sites"}, "sites"), ({"team": ""}, "engines")],
)
def test_the_sites_project_is_between_ours_and_the_engines(labels, project):
    assert read(site=SITE, labels=FLYTE | labels).task.project == project


def test_a_label_is_not_read_for_an_annotation_nor_the_other_way():
    assert read(site=SITE, labels={"example.com/owner": "a"}, annotations={"owner": "b", "team": "c"}).task == Task()


def test_a_released_pod_keeps_the_user_that_it_was_charged_to():
    charge = {names.CHARGE: Charge("vision", user="first").to_text()}
    task = read(site=SITE, labels={"owner": "second", "team": "speech"}, annotations=charge | CREATOR).task
    assert (task.project, task.username) == ("vision", "first")


def test_the_creator_is_recorded_beside_the_user():
    found = read(user="user-a", annotations=CREATOR)
    assert (found.task.username, found.created_by) == ("user-a", "creator@example.com")


@pytest.mark.parametrize("claim", ["system:serviceaccount:airflow:worker", "system:kube-controller-manager", ""])
def test_a_template_that_names_no_person_gives_no_creator(claim):
    found = read(annotations={names.CREATED_BY: claim})
    assert (found.task.username, found.created_by) == (None, None)


def test_the_creator_is_never_read_from_a_label():
    assert read(labels=CREATOR).task.username is None


@pytest.mark.parametrize("text", ["owner", "label:", "env:USER", "label:a b", "label:a/b/c", "label:-a", "Label:a"])
def test_a_source_that_names_no_key_is_refused(text):
    with pytest.raises(UserError, match=r"--user-from has .* Write label:KEY or annotation:KEY"):
        sources_in([text], "--user-from")


def test_the_conventions_come_back_from_a_quotas_status():
    assert read_conventions(SITE.to_status()) == SITE
    assert read_conventions(NO_CONVENTIONS.to_status() | {"userFrom": ["later:kind"]}) == NO_CONVENTIONS


@pytest.mark.parametrize("where", ["labels", "annotations"])
@pytest.mark.parametrize("gpus", [0, 1])
def test_any_tool_can_name_its_run(where, gpus):
    found = read(gpus=gpus, **{where: {names.RUN: "sweep-7", names.WORKFLOW: "sweep"}})
    assert found.task == Task(workflow="sweep", run_id="sweep-7")


def test_a_named_run_joins_jobs_and_leaves_the_rest_to_the_engine():
    found = read(labels={"batch.kubernetes.io/job-name": "trial-x7k2p", names.RUN: "sweep-7"})
    assert found.task == Task(engine="job", workflow="trial", run_id="sweep-7")


@pytest.mark.parametrize(
    ("owners", "labels", "workflow"),
    [
        ([owner("ReplicaSet", "serve-7d9f8b6c5")], {"pod-template-hash": "7d9f8b6c5"}, "serve"),
        ([owner("ReplicaSet", "serve-7d9f8b6c5")], {"rollouts-pod-template-hash": "7d9f8b6c5"}, "serve"),
        ([owner("ReplicaSet", "serve-7d9f8b6c5")], {}, "serve-7d9f8b6c5"),
        ([owner("StatefulSet", "serve-2")], {}, "serve-2"),
        ([owner("StatefulSet", "serve-2")], {"leaderworkerset.sigs.k8s.io/name": "serve"}, "serve"),
        ([owner("ConfigMap", "notes", False), owner("Notebook", "lab")], {}, "lab"),
        ([owner("Experiment", "tune", False)], {}, "tune"),
        ([owner("DaemonSet", "burn-in")], {names.WORKFLOW: "ours"}, "ours"),
        ([owner("Node", "gpu-1")], {}, None),
    ],
)
def test_a_plain_pods_workflow_is_its_owner(owners, labels, workflow):
    assert read(owners=owners, labels=labels).task == Task(workflow=workflow)


def test_an_owner_alone_makes_no_pod_our_concern_and_adds_nothing_to_an_engine():
    owners = [owner("StatefulSet", "db")]
    assert read(gpus=0, owners=owners, annotations=CREATOR) is None
    assert read(owners=owners, labels=SPARK).task.workflow is None


@pytest.mark.parametrize(
    ("account", "annotations", "user"),
    [
        ("user-a", CREATOR, "user-a"),
        ("root", CREATOR, "creator@example.com"),
        ("185", CREATOR, "creator@example.com"),
        ("spark", {}, "spark"),
    ],
)
def test_the_account_of_sparks_image_gives_way_to_the_creator(account, annotations, user):
    assert read(labels=SPARK, annotations=annotations, env={"SPARK_USER": account}).task.username == user


def test_a_spark_pod_of_an_operator_or_a_stateful_set():
    labels = SPARK | {"sparkoperator.k8s.io/app-name": "etl", "spark-exec-id": "EXECID"}
    assert read(labels=labels).task == Task(engine="spark", workflow="etl", run_id="spark-1", step="executor")
    assert timeouts(body(labels=labels | {"spark-role": "driver"}), None) == []


def test_the_hubs_user_is_its_annotation_and_else_its_escaped_label():
    assert read(labels=HUB, annotations={"hub.jupyter.org/username": "A@example.com"}).task.username == "A@example.com"
    assert read(labels=HUB).task.username == "a-example-com---1a2b3c4d"


def test_a_dask_gateway_worker_is_no_notebook_but_has_its_user():
    labels = {"gateway.dask.org/cluster": "9a1f", "app.kubernetes.io/component": "dask-worker"}
    found = read(labels=labels | {"hub.jupyter.org/username": "user-a"})
    assert found.task == Task(engine="dask", username="user-a", run_id="9a1f", step="dask-worker")


def test_only_the_run_the_job_and_the_retry_leave_a_pipes_context():
    context = {"run_id": RUN, "job_name": "nightly", "retry_number": 2, "extras": {"token": "NEVER-STORE"}}
    variable = packed({"data": context})
    found = piped(variable)
    assert found.task == Task(engine="dagster", workflow="nightly", run_id=RUN, step="fit-model", attempt=2)
    assert "NEVER-STORE" not in repr(found) and variable not in repr(found)
    labelled = piped(variable, labels={"dagster/run-id": RUN, "dagster/op": "fit_model"})
    assert labelled.task == found.task._replace(step="fit_model")


@pytest.mark.parametrize(
    "variable",
    [
        packed({"bucket": "b", "key": "k"}),
        packed({"data": {"run_id": RUN, "extras": "x" * 2**20}}),
        packed({"data": {"run_id": {"token": "secret"}, "job_name": ["secret"], "retry_number": 2**40}}),
        packed({"data": []}),
        packed([]),
        packed(None),
        "eJwr",
        "not base64 é",
    ],
    ids=range(8),
)
def test_without_a_readable_context_a_pipes_pod_tells_the_start_of_its_run(variable):
    assert piped(variable).task == Task(engine="dagster", run_id=RUN[:18], step="fit-model")


@pytest.mark.parametrize(
    ("labels", "setting", "minutes"),
    [
        (HUB, "start_timeout", 1),
        (HUB | {"helm.sh/chart": "jupyterhub-4.3.1"}, "singleuser.startTimeout", 5),
        (SPARK, "dynamic allocation", None),
        ({"dask.org/cluster-name": "c"}, "idle_timeout", None),
    ],
)
def test_the_time_out_that_runs_while_it_waits(labels, setting, minutes):
    [found] = timeouts(body(labels=labels), None)
    assert setting in found.setting
    assert (found.expires_at and found.expires_at.minute) == minutes
