"""A matrix held in memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute import matrix as passes
from ampkit.compute import memory, threads
from ampkit.compute.fusion import Formula
from ampkit.compute.types import Array
from ampkit.operators.base import Operator, excess_correlation, uneven
from ampkit.operators.factorisation import Eigenbasis


@dataclass(frozen=True)
class _Profile:
    """|A|^2 taken as gain * rows[i] * columns[j] / d. A factor that is even is None."""

    gain: float
    rows: Array | None
    columns: Array | None
    correlation: float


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
        (n, d), dtype = self.shape, np.finfo(self.dtype).dtype
        row_shares, column_shares = (
            None if shares is None else shares.astype(dtype)[None, None]
            for shares in (uneven(rows, d), uneven(columns, n))
        )
        return _Profile(
            total / n, row_shares, column_shares, excess_correlation(fourth, rows, columns)
        )

    @property
    def gain(self) -> float:
        return self._profile.gain

    @cached_property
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

    def real_form(self) -> "Dense":
        return Dense(np.concatenate([self.matrix.real, self.matrix.imag]))

    def factorise(self) -> Eigenbasis:
        (n, d), wide = self.shape, self.shape[0] <= self.shape[1]
        double = np.result_type(self.dtype, float)
        needed = (n * d + 4 * min(n, d) ** 2) * double.itemsize
        memory.require(needed, f"Factorising {self}", "use solver='gamp'")
        short = self.matrix.astype(double, copy=False)
        short = short if wide else short.T.conj()
        values, vectors = np.linalg.eigh(short @ short.T.conj())
        resolution = 1e-14
        # Squaring hides singular values below 1e-7 of the largest, and blurs those just above.
        if self.dtype == double and np.any(
            (values > 1e-15 * values[-1]) & (values < 1e-11 * values[-1])
        ):
            vectors, singular, _ = np.linalg.svd(short, full_matrices=False)
            values, resolution = singular**2, 1e-24
        basis = Dense(vectors.astype(self.dtype, copy=False))

        def apply(values: Array, gains: Array) -> Array:
            return basis.forward(gains * basis.adjoint(values))

        resolution = max(resolution, (30 * float(np.finfo(self.dtype).eps)) ** 2)
        return Eigenbasis(self, values, np.ones(len(values)), apply, resolution)

    def to_dense(self) -> Array:
        return self.matrix.copy()
