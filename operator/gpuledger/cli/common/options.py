"""Options that several commands share."""

from typing import Annotated, Any

import typer

from gpuledger.errors import UserError


def setting(variable: str, meaning: str, **more: Any) -> Any:
    """A flag, and the variable of the same name."""
    flag = "--" + variable.lower().replace("_", "-")
    return typer.Option(flag, envvar=f"GPULEDGER_{variable}", help=meaning, **more)


DatabaseUrl = Annotated[
    str | None, setting("DATABASE_URL", "postgresql://USER:PASSWORD@HOST:5432/DATABASE", metavar="URL")
]
GpuResourceNames = Annotated[
    list[str] | None, setting("GPU_RESOURCES", "More resources to count as GPUs.", metavar="NAMES")
]
GpuDeviceClasses = Annotated[
    list[str] | None, setting("GPU_DEVICE_CLASSES", "More DRA classes to count as GPUs.", metavar="NAMES")
]
ReserveAfterOverride = Annotated[
    str | None, setting("RESERVE_AFTER", "Default: the operator's own.", metavar="DURATION")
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
