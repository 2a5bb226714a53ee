"""AMD's compute partitions, such as `cpx_nps4`, and what part of a card each is."""

PARTITION_RESOURCE = r"amd\.com/[sdtqc]px_nps[0-9]+"
"""The device plugin's names under its `mixed` strategy."""
PARTITION_LABELS = ("amd.com/gpu.compute-memory-partition", "amd.com/compute-memory-partition")
_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}


def partition_share(name: str, model: str | None = None) -> float | None:
    """From a mode alone, or from the resource that is named after it."""
    mode = name.removeprefix("amd.com/").partition("_")[0]
    count = 6 if (mode, model) == ("cpx", "MI300A") else _PARTITIONS.get(mode)
    return count and 1 / count
