"""Starts all the parts together, for `gpuledger sandbox` and the demo."""

import shlex
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuledger.kube.api import NODES
from gpuledger.model.values import Json
from gpuledger.sandbox.control_plane import ControlPlane
from gpuledger.sandbox.kubelet import Kubelet
from gpuledger.sandbox.nodes import fleet
from gpuledger.sandbox.operator_process import Operator
from gpuledger.sandbox.postgres import USER, Postgres
from gpuledger.sandbox.processes import LOOPBACK, Process

DATABASE = "gpuledger"
PULL_SECONDS = 2


@dataclass(frozen=True)
class Sandbox:
    plane: ControlPlane
    postgres: Postgres
    kubelet: Kubelet
    operator: Operator
    prometheus_url: str | None = None
    more_processes: tuple[Process, ...] = ()

    @property
    def database_url(self) -> str:
        return self.postgres.url(DATABASE)

    @property
    def client_environment(self) -> dict[str, str]:
        """What points kubectl, psql and gpuledger at this sandbox."""
        return {
            "KUBECONFIG": str(self.plane.kubeconfig),
            "KUBECACHEDIR": str(self.plane.directory / "kubectl-cache"),
            "GPULEDGER_DATABASE_URL": self.database_url,
            "PGHOST": LOOPBACK,
            "PGPORT": str(self.postgres.port),
            "PGUSER": USER,
            "PGPASSWORD": self.postgres.password,
            "PGDATABASE": DATABASE,
            **({"GPULEDGER_PROMETHEUS_URL": self.prometheus_url} if self.prometheus_url else {}),
        }

    def write_shell_setup(self) -> Path:
        """A file to `source`, which also puts kubectl and psql on the PATH. The password stays off the screen."""
        clients = self.plane.directory / "bin"
        clients.mkdir()
        for program in (self.plane.bin / "kubectl", self.postgres.bin / "psql"):
            (clients / program.name).symlink_to(program)
        lines = [f"export {name}={shlex.quote(value)}" for name, value in self.client_environment.items()]
        path = self.plane.directory / "env"
        path.write_text("\n".join([*lines, f'export PATH={shlex.quote(str(clients))}:"$PATH"', ""]))
        return path

    def write_first_try(self) -> Path:
        return Path(shutil.copy(Path(__file__).with_name("try.yaml"), self.plane.directory))

    def check(self) -> None:
        """Raises if one of its programs has exited, or a kubelet would restart the operator."""
        plane = self.plane
        servers = (plane.etcd, plane.apiserver, plane.scheduler, plane.controller_manager, self.postgres.process)
        for process in (*servers, self.operator, *self.more_processes):
            if process.exit_code is not None:
                raise process.failure(f"exited with code {process.exit_code}")
        if self.operator.status("/healthz") == 500:
            raise self.operator.failure("has stopped working")


@contextmanager
def running(
    nodes: Sequence[Json] | None = None,
    *,
    operator_flags: Sequence[str] = (),
    run_commands_with: Mapping[str, str] | None = None,
) -> Iterator[Sandbox]:
    """Yields once GPU pods are gated and the ledger's views exist. `run_commands_with` is the `Kubelet`'s."""
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane())
        postgres = stack.enter_context(Postgres())
        plane.install_manifests()
        for node in fleet() if nodes is None else nodes:
            plane.api.create(NODES, node)
        kubelet = Kubelet(plane.api, pull_seconds=PULL_SECONDS, run_commands_with=run_commands_with)
        stack.enter_context(kubelet)
        database_url = postgres.create_database(DATABASE)
        operator = Operator(plane, "--cluster-name=sandbox", *operator_flags, database_url=database_url)
        stack.enter_context(operator)
        operator.wait_ready()
        operator.wait_until(plane.gates_gpu_pods)
        operator.wait_until(lambda: postgres.has_relation(DATABASE, "gpuledger.placements"))
        yield Sandbox(plane, postgres, kubelet, operator)


def interrupt_on_signals() -> None:
    """Makes SIGTERM and a closed terminal act like Ctrl-C, so that everything is stopped in order."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
