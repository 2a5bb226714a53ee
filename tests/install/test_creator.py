"""Admission writes who created a GPU pod or Job, by the webhook and by the policy alike."""

import json

import pytest

from gpuledger.kube.api import NAMESPACES
from gpuledger.model.names import CREATED_BY
from tests.install.installing import admitted, client_of, start_with
from tests.support.builders import naming, pod
from tests.support.waiting import eventually

CLAIMS = [{"name": "gpu", "resourceClaimTemplateName": "one"}]


def job(name, body):
    template = {"metadata": {"annotations": body["metadata"]["annotations"] or None}, "spec": body["spec"]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template}}


GPU_JOBS = {
    "plain": pod("p"),
    "annotated": pod("p", annotations={"note": "kept"}),
    "copied": pod("p", annotations={CREATED_BY: "bob"}),
    "claims": pod("p", 0, resourceClaims=CLAIMS),
    "fraction": pod("p", 0, annotations={"gpu-fraction": "0.5"}),
}


def creator(body):
    return body["metadata"].get("annotations", {}).get(CREATED_BY)


def listed(items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


@pytest.mark.parametrize("admission", ["webhook", "policy"])
def test_a_persons_gpu_pods_and_jobs_get_their_name(cluster, admission):
    account = f"{cluster.namespace}/default"
    subjects = ("--user=alice", f"--serviceaccount={account.replace('/', ':')}")
    cluster.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", *subjects)
    alice = cluster.plane.kubeconfig_for(user="alice")
    operator = start_with(cluster, admission)

    def as_alice(verb, items, *flags):
        return cluster.kubectl(verb, *flags, "-f", "-", input=listed(items), kubeconfig=alice)

    forged = {CREATED_BY: "bob"}
    direct = [pod("own"), pod("forged", annotations=forged), naming("n1", pod("pinned", annotations=forged))]
    owned = pod("owned", annotations=forged)
    owner = cluster.api.get(f"{NAMESPACES}/{cluster.namespace}")["metadata"]
    owned["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Namespace", "name": owner["name"], "uid": owner["uid"], "controller": True}
    ]
    as_alice("create", [*direct, owned, pod("cpu", 0)])
    by_the_superuser = admitted(cluster.api, cluster.namespace, owned | {"metadata": owned["metadata"] | {"name": "p"}})
    assert creator(by_the_superuser) == "bob"
    creators = {name: creator(body) for name, body in cluster.pods().items()}
    assert creators == dict.fromkeys(("own", "forged", "pinned", "owned"), "alice") | {"cpu": None}

    for server_side in ("false", "true"):
        jobs = [job(f"{name}-{server_side}", body) for name, body in (GPU_JOBS | {"cpu": pod("p", 0)}).items()]
        flag = f"--server-side={server_side}"
        as_alice("apply", jobs, flag)
        assert as_alice("diff", jobs, flag).stdout == ""
        as_alice("apply", jobs, flag)

    def creators_by_job():
        of_jobs = (each for each in cluster.pods().values() if "job-name" in each["metadata"].get("labels", {}))
        return {each["metadata"]["labels"]["job-name"]: creator(each) for each in of_jobs}

    expected = dict.fromkeys(GPU_JOBS, "alice") | {"cpu": None}
    eventually(creators_by_job, {f"{name}-{how}": who for name, who in expected.items() for how in ("false", "true")})

    robot, jobs_path = client_of(cluster.plane, account), f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs"
    assert creator(admitted(robot, cluster.namespace, pod("p"))) is None
    assert creator(robot.create(jobs_path, job("j", pod("p")), dryRun="All")["spec"]["template"]) is None

    if admission == "webhook":
        operator.kill()
        as_alice("create", [job("in-an-outage", pod("p"))])
        assert creator(cluster.api.get(f"{jobs_path}/in-an-outage")["spec"]["template"]) is None
