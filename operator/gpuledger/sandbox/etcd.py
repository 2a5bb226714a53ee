"""The control plane's etcd."""

from pathlib import Path

from gpuledger.sandbox.certificates import Authority
from gpuledger.sandbox.processes import LOOPBACK, Process, Workspace


class Etcd:
    def __init__(self, bin: Path, workspace: Workspace) -> None:
        self._bin = bin
        self._workspace = workspace
        self.data = workspace.directory / "etcd"
        self.url, self._peer_url = (f"https://{LOOPBACK}:{workspace.port()}" for _ in range(2))
        self.member_flags = [
            f"--data-dir={self.data}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
        ]
        authority = Authority(workspace, "etcd")  # It has its own, or any user's certificate would open etcd.
        self.ca_file = authority.certificate
        self.pair = authority.issue("etcd")

    def apiserver_flags(self) -> list[str]:
        return [
            f"--etcd-servers={self.url}",
            f"--etcd-cafile={self.ca_file}",
            f"--etcd-certfile={self.pair.certificate}",
            f"--etcd-keyfile={self.pair.key}",
        ]

    def start(self) -> Process:
        tls = [
            f"cert-file={self.pair.certificate}",
            f"key-file={self.pair.key}",
            f"trusted-ca-file={self.ca_file}",
            "client-cert-auth",
        ]
        flags = [
            *self.member_flags,
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self._peer_url}",
            *(f"--{side}{flag}" for side in ("", "peer-") for flag in tls),
            "--election-timeout=500",  # A lone member still waits for an election before it serves.
            "--logger=zap",
        ]
        self._workspace.write("etcd.log", "")  # An earlier run's log would say that this one is ready.
        process = self._workspace.spawn("etcd", [self._bin / "etcd", *flags], env={})
        # An API server that finds no etcd backs off for a second or more.
        process.wait_until(lambda: "serving client traffic" in process.log())
        return process
