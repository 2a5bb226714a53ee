"""Options that several commands share."""

from typing import Annotated

import typer

from gpuledger.errors import UserError

DatabaseUrl = Annotated[
    str | None,
    typer.Option(envvar="GPULEDGER_DATABASE_URL", metavar="URL", help="postgresql://USER:PASSWORD@HOST:5432/DATABASE"),
]
ClusterName = Annotated[
    str | None,
    typer.Option(envvar="GPULEDGER_CLUSTER_NAME", help="The `cluster` of each row. Default: the UID of kube-system."),
]
GpuResourceNames = Annotated[
    list[str] | None,
    typer.Option(envvar="GPULEDGER_GPU_RESOURCES", metavar="NAMES", help="More resources to count as GPUs."),
]
GpuDeviceClasses = Annotated[
    list[str] | None,
    typer.Option(envvar="GPULEDGER_GPU_DEVICE_CLASSES", metavar="NAMES", help="More DRA classes to count as GPUs."),
]
ReserveAfter = Annotated[
    str,
    typer.Option(
        envvar="GPULEDGER_RESERVE_AFTER",
        metavar="DURATION",
        help="How long smaller pods may pass a large one before freed GPUs are kept for it.",
    ),
]
ReserveAfterOverride = Annotated[
    str | None,
    typer.Option(envvar="GPULEDGER_RESERVE_AFTER", metavar="DURATION", help="Default: the operator's own."),
]


def required_url(url: str | None) -> str:
    if not url:
        raise UserError("No database is set. Set GPULEDGER_DATABASE_URL, or pass --database-url.")
    return url


def listed(values: list[str] | None) -> tuple[str, ...]:
    """A list given by repeating a flag, or with commas."""
    return tuple(item.strip() for value in values or () for item in value.split(",") if item.strip())


def pod_named(spelling: str, namespace: str | None) -> tuple[str | None, str]:
    """The namespace and name in NAME, NAMESPACE/NAME, or pod/NAME as kubectl prints it."""
    in_name, _, name = spelling.removeprefix("pod/").rpartition("/")
    if not name:
        raise UserError(f"{spelling!r} names no pod. Write NAME or NAMESPACE/NAME.")
    return in_name or namespace, name
