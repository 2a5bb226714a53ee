"""Waiting on what the queue shows."""

from gpuledger.sandbox.processes import environment_without
from tests.support.forks import run_program
from tests.support.waiting import eventually


def wait_queued(cluster, name, text="", namespace=None):
    """Returns the pod once it is marked Queued with this in its message. The operator has then decided on it."""

    def probe():
        pod = cluster.pod(name, namespace)
        assert pod["status"].get("reason") == "Queued" and text in pod["status"]["message"], pod["status"]
        return pod

    return eventually(probe)


def wait_status(cluster, quota, **expected):
    def probe():
        status = cluster.quota(quota).get("status", {})
        assert status and {key: status.get(key) for key in expected} == expected, status
        return status

    return eventually(probe)


def wait_conditions(cluster, quota, *kinds):
    """Besides MatchesNothing, which any team has until its first pod."""

    def probe():
        return {each["type"] for each in wait_status(cluster, quota)["conditions"]} - {"MatchesNothing"}

    eventually(probe, set(kinds))


def printed_statuses(cluster):
    """The STATUS column of `kubectl get pods`, by name."""
    lines = cluster.kubectl("get", "pods", "--no-headers").stdout.splitlines()
    return {line.split()[0]: line.split()[2] for line in lines}


def leads(operator):
    return operator.metric("gpuledger_leader") == 1


def replicas(cluster, count, **options):
    """The leader comes first."""
    leader = cluster.start_operator(**options)
    eventually(lambda: leads(leader))
    standbys = [cluster.start_operator(wait=False, **options) for _ in range(count - 1)]
    for standby in standbys:
        standby.wait_ready()
    return leader, *standbys


def gpuledger(cluster, *arguments, **options):
    """What the command prints, as the cluster's administrator."""
    env = environment_without("GPULEDGER_", "KUBE") | {
        "KUBECONFIG": str(options.get("kubeconfig", cluster.plane.kubeconfig))
    }
    done = run_program(*arguments, env=env)
    assert done.returncode == 0 or not options.get("check", True), done.stderr
    return done.stdout
