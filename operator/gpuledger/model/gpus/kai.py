"""The KAI Scheduler's fractions, which a pod asks for by annotation, with nothing in its resources."""

import re

from gpuledger.model.gpus.parts import Part
from gpuledger.model.gpus.resources import MOST_GPUS
from gpuledger.model.values import Json

FRACTION, MEMORY, DEVICES = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"
CONTAINER = "gpu-fraction-container-name"

_LEAST_SHARE = 1e-9  # Postgres fails a whole query where a product underflows.
_POSITIVE = r"\+?0*([1-9][0-9]{0,18})"
NUMBERS = {FRACTION: r"(?i)^(nan|\+?[0-9.][0-9a-fpx._+-]*)$", MEMORY: f"^{_POSITIVE}$"}
"""Every spelling that KAI could take for a request. The API server is given the same text, so RE2 reads it alike."""

HELPER_LABELS = {
    "kai-resource-reservation": "runai-gpu-group",
    "runai-reservation": "runai-gpu-group",
    "kai-scale-adjust": "shared-gpu-pod-name",
    "runai-scale-adjust": "shared-gpu-pod-name",
}
"""KAI's own namespaces, and the label of its pods in each. The label alone would be a way past every quota."""


def is_helper(namespace: str, labels: Json) -> bool:
    """KAI holds a shared card, or has a node bought, with a pod of its own. The fractions already count for it."""
    return namespace in HELPER_LABELS and HELPER_LABELS[namespace] in labels


def may_ask(annotations: Json) -> bool:
    """Whatever `schedulerName` is: a site can rename KAI, and a later webhook can still set it."""
    return any(_number(annotations, key) for key in NUMBERS)


def fraction_of(annotations: Json) -> Part | None:
    """As KAI's scheduler reads them: a fraction wins over memory, and a value that it ignores asks for nothing."""
    if FRACTION not in annotations and MEMORY not in annotations:
        return None
    devices = re.fullmatch(_POSITIVE, annotations.get(DEVICES) or "")
    count = min(int(devices[1]), MOST_GPUS) if devices else 1
    if share := _share(_number(annotations, FRACTION)):
        return Part(count, share=share)
    memory = _number(annotations, MEMORY)
    return Part(count, memory_mib=float(memory)) if memory else None


def _number(annotations: Json, key: str) -> str:
    text: str = annotations.get(key) or ""
    return text if re.fullmatch(NUMBERS[key], text) else ""


def _share(text: str) -> float | None:
    """By Go's `ParseFloat`. KAI lets NaN through, since it fails each of its comparisons."""
    if text.lower() == "nan":
        return 1
    try:
        share = float.fromhex(text.replace("_", "")) if "x" in text.lower() else float(text)
    except (ValueError, OverflowError):
        return None
    return max(share, _LEAST_SHARE) if 0 < share <= 1 else None
