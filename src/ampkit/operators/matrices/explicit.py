"""What the entries of a matrix say about it, wherever they are kept."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from ampkit.compute.linalg import matrix as passes
from ampkit.compute.linalg.survey import Survey
from ampkit.compute.process import threads
from ampkit.compute.types import Array
from ampkit.operators.base import Operator
from ampkit.operators.defects import Sampled

LARGEST_TO_FACTORISE = 5000
ALL = slice(None)


class Explicit(Sampled):
    """A matrix whose entries can be read."""

    @abstractmethod
    def entries(self, rows: Any, columns: Any) -> Array:
        """The entries at two slices, or at a slice and increasing indices."""

    @abstractmethod
    def _measure(self) -> Survey: ...

    def _some_rows(self, start: int, end: int) -> Operator:
        """Needed only of a matrix that is split into `blocks`."""
        raise NotImplementedError

    def check_finite(self, found: Survey) -> None:
        for row in np.flatnonzero(~np.isfinite(found.rows))[:1].tolist():
            values = self.entries(slice(row, row + 1), ALL)[0]
            for column in np.flatnonzero(~np.isfinite(values))[:1].tolist():
                where = (row, column)
                raise ValueError(f"A must be finite, found {values[column]} at index {where}")

    @cached_property
    def _survey(self) -> Survey:
        with np.errstate(all="ignore"):
            found = self._measure()
        self.check_finite(found)
        if not np.isfinite(found.fourth):
            if not (found.rows.any() or found.row_sums.any() or found.column_sums.any()):
                raise ValueError("A must have a non-zero entry, found only zeros")
            raise ValueError(f"A's entries are too large or small to square in {self.dtype}")
        return found

    def _worthwhile_blocks(self) -> int:
        if (size := self.shape[0] * self.shape[1]) < passes.MIN_ENTRIES:
            return 1
        # More blocks save ever fewer passes, and each costs about as much as reading 15 MB.
        return int(min(round((size * self.dtype.itemsize / 9e6) ** 0.5), 16))

    def blocks(self, at_least: int) -> list[Operator]:
        count = max(at_least, self._worthwhile_blocks())
        if count == 1 or self.has_orthogonal_columns:
            return [self]
        return [self._block(*part) for part in threads.split(self.shape[0], count)]

    def _block(self, start: int, end: int) -> Operator:
        block = self._some_rows(start, end)
        block._norms = self._norms.of_rows(slice(start, end))
        return block
