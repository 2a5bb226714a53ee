"""`gpuledger prices`."""

from gpuledger.cli.prices.command import prices

__all__ = ["prices"]
