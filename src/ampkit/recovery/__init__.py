"""From a user's call to a result: check the input, pick a solver and a start, run, and report."""

from ampkit.recovery.api import plainly, quietly, recover, spectral

__all__ = ["plainly", "quietly", "recover", "spectral"]
