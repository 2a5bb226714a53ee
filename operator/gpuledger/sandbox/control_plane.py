"""Real etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback."""

import json
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from gpuledger.bundled import MANIFESTS
from gpuledger.errors import UserError
from gpuledger.kube.api import NAMESPACES, ApiError, ignoring, pod_path
from gpuledger.model.names import GATE, HOME_NAMESPACE
from gpuledger.model.values import Json
from gpuledger.sandbox import own_pods, programs
from gpuledger.sandbox.certificates import Authority
from gpuledger.sandbox.client import Client
from gpuledger.sandbox.etcd import Etcd
from gpuledger.sandbox.processes import LOOPBACK, Process, Workspace, environment_without

OPERATOR_ACCOUNT = f"{HOME_NAMESPACE}/gpuledger"

# Left out: node lifecycle, as simulated nodes send no heartbeat; and the pod collector, so that a pod can outlive its
# node for as long as a test needs.
CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "replicaset",
    "resourceclaim-controller",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "ttl-after-finished",
)
_CLIENT_QPS = 2000
_DRA_GATES = "--feature-gates=DRAExtendedResource=true"


class ControlPlane:
    """`with ControlPlane() as plane: plane.install_manifests()`. It starts with no nodes and has no kubelet.

    `api` is an administrator's client and `kubeconfig` the same for programs. `etcd`, `apiserver`, `scheduler` and
    `controller_manager` are processes that can be frozen. A proxy that ends TLS can present `serving`.
    `apiserver_flags` come last, so they override ours. The default lets a DeviceClass serve an extended resource.

    gpuledger's own Deployments and CronJob make no pods, unless `run_own_pods` is set for a real kubelet's sake.
    The API server's certificate is good for `addresses` as well as loopback.
    """

    etcd: Process
    apiserver: Process
    scheduler: Process
    controller_manager: Process

    def __init__(
        self,
        *,
        apiserver_flags: Sequence[str] = (_DRA_GATES,),
        controllers: Sequence[str] = CONTROLLERS,
        run_own_pods: bool = False,
        port: int | None = None,
        addresses: Sequence[str] = (),
    ) -> None:
        self.bin = programs.install(programs.KUBERNETES)
        self._apiserver_flags = apiserver_flags
        self._controllers = controllers
        self._run_own_pods = run_own_pods
        self._workspace = Workspace()
        self.directory = self._workspace.directory
        self.port = port or self._workspace.port()
        self.server = f"https://{LOOPBACK}:{self.port}"

        self._authority = Authority(self._workspace, "sandbox")
        self.ca_file = self._authority.certificate
        self.serving = self._authority.issue("kube-apiserver", addresses=addresses)
        self._token_signer = self._authority.issue("service-accounts")
        self._etcd = Etcd(self.bin, self._workspace)

        self.admin_token = secrets.token_hex(24)
        self.api = Client(self.server, self.ca_file, self.admin_token)
        self.kubeconfig = self._write_kubeconfig({"token": self.admin_token})
        # Under its real name, so that a Job's pods do not pass for ones that the administrator created.
        self._controllers_kubeconfig = self._write_kubeconfig(
            self._certified("system:kube-controller-manager", ["system:masters"])
        )

    def __enter__(self) -> Self:
        try:
            self._start()
            if not self._run_own_pods:
                own_pods.forbid(self.api, self.apiserver)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.api.close()
        self._workspace.close()

    def kubectl(
        self, *arguments: str | Path, input: str | None = None, kubeconfig: Path | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Runs the real kubectl, as the administrator unless given a kubeconfig. Read `.stdout`."""
        env = environment_without("KUBE") | {
            "KUBECONFIG": str(kubeconfig or self.kubeconfig),
            "KUBECACHEDIR": str(self.directory / "kubectl-cache"),
            "KUBERC": "off",
        }
        command = [self.bin / "kubectl", *arguments]
        done = subprocess.run(command, input=input or "", env=env, capture_output=True, text=True, timeout=180)
        if check and done.returncode:
            raise UserError(f"kubectl {' '.join(map(str, arguments))} failed: {done.stderr.strip()}")
        return done

    def install_manifests(self, directory: Path = MANIFESTS) -> None:
        """`kubectl apply -k`, then waits until the CRD is served."""
        self.kubectl("apply", "--openapi-patch=false", "-k", directory)  # Reading the schema takes it a second.
        self.apiserver.wait_until(self._crds_are_established)

    def create_namespace(self, name: str, labels: Mapping[str, str] | None = None) -> None:
        """Pods can be created in it at once."""
        self.api.create(NAMESPACES, {"metadata": {"name": name, "labels": dict(labels or {})}})
        with ignoring(409):  # The controller was quicker.
            self.api.create(f"{NAMESPACES}/{name}/serviceaccounts", {"metadata": {"name": "default"}})

    def gates_gpu_pods(self, namespace: str = "default") -> bool | None:
        """Whether a new GPU pod would get the gate, by a dry run. None if it would be refused."""
        container = {"name": "main", "image": "probe", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
        probe = {"metadata": {"generateName": "probe-"}, "spec": {"containers": [container]}}
        with suppress(ApiError):
            admitted = self.api.create(pod_path(namespace), probe, dryRun="All")
            return {"name": GATE} in admitted["spec"].get("schedulingGates", [])
        return None

    def token_for(self, service_account: str = OPERATOR_ACCOUNT) -> str:
        """A token of the existing account `NAMESPACE/NAME`."""
        namespace, name = service_account.split("/")
        path = f"{NAMESPACES}/{namespace}/serviceaccounts/{name}/token"
        return str(self.api.create(path, {"spec": {"expirationSeconds": 365 * 86400}})["status"]["token"])

    def operator_kubeconfig(self) -> Path:
        return self._write_kubeconfig({"token": self.token_for()})

    def start_apiserver(self) -> None:
        tokens = self._workspace.write("tokens.csv", f"{self.admin_token},admin,admin,system:masters\n")
        self.apiserver = self._spawn(
            "kube-apiserver",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.serving.certificate}",
            f"--tls-private-key-file={self.serving.key}",
            *self._etcd.apiserver_flags(),
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            f"--token-auth-file={tokens}",
            f"--client-ca-file={self.ca_file}",
            f"--kubelet-client-certificate={self.serving.certificate}",
            f"--kubelet-client-key={self.serving.key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._token_signer.key}",
            f"--service-account-signing-key-file={self._token_signer.key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",  # It refuses a loopback address.
            "--disable-admission-plugins=TaintNodesByCondition",  # No controller would lift the not-ready taint.
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            "--profiling=false",
            *self._apiserver_flags,
        )
        self.apiserver.wait_until(self._is_ready)

    def _start(self) -> None:
        self.etcd = self._etcd.start()
        self.start_apiserver()
        self._start_scheduler()
        self._start_controller_manager()

    def _start_scheduler(self) -> None:
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": _CLIENT_QPS, "burst": _CLIENT_QPS},
            "leaderElection": {"leaderElect": False},
        }
        path = self._workspace.write("scheduler.json", json.dumps(configuration))
        self.scheduler = self._spawn("kube-scheduler", f"--config={path}", "--secure-port=0", _DRA_GATES)

    def _start_controller_manager(self) -> None:
        self.controller_manager = self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self._controllers_kubeconfig}",
            f"--controllers={','.join(self._controllers)}",
            f"--root-ca-file={self.ca_file}",
            f"--kube-api-qps={_CLIENT_QPS}",
            f"--kube-api-burst={_CLIENT_QPS}",
            "--leader-elect=false",
            _DRA_GATES,
            "--secure-port=0",
        )
        self.controller_manager.wait_until(lambda: self.api.find(f"{NAMESPACES}/default/serviceaccounts/default"))

    def _spawn(self, program: str, *flags: str) -> Process:
        return self._workspace.spawn(program, [self.bin / program, *flags], env={})

    def _is_ready(self) -> bool:
        with suppress(ApiError):
            return self.api.text("/readyz") == "ok"
        return False

    def _crds_are_established(self) -> bool:
        return all(
            any(c["type"] == "Established" and c["status"] == "True" for c in crd["status"].get("conditions") or [])
            for crd in self.api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
        )

    def _certified(self, user: str, groups: Sequence[str]) -> Json:
        pair = self._authority.issue(user, groups)
        return {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}

    def _write_kubeconfig(self, credentials: Json, server: str | None = None) -> Path:
        cluster = {"server": server or self.server, "certificate-authority": str(self.ca_file)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": credentials}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        return self._workspace.write(f"kubeconfig-{secrets.token_hex(4)}", json.dumps(kubeconfig, indent=2))
