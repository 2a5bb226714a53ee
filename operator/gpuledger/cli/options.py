"""Options that several commands share."""

import re
from typing import Annotated

import typer

from gpuledger.errors import UserError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])"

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
ReserveAfter = Annotated[
    str,
    typer.Option(
        envvar="GPULEDGER_RESERVE_AFTER",
        metavar="DURATION",
        help="How long smaller pods may pass a large one before freed GPUs are kept for it.",
    ),
]


def required_url(url: str | None) -> str:
    if not url:
        raise UserError("No database is set. Set GPULEDGER_DATABASE_URL, or pass --database-url.")
    return url


def duration(text: str, flag: str) -> float:
    """Seconds, from text such as `90s`, `5m`, `1h30m` or `400d`."""
    spelling = text.strip().lower()
    if spelling != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", spelling):
        raise UserError(f"{flag} is {text!r}. Write a number and a unit, such as 90s, 5m, 12h or 400d.")
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_PART, spelling))


def listed(values: list[str] | None) -> tuple[str, ...]:
    """A list given by repeating a flag, or with commas."""
    return tuple(item.strip() for value in values or () for item in value.split(",") if item.strip())
