"""A matrix held in memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute import matrix as passes
from ampkit.compute import threads
from ampkit.compute.fusion import Formula
from ampkit.compute.types import Array
from ampkit.operators.base import Operator


@dataclass(frozen=True)
class _Profile:
    """|A|^2 taken as gain * rows[i] * columns[j] / d. A factor that is even is None."""

    gain: float
    rows: Array | None
    columns: Array | None
    correlation: float


def _uneven(norms: Array, terms: int, dtype: Any) -> Array | None:
    """Squared norms over their mean, if they vary more than sums of `terms` iid squares do."""
    shares = norms / norms.mean()
    deviation = shares - 1
    even = (
        abs(deviation).max() < min(8 / terms**0.5, 0.7) and np.square(deviation).mean() < 4 / terms
    )
    return None if even else shares.astype(dtype)[None, None]


class Dense(Operator):
    """A two-dimensional array. It is not copied, so leave it unchanged while this is in use."""

    def __init__(self, matrix: Any) -> None:
        matrix = checks.floating(checks.array("A", matrix))
        if matrix.ndim != 2:
            raise ValueError(f"A must be a matrix, found shape {matrix.shape}")
        super().__init__(matrix.shape[:1], matrix.shape[1:], matrix.dtype)
        self.matrix = matrix
        self._compiles = matrix.size >= passes.MIN_ENTRIES and passes.has_contiguous_rows(matrix)

    def forward(self, x: Array) -> Array:
        return passes.multiply(x[:, 0], self.matrix.T)[:, None]

    def adjoint(self, z: Array) -> Array:
        if self.dtype.kind == "c":
            return passes.multiply(z[:, 0].conj(), self.matrix).conj()[:, None]
        return passes.multiply(z[:, 0], self.matrix)[:, None]

    def sweep(self, x: Array, formula: Formula, *args: Any) -> tuple[Array, ...]:
        if self._compiles and len(x) == 1:
            try:
                return passes.sweep(self.matrix, x, formula, *args)
            except TypeError:
                pass  # a model written in plain NumPy
        return super().sweep(x, formula, *args)

    @cached_property
    def _profile(self) -> _Profile:
        with np.errstate(all="ignore"):
            rows, columns, fourth = passes.survey(self.matrix)
        total = float(rows.sum())
        if not np.isfinite(total):
            checks.finite("A", self.matrix)
        if not np.isfinite(fourth):
            if not self.matrix.any():
                raise ValueError("A must have a non-zero entry, found only zeros")
            raise ValueError(f"A's entries are too large or small to square in {self.dtype}")
        # Not dot products: BLAS threads would spin on for 0.1 s, and starve the kernel's.
        independent = float(np.square(rows / total).sum() + np.square(columns / total).sum())
        (n, d), dtype = self.shape, np.finfo(self.dtype).dtype
        # One probe's sampling error is not evidence.
        correlation = fourth / independent / (1 + 5 / min(n, d) ** 0.5)
        return _Profile(total / n, _uneven(rows, d, dtype), _uneven(columns, n, dtype), correlation)

    @property
    def gain(self) -> float:
        return self._profile.gain

    @property
    def correlation(self) -> float:
        return self._profile.correlation

    def spread(self, var: Array) -> Array:
        rows, columns = self._profile.rows, self._profile.columns
        even = super().spread(var if columns is None else var * columns)
        return even if rows is None else even * rows

    def gather(self, precision: Array) -> Array:
        rows, columns = self._profile.rows, self._profile.columns
        even = super().gather(precision if rows is None else precision * rows)
        return even if columns is None else even * columns

    def blocks(self, at_least: int) -> list[Operator]:
        count = at_least
        if self.matrix.size >= passes.MIN_ENTRIES:
            # More blocks save ever fewer passes, and each costs about as much as reading 15 MB.
            count = max(count, min(round((self.matrix.nbytes / 9e6) ** 0.5), 16))
        if count == 1 or self.has_orthogonal_columns:
            return [self]
        return [self._rows(*part) for part in threads.split(self.shape[0], count)]

    def _rows(self, start: int, end: int) -> "Dense":
        block, whole = Dense(self.matrix[start:end]), self._profile
        rows = None if whole.rows is None else whole.rows[..., start:end]
        block._profile = _Profile(whole.gain, rows, whole.columns, whole.correlation)
        block._compiles = self._compiles
        return block

    def to_dense(self) -> Array:
        return self.matrix.copy()
