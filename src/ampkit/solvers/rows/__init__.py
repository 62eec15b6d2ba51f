"""Matrix-valued AMP: the q columns are a batch for the exchanges, and one problem for the loop."""

from ampkit.solvers.rows.iteration import run
from ampkit.solvers.rows.state import RowEstimate

__all__ = ["RowEstimate", "run"]
