"""`gpuledger sandbox`."""

import time
from contextlib import suppress
from importlib.util import find_spec

from gpuledger.errors import UserError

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


def sandbox() -> None:
    """Try gpuledger on this machine: a real control plane and Postgres, simulated GPU nodes, and the operator."""
    if not (find_spec("rattler") and find_spec("psutil")):
        raise UserError("The sandbox needs the `sandbox` extra. In a checkout, run: pip install '.[sandbox]'")
    from gpuledger.sandbox.whole import interrupt_on_signals, running

    interrupt_on_signals()
    print("Starting Kubernetes, Postgres and the operator on loopback...", flush=True)
    with suppress(KeyboardInterrupt), running() as box:
        welcome = _WELCOME.format(
            setup=box.write_shell_setup(),
            first_try=box.write_first_try(),
            log=box.operator.log_path,
            metrics=box.operator.metrics_url,
        )
        print(welcome, flush=True)
        while True:
            box.check()
            time.sleep(1)
