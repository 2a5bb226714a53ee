"""Asks the gpuledger operator which machine a task is on. This travels in the code package, so images need nothing."""

import json
import os
import sys
import threading
import time
from urllib.request import ProxyHandler, build_opener

from metaflow import metaflow_config
from metaflow.decorators import StepDecorator
from metaflow.metadata_provider import MetaDatum

FACTS = ("instance_type", "instance_id", "zone", "gpu_model", "capacity_type")
PATIENCE_SECONDS = 3
_PAUSE_SECONDS = 0.5
_MAX_BYTES = 65536


class MachineDecorator(StepDecorator):
    name = "gpuledger"
    defaults = {"url": None}  # noqa: RUF012

    def init(self):
        # As an attribute, the setting reaches the pod from where the flow is run or deployed.
        self.attributes["url"] = self.attributes["url"] or metaflow_config.GPULEDGER_URL

    def task_pre_step(self, step_name, task_datastore, metadata, run_id, task_id, flow, graph, retry_count, *_, **__):
        if not (pod_uid := os.environ.get("METAFLOW_KUBERNETES_POD_ID")):
            return
        try:
            machine = look_up(self.attributes["url"], pod_uid)
            fields = {f"gpuledger-{fact.replace('_', '-')}": machine.get(fact) for fact in FACTS}
            tags = [f"attempt_id:{retry_count}"]
            entries = [MetaDatum(field, str(value), field, tags) for field, value in fields.items() if value]
            metadata.register_metadata(run_id, step_name, task_id, entries)
        except Exception as error:  # The step matters more.
            print(f"gpuledger: this task's machine is not saved: {error}", file=sys.stderr)


def look_up(url, pod_uid):
    """In a thread, as no time-out covers a name's resolution. The operator may see the pod a moment after it starts."""
    until, outcomes = time.monotonic() + PATIENCE_SECONDS, [TimeoutError("the operator did not answer")]

    def keep_asking():
        while isinstance(outcomes[-1], Exception) and time.monotonic() < until:
            try:
                with build_opener(ProxyHandler({})).open(address, timeout=PATIENCE_SECONDS) as response:
                    outcomes.append(json.loads(response.read(_MAX_BYTES)))
            except Exception as error:
                outcomes.append(error)
                time.sleep(_PAUSE_SECONDS)

    address = f"{url.rstrip('/')}/machine/{pod_uid}"
    thread = threading.Thread(target=keep_asking, daemon=True)
    thread.start()
    thread.join(PATIENCE_SECONDS)
    if isinstance(outcome := outcomes[-1], Exception):
        raise outcome
    return outcome
