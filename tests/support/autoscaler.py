"""A stand-in for a node autoscaler. Like the real ones, it acts only on pods that the scheduler has turned down."""

import threading
from contextlib import contextmanager, suppress

from gpuledger.kube.api import ApiError
from gpuledger.model.gpus.resources import GpuResources, pod_request
from gpuledger.model.nodes.node import read_node
from gpuledger.model.pods.constraints import read_constraints
from gpuledger.model.values import quantity
from tests.support.builders import node


def is_unschedulable(body):
    return any(each.get("reason") == "Unschedulable" for each in body["status"].get("conditions", ()))


@contextmanager
def autoscaler(cluster, *instance_types):
    """Adds a node of the first type that suits each such pod. Gives the type that was added for each, by its name."""
    added, stop = {}, threading.Event()

    def suits(instance_type, spec):
        body = node("template", instance_type)
        fits = all(
            amount <= quantity(body["status"]["allocatable"].get(name)) for name, amount in pod_request(spec).items()
        )
        return fits and read_constraints(spec).allow(read_node(body, GpuResources()))

    def run():
        while not stop.wait(0.2):
            with suppress(ApiError):
                for name, body in cluster.pods().items():
                    suitable = (each for each in instance_types if suits(each, body["spec"]))
                    if name not in added and is_unschedulable(body) and (instance_type := next(suitable, None)):
                        added[name] = instance_type
                        cluster.create(node(f"for-{name}", instance_type))

    (thread := threading.Thread(target=run)).start()
    try:
        yield added
    finally:
        stop.set()
        thread.join()
