"""gpuledger on the real node, installed and changed with the commands that the docs give."""

import os
import shutil
import sys
from pathlib import Path

import yaml

from gpuledger.kube.api import pod_path
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.sandbox import programs
from gpuledger.sandbox.processes import LOOPBACK, environment_without
from tests.e2e.harness.files import ROOT, run
from tests.e2e.harness.namespaces import NODE_ADDRESS
from tests.install.installing import blocks_under
from tests.support.cluster import LEASE
from tests.support.helm import HELM
from tests.support.waiting import eventually

ROLLOUT_SECONDS = 170


class Installation:
    """`directory` is a copy of the checkout with the user's `my-cluster/`. `database_url` works from outside pods."""

    def __init__(self, plane, database_url, directory):
        self.plane = plane
        self.database_url = database_url
        self.directory = directory
        for name in ("crds", "manifests", "dashboards", "charts", "examples"):
            shutil.copytree(ROOT / name, directory / name, symlinks=True)
        (directory / "my-cluster").mkdir()

    @property
    def environment(self):
        """That of the cluster's admin, who has kubectl, psql, helm and gpuledger."""
        folders = [
            self.plane.bin,
            *map(programs.install, (programs.POSTGRES, HELM)),
            Path(sys.executable).parent,
            os.defpath,
        ]
        return environment_without("GPULEDGER_", "KUBE", "PG") | {
            "PATH": os.pathsep.join(map(str, folders)),
            "HOME": str(self.directory),
            "KUBECONFIG": str(self.plane.kubeconfig),
            "GPULEDGER_DATABASE_URL": self.database_url,
            "DATABASE_URL": self.database_url.replace(LOOPBACK, NODE_ADDRESS),
        }

    def shell(self, commands):
        """Runs commands in the checkout, such as a block from the docs, and returns their output."""
        return run("bash", "-ec", commands, cwd=self.directory, env=self.environment, timeout=300)

    def install(self):
        self.choose()
        self.shell(blocks_under("getting-started/kustomize.md", "Apply the manifests", "sh")[0])
        self.shell(blocks_under("getting-started/kustomize.md", "Connect the database", "sh")[0])
        self.wait_rolled_out()

    def choose(self, *components, **kustomization):
        """Writes the kustomization: the base, these of `manifests/components`, and any other fields."""
        kustomization["resources"] = ["../manifests/base"]
        kustomization["components"] = [f"../manifests/components/{name}" for name in components]
        (self.directory / "my-cluster/kustomization.yaml").write_text(yaml.safe_dump(kustomization))

    def apply(self, *components, **kustomization):
        self.choose(*components, **kustomization)
        self.shell("kubectl apply -k my-cluster/")
        self.wait_rolled_out()

    def restart(self):
        self.kubectl("rollout", "restart", "deployment/gpuledger")
        self.wait_rolled_out()

    def wait_rolled_out(self):
        """Until two replicas are ready, the old ones are gone, and GPU pods get the gate."""
        self.kubectl("rollout", "status", "deployment/gpuledger", f"--timeout={ROLLOUT_SECONDS}s")
        eventually(lambda: [_is_ready(pod) for pod in self.pods().values()], [True, True], timeout=ROLLOUT_SECONDS)
        eventually(self.plane.gates_gpu_pods)

    def kubectl(self, *arguments, **options):
        return self.plane.kubectl("--namespace", HOME_NAMESPACE, *arguments, **options)

    def pods(self, component="operator"):
        """By name."""
        found = self.plane.api.list(pod_path(HOME_NAMESPACE), labelSelector=f"app.kubernetes.io/component={component}")
        return {pod["metadata"]["name"]: pod for pod in found}

    def lease_holder(self):
        return self.plane.api.get(LEASE)["spec"].get("holderIdentity") or ""

    def leader(self):
        """The pod that holds the Lease, once one does."""

        def holder():
            identity = self.lease_holder()
            return next((pod for name, pod in self.pods().items() if identity.startswith(name)), None)

        return eventually(holder)

    def logs(self):
        selector = "--selector=app.kubernetes.io/name=gpuledger"
        return self.kubectl("logs", selector, "--prefix", "--tail=60", "--ignore-errors", check=False).stdout


def _is_ready(pod):
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]
