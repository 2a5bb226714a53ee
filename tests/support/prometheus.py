"""Finds Prometheus's programs without needing root."""

import shutil
from pathlib import Path

import pytest

from gpuledger.sandbox import programs


def program(name):
    """The path of `prometheus` or `promtool`. conda-forge's package has the server only."""
    if found := shutil.which(name):
        return Path(found)
    if name != "prometheus":
        pytest.skip(f"{name} is not on PATH; Debian's prometheus package has it")
    return programs.install(["prometheus=2.34.0"]) / name
