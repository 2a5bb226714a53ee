"""Registers a workflow that maps one GPU task twice, and starts the execution that the argument names."""

import sys

from flytekit import Resources, map_task, task, workflow
from flytekit.configuration import Config, ImageConfig, SerializationSettings
from flytekit.remote import FlyteRemote


@task(limits=Resources(gpu="1"))
def train(rate: float):
    """It never runs: pods are simulated."""


@workflow
def sweep(rates: list[float]):
    map_task(train)(rate=rates)
    map_task(train)(rate=rates)


if __name__ == "__main__":
    from flyte_flow import sweep  # Flyte names a task after its module.

    remote = FlyteRemote(Config.for_endpoint("127.0.0.1:8089", insecure=True), "vision", "development")
    settings = SerializationSettings(ImageConfig.auto(img_name="task:1"), "vision", "development", "v1")
    registered = remote.register_workflow(sweep, settings, version="v1")
    remote.execute(registered, {"rates": [0.1]}, execution_name=sys.argv[1])
