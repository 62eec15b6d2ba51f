"""A matrix held in memory."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute import matrix as passes
from ampkit.compute import memory, threads
from ampkit.compute.fusion import Formula
from ampkit.compute.types import Array
from ampkit.operators import defects
from ampkit.operators.base import Operator
from ampkit.operators.factorisation import Factorisation, from_matrix
from ampkit.operators.norms import Norms, excess_correlation, uneven

_LARGEST_TO_FACTORISE = 5000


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
        lanes = len(x) * (2 if "c" in (self.dtype.kind, x.dtype.kind) else 1)
        if self._compiles and lanes <= passes.MOST_LANES:
            try:
                return passes.sweep(self.matrix, x, formula, *args)
            except TypeError:
                pass  # a model written in plain NumPy
        return super().sweep(x, formula, *args)

    @cached_property
    def _survey(self) -> tuple[Array, Array, float]:
        with np.errstate(all="ignore"):
            rows, columns, fourth = passes.survey(self.matrix)
        total = float(rows.sum())
        if not np.isfinite(total):
            checks.finite("A", self.matrix)
        if not np.isfinite(fourth):
            if not self.matrix.any():
                raise ValueError("A must have a non-zero entry, found only zeros")
            raise ValueError(f"A's entries are too large or small to square in {self.dtype}")
        return rows, columns, fourth

    @cached_property
    def _norms(self) -> Norms:
        (rows, columns, _), (n, d), dtype = self._survey, self.shape, np.finfo(self.dtype).dtype
        row_shares, column_shares = (
            None if shares is None else shares.astype(dtype)[None, None]
            for shares in (uneven(rows, d), uneven(columns, n))
        )
        return Norms(float(rows.sum()) / n, row_shares, column_shares)

    @cached_property
    def correlation(self) -> float:
        if self._norms.rows is not None or self._norms.columns is not None:
            return self._probe_correlation()
        rows, columns, fourth = self._survey
        return excess_correlation(fourth, rows, columns)

    @cached_property
    def _sample(self) -> Array:
        return self.matrix[:: max(1, len(self.matrix) // 64)][:64]

    @cached_property
    def has_twin_columns(self) -> bool:
        return defects.has_twins(self._sample, self.matrix)

    @cached_property
    def is_spiky(self) -> bool:
        return defects.is_spiky(self._sample, self._norms.columns, min(self.shape))

    def blocks(self, at_least: int) -> list[Operator]:
        count = at_least
        if self.matrix.size >= passes.MIN_ENTRIES:
            # More blocks save ever fewer passes, and each costs about as much as reading 15 MB.
            count = max(count, min(round((self.matrix.nbytes / 9e6) ** 0.5), 16))
        if count == 1 or self.has_orthogonal_columns:
            return [self]
        return [self._rows(*part) for part in threads.split(self.shape[0], count)]

    def _rows(self, start: int, end: int) -> "Dense":
        block, whole = Dense(self.matrix[start:end]), self._norms
        block._norms = replace(
            whole, rows=None if whole.rows is None else whole.rows[..., start:end]
        )
        block._compiles = self._compiles
        return block

    def real_form(self) -> "Dense":
        return Dense(np.concatenate([self.matrix.real, self.matrix.imag]))

    def _times_diagonal(self, factors: Array) -> Operator:
        if min(self.shape) > _LARGEST_TO_FACTORISE:
            return super()._times_diagonal(factors)
        return Dense(self.matrix * factors.ravel())

    def factorise(self) -> Factorisation:
        needed = (self.matrix.size + 4 * min(self.shape) ** 2) * 2 * self.dtype.itemsize
        affordable = min(self.shape) <= _LARGEST_TO_FACTORISE and needed < memory.available()
        return from_matrix(self, self.matrix) if affordable else self._iterative()

    def to_dense(self) -> Array:
        return self.matrix.copy()
