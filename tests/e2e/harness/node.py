"""A real kubelet and containerd in the node's namespaces, and a control plane that their pods can reach."""

import json
import os
import shutil

from gpuledger.kube.api import NODES
from gpuledger.sandbox import control_plane, nodes
from gpuledger.sandbox.processes import Workspace
from tests.e2e.harness import images, namespaces
from tests.e2e.harness.debian import TOOL_ENVIRONMENT, TOOLS
from tests.e2e.harness.files import run
from tests.e2e.harness.namespaces import API_ADDRESS, NODE_ADDRESS, NODE_NAME
from tests.support.control_plane import ControlPlane

INSTANCE_TYPE = "p4d.24xlarge"
GPUS = 8
POD_NETWORK = "10.2.0.0/16"

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox_image}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{tools}/usr/lib/cni", conf_dir = "{directory}/cni"}}
"""
_BRIDGE = {"type": "bridge", "isDefaultGateway": True, "ipam": {"type": "host-local", "subnet": POD_NETWORK}}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "authorization": {"mode": "AlwaysAllow"},
    # The node may not touch cgroups, the firewall or the machine's disks, and has no DNS.
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "evictionHard": {},
    "volumeStatsAggPeriod": "5s",  # How soon a full volume is noticed.
    "resolvConf": "",
    "imageGCHighThresholdPercent": 100,  # An image that was collected could not be pulled again.
}


def reachable_control_plane():
    return ControlPlane(
        port=443,
        addresses=[API_ADDRESS],
        run_own_pods=True,
        controllers=[*control_plane.CONTROLLERS, "endpoint", "endpointslice", "root-ca-cert-publisher"],
        apiserver_flags=[
            "--bind-address=0.0.0.0",  # Of the node's network, which leads nowhere.
            "--enable-aggregator-routing=true",  # With no kube-proxy, a webhook's Service is reached by its endpoints.
            "--kubelet-preferred-address-types=InternalIP",
        ],
    )


class Node:
    """`with Node(plane) as node:` gives a Ready node that has the images. Its GPUs are a number in its status."""

    def __init__(self, plane):
        self._plane = plane
        self._inside = namespaces.inside()
        self._workspace = Workspace()
        self._directory = self._workspace.directory

    def __enter__(self):
        self._write_settings()
        self.containerd = self._spawn("containerd", "containerd", f"--config={self._directory}/containerd.toml")
        self.containerd.wait_until(lambda: "containerd successfully booted" in self.containerd.log())
        for archive in images.ARCHIVES.iterdir():
            self.run("ctr", "--namespace=k8s.io", "images", "import", archive)
        self.kubelet = self._spawn(
            "kubelet",
            self._plane.bin / "kubelet",
            f"--config={self._directory}/kubelet.json",
            f"--kubeconfig={self._directory}/kubeconfig",
            f"--node-ip={NODE_ADDRESS}",
        )
        self.kubelet.wait_until(self._is_ready)
        self._add_gpus()
        return self

    def __exit__(self, *exception):
        """Containers outlive containerd. They end with the namespaces."""
        self._workspace.close()

    def run(self, *command):
        """Runs a command as the node's root, and returns its output."""
        return run(*self._inside, *command, env=TOOL_ENVIRONMENT)

    def kill(self, pod):
        """`kill -9` for the pod's first container, with no word to Kubernetes."""
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        self.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container)

    def _write_settings(self):
        ca_file = shutil.copy(self._plane.ca_file, self._directory)
        settings = {
            "containerd.toml": _CONTAINERD.format(sandbox_image=images.BUSYBOX, tools=TOOLS, directory=self._directory),
            "cni/pods.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [_BRIDGE]}),
            "kubelet.json": json.dumps(_KUBELET | {"authentication": {"x509": {"clientCAFile": ca_file}}}),
            "kubeconfig": self._plane.kubeconfig.read_text().replace(str(self._plane.ca_file), ca_file),
        }
        (self._directory / "cni").mkdir()
        for name, text in settings.items():
            self._workspace.write(name, text)
        for path in (self._directory, *self._directory.rglob("*")):
            os.chown(path, namespaces.ROOT_ID, namespaces.ROOT_ID)

    def _spawn(self, name, *command):
        environment = TOOL_ENVIRONMENT | {"TMPDIR": "/run"}  # runc writes a file for each exec, and /tmp is read-only.
        return self._workspace.spawn(name, [*self._inside, *command], env=environment)

    def _status(self):
        return (self._plane.api.find(f"{NODES}/{NODE_NAME}") or {}).get("status", {})

    def _is_ready(self):
        return any(
            each["type"] == "Ready" and each["status"] == "True" for each in self._status().get("conditions", [])
        )

    def _add_gpus(self):
        """The kubelet copies them to `allocatable`, and from then on admits pods against them."""
        simulated, path = nodes.node(NODE_NAME, INSTANCE_TYPE), f"{NODES}/{NODE_NAME}"
        labels = {key: value for key, value in simulated["metadata"]["labels"].items() if key != "kubernetes.io/arch"}
        self._plane.api.patch(path, {"metadata": {"labels": labels}, "spec": simulated["spec"]})
        self._plane.api.patch(f"{path}/status", {"status": {"capacity": {"nvidia.com/gpu": str(GPUS)}}})
        self.kubelet.wait_until(lambda: self._status()["allocatable"].get("nvidia.com/gpu") == str(GPUS))
