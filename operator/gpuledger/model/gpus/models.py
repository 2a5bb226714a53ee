"""One name for each GPU model, from the many ways in which clouds and plugins spell it."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from gpuledger.model.requirements import Requirement

INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
    "gpu.nvidia.com/model",
    "gpu.nvidia.com/class",
    "cloud.google.com/gke-accelerator",
)

_MODEL_WORD = re.compile(
    "K80|M40|M60|P4|P40|P100|V100|V100S|T4|T4G|A2|A10|A10G|A10M|A16|A30|A40|A100|A800|AX800|L2|L4|L20|L40|L40S"
    "|H20|H100|H200|H800|GH200|B100|B200|B300|GB10|GB200|GB300|V520|V620|V710|MI[0-9]{2,3}[AX]?"
)
_SHARING_SUFFIX = re.compile(r"(?<=.)-(MIG-.*|SHARED)$")
_RTX_NUMBER = re.compile(r"A?[0-9]{3,5}[A-Z]?")
_RTX_SUFFIXES = {"TI": "Ti", "SUPER": "SUPER", "ADA": "Ada"}

# Lower-case patterns for a whole instance type: AWS, then GCP, then the Azure sizes whose name has no model.
_INSTANCE_TYPES = {
    "K80": r"p2\..+|standard_nc\d+r?(_promo)?",
    "M60": r"g3s?\..+|standard_nv\d+r?(_promo|s_v3)?",
    "P40": r"standard_nd\d+r?s",
    "P100": r"standard_nc\d+r?s_v2",
    "V100": r"p3(dn)?\..+|standard_nc\d+r?s_v3|standard_nd40rs_v2",
    "T4": r"g4dn\..+",
    "T4G": r"g5g\..+",
    "V520": r"g4ad\..+",
    "A10G": r"g5\..+",
    "L4": r"gr?6f?\..+|g2-.+",
    "L40S": r"g6e\..+",
    "RTX PRO 4500": r"g7\..+",
    "RTX PRO 6000": r"g7e\..+|g4-.+",
    "A100": r"p4de?\..+|a2-.+|standard_nd96asr_v4",
    "H100": r"p5\..+|a3-(high|mega|edge)gpu-.+",
    "H200": r"p5en?\..+|a3-ultragpu-.+",
    "B200": r"p6-b200\..+|a4-.+",
    "B300": r"p6-b300\..+",
    "GB200": r"p6e-gb200\..+|a4x-highgpu-.+",
    "GB300": r"a4x-maxgpu-.+",
    "MI25": r"standard_nv\d+r?as_v4",
}


@lru_cache(maxsize=1024)
def model_of_product(product: str) -> str:
    """An unknown product is spelt as GPU feature discovery labels a whole card of it."""
    words = re.split(r"[-_ ]", product.upper())
    return _rtx_model(words) or _model_word(words) or _SHARING_SUFFIX.sub("", "-".join(product.split()) or product)


@lru_cache(maxsize=1024)
def model_of_instance_type(instance_type: str) -> str | None:
    lower = instance_type.lower()
    if lower.startswith("standard_n") and (word := _model_word(re.split(r"[-_]", instance_type.upper()))):
        return word
    return next((model for model, pattern in _INSTANCE_TYPES.items() if re.fullmatch(pattern, lower)), None)


def model_of_node(labels: Mapping[str, str], instance_type: str | None) -> str | None:
    product = next(filter(None, map(labels.get, MODEL_LABELS)), None)
    return model_of_product(product) if product else model_of_instance_type(instance_type or "")


def model_named_by(key: str, value: str) -> str | None:
    """Of one node label."""
    if key in MODEL_LABELS:
        return model_of_product(value)
    return model_of_instance_type(value) if key in INSTANCE_TYPE_LABELS else None


def models_allowed_by(rules: Iterable[Requirement]) -> set[str]:
    """Those that meet all these rules. None, if no rule names a model."""
    named = (
        {model_named_by(rule.key, value) or "" for value in rule.values} for rule in rules if rule.operator == "In"
    )
    naming = [models - {""} for models in named if any(models)]
    return set.intersection(*naming) or set.union(*naming) if naming else set()


def _model_word(words: list[str]) -> str | None:
    return next(filter(_MODEL_WORD.fullmatch, words), None)


def _rtx_model(words: list[str]) -> str | None:
    if "RTX" not in words:
        return None
    rest = words[words.index("RTX") + 1 :]
    if not (number := next(filter(_RTX_NUMBER.fullmatch, rest), None)):
        return None
    suffixes = [_RTX_SUFFIXES[word] for word in rest if word in _RTX_SUFFIXES]
    return " ".join(("RTX PRO" if "PRO" in rest else "RTX", number, *suffixes))
