"""`gpuledger sandbox`."""

import time
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.errors import UserError

if TYPE_CHECKING:
    from gpuledger.sandbox.launch import Sandbox

_WELCOME = """
The sandbox is ready. In another terminal, point kubectl, psql and gpuledger at it:

  source {setup}

Then run five GPU tasks against a quota of two:

  kubectl apply -f {first_try}
  kubectl get pods
  kubectl get gpuquota
  psql -c 'SELECT pod_name, state, node_name, gpu_model, queued_seconds FROM gpuledger.placements'

Operator's log: {log}
Metrics:        {metrics}/metrics

Ctrl-C stops everything and deletes the data."""


_BUSY_WELCOME = """
The sandbox is ready, and three simulated teams share a pool. Open these in a browser:

  {site}
  {site}run?id={foreach}
  {site}usage

Or, in another terminal:

  source {setup}
  kubectl get gpuquota -o wide
  gpuledger queue
  gpuledger compare {foreach}
  gpuledger report --by project

Operator's log: {log}
Prometheus:     {prometheus}

Ctrl-C stops everything and deletes the data."""


def sandbox(
    busy: Annotated[
        bool, typer.Option("--busy", help="Add simulated teams in a pool, a week of sample history, and the web site.")
    ] = False,
) -> None:
    """Try gpuledger on this machine: a real control plane and Postgres, simulated GPU nodes, and the operator."""
    if not all(map(find_spec, ("psutil", "rattler", "trustme"))):
        raise UserError("The sandbox needs the `sandbox` extra. In a checkout, run: pip install '.[sandbox]'")
    from gpuledger.sandbox.launch import interrupt_on_signals

    interrupt_on_signals()
    print("Starting Kubernetes, Postgres and the operator on loopback...", flush=True)
    with suppress(KeyboardInterrupt):
        if busy:
            _run_busy()
        else:
            _run_empty()


def _run_empty() -> None:
    from gpuledger.sandbox.launch import running

    with running() as box:
        _stay_up(box, _WELCOME, first_try=box.write_first_try(), metrics=box.operator.metrics_url)


def _run_busy() -> None:
    from gpuledger.sandbox.busy import busy
    from gpuledger.sandbox.sample_history import FOREACH_RUN

    with busy() as (box, site):
        _stay_up(box, _BUSY_WELCOME, site=site, foreach=FOREACH_RUN, prometheus=box.prometheus_url)


def _stay_up(box: "Sandbox", welcome: str, **places: object) -> None:
    print(welcome.format(setup=box.write_shell_setup(), log=box.operator.log_path, **places), flush=True)
    while True:
        box.check()
        time.sleep(1)
