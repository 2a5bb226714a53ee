"""A test's share of the control plane: a namespace of its own, and everything put back afterwards."""

import re
import secrets
from contextlib import ExitStack
from typing import ClassVar

from gpuledger.kube.api import (
    ADMISSION,
    CLAIM_TEMPLATES,
    CLAIMS,
    DEVICE_CLASSES,
    NAMESPACES,
    NODES,
    PODS,
    QUOTAS,
    SLICES,
    ignoring,
    pod_path,
)
from gpuledger.model.names import GATE, HOME_NAMESPACE
from gpuledger.sandbox import lifecycle
from gpuledger.sandbox.client import collection_path, object_path
from gpuledger.sandbox.kubelet import Kubelet
from tests.support.control_plane import Operator
from tests.support.forks import Forked
from tests.support.waiting import consistently, eventually

WEBHOOKS = (
    f"{ADMISSION}/v1/mutatingwebhookconfigurations",
    f"{ADMISSION}/v1/validatingwebhookconfigurations",
)
POLICIES = (
    f"{ADMISSION}/v1beta1/mutatingadmissionpolicybindings",
    f"{ADMISSION}/v1beta1/mutatingadmissionpolicies",
    f"{ADMISSION}/v1/validatingadmissionpolicybindings",
    f"{ADMISSION}/v1/validatingadmissionpolicies",
)
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{HOME_NAMESPACE}/leases/gpuledger"
# Removed after a test, in this order, unless they were there before it.
SWEPT = (
    *POLICIES,
    *WEBHOOKS,
    "/apis/batch/v1/cronjobs",
    "/apis/batch/v1/jobs",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/apps/v1/statefulsets",
    PODS,
    *(CLAIMS, CLAIM_TEMPLATES, SLICES, DEVICE_CLASSES),
    QUOTAS,
    NODES,
    "/apis/scheduling.k8s.io/v1/priorityclasses",
)
NAMESPACED_KINDS = {
    *("Pod", "Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet"),
    *("ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding", "ResourceQuota"),
    *("ResourceClaim", "ResourceClaimTemplate"),
}
_RELOAD_SECONDS = 1.5  # The API server may still be loading a policy that is gone, and looks again each second.
_PART_OF = "app.kubernetes.io/part-of"
_MAY_NOT_GATE = re.compile("record.only|gate.namespaces", re.IGNORECASE)


class ForkedOperator(Forked, Operator):
    pass


class Cluster:
    """It starts with no nodes, no quotas, no operator and no kubelet.

    cluster.create(node("n1"), quota("cap", 1))
    operator = cluster.start_operator(database_url=database_url)
    cluster.create(pod("a"), pod("b"))
    lifecycle.start(cluster.api, cluster.wait_bound("a"))    # or cluster.start_kubelet()
    assert cluster.held() == {"b"}
    """

    open: ClassVar[list["Cluster"]] = []

    def __init__(self, plane, spared_namespace=None, operator_class=ForkedOperator):
        """Nothing is removed from `spared_namespace` afterwards, nor what the operator that runs there has made."""
        self.plane = plane
        self._operator_class = operator_class
        self._spared = {spared_namespace} if spared_namespace else set()
        self.api = plane.api
        self.operators = []
        self._running = ExitStack()
        self._found = {item["metadata"]["uid"] for path in SWEPT for item in self._list(path)}
        self.namespace = self.new_namespace()

    def new_namespace(self, labels=None):
        """Returns its name, which is new each time: deleting a namespace takes seconds, so none is deleted."""
        name = f"test-{secrets.token_hex(4)}"
        self.plane.create_namespace(name, labels)
        return name

    def ensure_namespace(self, name):
        """For a fixed name, which an earlier test on this control plane may have used."""
        if not self.api.find(f"{NAMESPACES}/{name}"):
            self.plane.create_namespace(name)

    def create(self, *bodies):
        """Creates them in order, by default in the test's namespace, and returns the last as stored."""
        for body in bodies:
            if body["kind"] in NAMESPACED_KINDS:
                body = {**body, "metadata": {"namespace": self.namespace, **body["metadata"]}}
            created = self.api.create(collection_path(body), body)
        return created

    def kubectl(self, *arguments, **options):
        """In the test's namespace. Read `.stdout`."""
        return self.plane.kubectl("--namespace", self.namespace, *arguments, **options)

    def pod(self, name, namespace=None):
        return self.api.get(pod_path(namespace or self.namespace, name))

    def pods(self, namespace=None):
        """By name."""
        return {pod["metadata"]["name"]: pod for pod in self.api.list(pod_path(namespace or self.namespace))}

    def quota(self, name):
        return self.api.get(f"{QUOTAS}/{name}")

    def held(self, namespace=None):
        """The names of the pods that have our gate."""
        pods = self.pods(namespace)
        return {name for name, pod in pods.items() if {"name": GATE} in pod["spec"].get("schedulingGates", [])}

    def wait_bound(self, name, namespace=None):
        """Returns the pod once the scheduler has given it a node."""
        eventually(lambda: self.pod(name, namespace)["spec"].get("nodeName"))
        return self.pod(name, namespace)

    def run_to_end(self, name, exit_code=0, reason=None, namespace=None):
        """Waits until the pod is bound, then starts and finishes it."""
        started = lifecycle.start(self.api, self.wait_bound(name, namespace))
        return lifecycle.finish(self.api, started, exit_code, reason)

    def remove(self, body):
        """Deletes a stored object at once, whatever its grace period and finalizers."""
        with ignoring(404):
            left = self.api.delete(object_path(body), gracePeriodSeconds=0, propagationPolicy="Background")
            if left["metadata"].get("finalizers"):
                self.api.patch(object_path(body), {"metadata": {"finalizers": None}})

    def start_kubelet(self, **options):
        """Runs every bound pod until the test ends. The options are `Kubelet`'s."""
        return self._running.enter_context(Kubelet(self.api, **options))

    def start_operator(self, *flags, wait=True, **options):
        """Starts an `Operator`, which has the options, and stops it after the test.

        It waits until the operator is ready and, unless a flag limits that, until new GPU pods get the gate.
        Unless told otherwise it makes no admission policy, which takes seconds to load and to unload.
        """
        options["env"] = {"GPULEDGER_ADMISSION": "webhook", **options.get("env", {})}
        operator = self._running.enter_context(self._operator_class(self.plane, *flags, **options))
        self.operators.append(operator)
        if wait:
            operator.wait_ready()
            settings = " ".join([*flags, *map("=".join, options["env"].items())])
            if not _MAY_NOT_GATE.search(settings):
                operator.wait_until(lambda: self.plane.gates_gpu_pods(self.namespace))
        return operator

    def reset_operators(self):
        """Kills them, empties the webhook configuration and frees the Lease, so that the next one leads at once."""
        for operator in self.operators:
            operator.kill()
        for path in WEBHOOKS:
            for configuration in self._list(path):
                if configuration.get("webhooks"):
                    self.api.patch(object_path(configuration), {"webhooks": None})
        had_policy = bool(self._list(POLICIES[0]))
        self._sweep(POLICIES)
        with ignoring(404):
            self.api.delete(LEASE)
        if not self._list(POLICIES[0]):  # A policy from before the test goes on adding the gate.
            seconds = _RELOAD_SECONDS if had_policy else 0
            eventually(self.plane.gates_gpu_pods, False)
            eventually(lambda: consistently(self.plane.gates_gpu_pods, False, seconds=seconds), None)

    def __enter__(self):
        Cluster.open.append(self)
        return self

    def __exit__(self, *exception):
        Cluster.open.remove(self)
        self.plane.restore()
        self._running.close()
        if self.operators:
            self.reset_operators()
        self._sweep(SWEPT)

    def _sweep(self, paths):
        for path in paths:
            for item in self._list(path):
                metadata = item["metadata"]
                is_installed = self._spared and metadata.get("labels", {}).get(_PART_OF) == "gpuledger"
                if not (metadata["uid"] in self._found or metadata.get("namespace") in self._spared or is_installed):
                    self.remove(item)

    def _list(self, path):
        with ignoring(404):
            return self.api.list(path)
        return []
