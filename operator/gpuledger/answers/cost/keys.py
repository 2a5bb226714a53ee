"""What a report can be by."""

import re
from typing import Literal

from gpuledger.errors import UserError

GROUPINGS = {
    "user": "username",
    "project": "project",
    "team": "team",
    "pool": "pool",
    "workflow": "workflow",
    "instance-type": "instance_type",
    "gpu-model": "gpu_model",
    "capacity-type": "capacity_type",
    "namespace": "namespace",
    "cluster": "cluster",
}
"""Each key, and its column in JSON and CSV."""
OF_QUOTAS = ("team", "pool")
"""The others are columns of `gpuledger.placements`."""
LABEL = "label:"
MAX_KEYS = 10

Keys = tuple[str, ...]
IdleRule = Literal["separate", "share", "guarantee"]

_LABEL_KEY = re.compile(r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")


def keys_of(text: str, flag: str = "--by") -> Keys:
    """From a list such as `project,label:cost-centre`. A key that is repeated counts once."""
    keys = tuple(dict.fromkeys(_key(each.strip(), flag) for each in text.split(",")))
    if len(keys) > MAX_KEYS:
        raise UserError(f"{flag} has {len(keys):,} keys. It takes at most {MAX_KEYS}.")
    return keys


def label_of(key: str) -> str | None:
    return key.removeprefix(LABEL) if key.startswith(LABEL) else None


def column_of(key: str) -> str:
    """A label's column keeps the prefix, since a label may be named like any other column."""
    return GROUPINGS.get(key, key)


def can_name_a_team(keys: Keys) -> bool:
    """A team with one user, or one GPU model, is still not that user or that model."""
    return any(key in ("team", "project", "namespace") or label_of(key) for key in keys)


def _key(spelling: str, flag: str) -> str:
    if spelling.lower().startswith(LABEL):
        label = spelling[len(LABEL) :].strip()
        if not _LABEL_KEY.fullmatch(label):
            raise UserError(f"{flag} has {spelling!r}. Write the key of a pod label alone, as in label:cost-centre.")
        return LABEL + label
    key = spelling.lower().replace("_", "-").replace(" ", "-")
    if key not in GROUPINGS:
        raise UserError(
            f"{flag} has {spelling!r}. It takes {', '.join(GROUPINGS)} or label:KEY, or several with commas between."
        )
    return key
