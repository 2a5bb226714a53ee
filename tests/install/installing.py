"""Installs a kustomization, and runs what its Deployment would run."""

import os
import re
import subprocess
import sys
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest
import yaml

from gpuledger.kube.api import QUOTAS, ApiError, pod_path
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.planning.schema import problems_of
from gpuledger.sandbox.client import Client
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
MANIFESTS = ROOT / "manifests"
OVERLAYS = MANIFESTS / "overlays"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{HOME_NAMESPACE}/deployments"
SECRETS = f"/api/v1/namespaces/{HOME_NAMESPACE}/secrets"
WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gpuledger"


def rendered(plane, directory):
    return list(yaml.safe_load_all(plane.kubectl("kustomize", directory).stdout))


def environment_of(plane, deployment="gpuledger"):
    """The installed Deployment's variables, with Secrets looked up as a kubelet does."""
    (container,) = plane.api.get(f"{DEPLOYMENTS}/{deployment}")["spec"]["template"]["spec"]["containers"]
    environment = {}
    for variable in container["env"]:
        if "valueFrom" not in variable:
            environment[variable["name"]] = variable["value"]
            continue
        reference = variable["valueFrom"]["secretKeyRef"]
        if secret := plane.api.find(f"{SECRETS}/{reference['name']}"):
            environment[variable["name"]] = b64decode(secret["data"][reference["key"]]).decode()
        else:
            assert reference.get("optional"), f"the pod would wait for the Secret {reference['name']}"
    return environment


def start_as_deployed(cluster, **changes):
    """With the operator's own default for admission, in place of that of the tests."""
    environment = environment_of(cluster.plane) | {"GPULEDGER_LISTEN_ADDRESS": "127.0.0.1"}
    return cluster.start_operator(env={"GPULEDGER_ADMISSION": "", **environment, **changes})


def start_with(cluster, admission, **changes):
    """Returns once "webhook" or "policy" is what admits pods. With the policy, the operator is dead by then."""
    operator = start_as_deployed(cluster, GPULEDGER_ADMISSION=admission, **changes)
    if admission == "policy":
        wait_for_the_policy(cluster)
        operator.kill()
    return operator


def wait_for_the_policy(cluster):
    """Until the operator has seen it work, and has left it the jobs of the webhook."""

    def is_left_to_it():
        names = [each["name"] for each in cluster.api.get(WEBHOOK).get("webhooks", [])]
        return names and "creator.gpuledger.io" not in names

    eventually(is_left_to_it)


def client_of(plane, service_account):
    return Client(plane.server, plane.ca_file, plane.token_for(service_account))


def admitted(api, namespace, body):
    """The pod as the API server would store it, or None if it would be refused."""
    try:
        return api.create(pod_path(namespace), body, dryRun="All")
    except ApiError as error:
        if error.status not in (403, 500):
            raise
        return None


def tried(plane, quota, **options):
    """The quota as the API server would store it. `gpuledger simulate`, which has no server, must judge it alike."""
    try:
        stored = plane.api.create(QUOTAS, quota, dryRun="All", **options)
    except ApiError:
        assert problems_of(quota)
        raise
    assert problems_of(quota) == []
    return stored


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        call(*arguments, **options)
    return caught.value


def blocks_under(page, heading, language):
    """The fenced blocks in one section of a page, so that tests run what the docs say."""
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1].split("\n##")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def run_as_written(plane, commands, directory):
    """Runs a `sh` block from the docs as the cluster's admin."""
    environment = {
        "PATH": os.pathsep.join([str(plane.bin), str(Path(sys.executable).parent), os.defpath]),
        "KUBECONFIG": str(plane.kubeconfig),
        "HOME": str(directory),
        "PYTHONPATH": str(ROOT / "operator"),
    }
    subprocess.run(["sh", "-ec", commands], cwd=directory, env=environment, check=True, timeout=300)


def placed(database_url, namespace):
    """Each recorded pod's node."""
    with closing(psycopg2.connect(database_url)) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT pod_name, node_name FROM gpuledger.placements WHERE namespace = %s", [namespace])
        return dict(cursor.fetchall())
