"""`gpuledger report`, on the terminal or by mail."""

from gpuledger.cli.report.command import report

__all__ = ["report"]
