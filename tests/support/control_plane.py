"""The sandbox's control plane and operator, with what only a test needs: staged faults, and the metrics."""

import os
import re
import secrets
import shutil
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from gpuledger.sandbox import control_plane, operator_process


class ControlPlane(control_plane.ControlPlane):
    @property
    def etcd_url(self):
        return self._etcd.url

    def kubeconfig_for(
        self, service_account=control_plane.OPERATOR_ACCOUNT, *, user=None, groups=(), server=None, token_file=None
    ):
        """A kubeconfig for the account `NAMESPACE/NAME`, or else for a plain `user`, who has a client certificate.

        `server` sends requests to another loopback address, such as a proxy's. With `token_file`, the account's token
        is written there and the kubeconfig points at it, so that a test can rotate it.
        """
        if user:
            return self._write_kubeconfig(self._certified(user, groups), server)
        if token_file:
            token_file.write_text(self.token_for(service_account))
            return self._write_kubeconfig({"tokenFile": str(token_file)}, server)
        return self._write_kubeconfig({"token": self.token_for(service_account)}, server)

    def restart_apiserver(self) -> None:
        """Kills it and starts it on the same port. Objects stay; open watches and the watch history go."""
        self.apiserver.kill()
        self.start_apiserver()

    def back_up_etcd(self) -> Path:
        """A snapshot for `restore_etcd`."""
        etcd, path = self._etcd, self.directory / f"etcd-{secrets.token_hex(4)}.snapshot"
        tls = [f"--cacert={etcd.ca_file}", f"--cert={etcd.pair.certificate}", f"--key={etcd.pair.key}"]
        self._snapshot("save", path, f"--endpoints={etcd.url}", *tls)
        return path

    def restore_etcd(self, backup: Path) -> None:
        """Puts every object back as it was, so resource versions go backwards and are given out again.

        All four servers restart on the same ports, as Kubernetes advises, since their caches hold the lost future.
        """
        for process in (self.controller_manager, self.scheduler, self.apiserver, self.etcd):
            process.kill()
        shutil.rmtree(self._etcd.data)
        self._snapshot("restore", backup, *self._etcd.member_flags)
        self._start()

    def restore(self) -> None:
        """Thaws whatever is frozen, and starts the API server if it was killed."""
        for process in (self.etcd, self.apiserver, self.scheduler, self.controller_manager):
            if process.exit_code is None:
                process.thaw()
        if self.apiserver.exit_code is not None:
            self.start_apiserver()

    def _spawn(self, program, *flags):
        return self._workspace.spawn(program, [self.bin / program, *flags], env={"GOGC": os.environ.get("GOGC", "")})

    def _snapshot(self, *arguments):
        etcdctl = self._workspace.spawn("etcdctl", [self.bin / "etcdctl", "snapshot", *arguments], env={})
        if etcdctl.wait():
            raise etcdctl.failure(f"could not {arguments[0]} a snapshot")


class Operator(operator_process.Operator):
    def metrics(self) -> dict[str, list[tuple[dict[str, str], float]]]:
        """For each sample name, such as `gpuledger_releases_total`, the labels and value of every series."""
        series: dict[str, list[tuple[dict[str, str], float]]] = {}
        for family in text_string_to_metric_families(self._get("/metrics").data.decode()):
            for sample in family.samples:
                series.setdefault(sample.name, []).append((sample.labels, sample.value))
        return series

    def metric_names(self) -> set[str]:
        """Also of those that have no series yet."""
        return set(re.findall(r"^# TYPE (\w+)", self._get("/metrics").data.decode(), re.MULTILINE))

    def metric(self, name: str, /, **labels: str) -> float | None:
        """The sum of the series that have these labels; None if there is none."""
        values = [value for found, value in self.metrics().get(name, []) if labels.items() <= found.items()]
        return sum(values) if values else None
