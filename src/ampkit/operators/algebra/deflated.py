"""A matrix whose mean, or few strong factors, are shrunk until it suits GAMP.

With U the outlying left singular vectors, T = I - U diag(1 - t) U^H brings each outlier down to
the bulk's mean. T A differs from A by a term of low rank, so A is never copied.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.jit.fusion import Formula
from ampkit.compute.linalg.outliers import outliers
from ampkit.compute.process import threads
from ampkit.compute.types import Array, Operand
from ampkit.operators.base import Operator
from ampkit.operators.defects import Sampled
from ampkit.operators.properties import MOST_OVER_EDGE, Norms

# The noise is shrunk with each factor, which the solver is not told. So they must be few.
_ROWS_PER_FACTOR, _MOST_FACTORS = 20, 40
# Of a column's squared norm. GAMP's variances would miss one that lives in the shrunk directions.
_MOST_SHARED = 0.25


def _through(values: Array, first: Array, second: Array) -> Array:
    """second^T conj(first) times each vector. Not by BLAS, whose threads would spin."""
    real = np.finfo(values.dtype).dtype
    inner = np.einsum("bj,kj->bk", values[:, 0], first.conj())
    outer = np.einsum("bk,ki->bi", inner, second)[:, None]
    return cast(Array, outer.astype(np.result_type(real, 1j) if ew.is_complex(outer) else real))


def _less(z: Operand, shift: Operand, formula: Formula, *args: Any) -> tuple[Operand, ...]:
    return formula(z - shift, *args)


class Deflated(Sampled):
    """A - left^T conj(right). Each factor has a row in both: (1 - t) u, and A^H u."""

    def __init__(self, original: Operator, left: Array, right: Array) -> None:
        super().__init__(original.output_shape, original.input_shape, left.dtype)
        self.original, self.left, self.right = original, left, right
        self.by_columns = original.by_columns

    def forward(self, x: Array) -> Array:
        return cast(Array, self.original.forward(x) - _through(x, self.right, self.left))

    def adjoint(self, z: Array) -> Array:
        return cast(Array, self.original.adjoint(z) - _through(z, self.left, self.right))

    def sweep(self, x: Array, formula: Formula, *args: Any) -> tuple[Operand, ...]:
        shift = _through(x, self.right, self.left)
        back, s, *rest = self.original.sweep(x, _less, shift, formula, *args)
        return back - _through(s, self.left, self.right), s, *rest

    def sweep_columns(self, z: Array, formula: Formula, *args: Any) -> tuple[Operand, ...]:
        shift = _through(z, self.left, self.right)
        image, x, *rest = self.original.sweep_columns(z, _less, shift, formula, *args)
        return image - _through(x, self.right, self.left), x, *rest

    def entries(self, rows: Any, columns: Any) -> Array:
        low_rank = self.left[:, rows].T @ self.right[:, columns].conj()
        return cast(Array, np.subtract(self.original.entries(rows, columns), low_rank, low_rank))

    def to_dense(self) -> Array:
        return cast(Array, self.original.to_dense() - self.left.T @ self.right.conj())

    @property
    def _has_summed_norms(self) -> bool:
        return self.original._survey is not None

    @cached_property
    def _norms(self) -> Norms:
        if (found := self.original._survey) is None:
            return super()._norms
        left, right, lost = self.left, self.right, np.linalg.norm(self.left, axis=1).astype(float)
        twice = 2 * self.original.forward(right[:, None])[:, 0] - right @ right.conj().T @ left
        rows = np.maximum(found.rows - ew.inner(left, twice).sum(axis=0, dtype=float), 0)
        columns = np.maximum(found.columns - lost * (2 - lost) @ ew.abs2(right), 0)
        return Norms.of(rows, columns, self.dtype)

    def blocks(self, at_least: int) -> list[Operator]:
        if len(parts := self.original.blocks(at_least)) == 1:
            return [self]
        blocks: list[Operator] = []
        start, whole = 0, self._norms
        for part in parts:
            own = slice(start, start := start + part.shape[0])
            blocks.append(Deflated(part, self.left[:, own].copy(), self.right))
            blocks[-1]._norms = whole.of_rows(own)
        return blocks


@dataclass(frozen=True)
class Deflation:
    """T A, and what made it. Arrays have a row for each factor."""

    operator: Deflated
    vectors: Array  # U
    shrinkage: Array  # t

    @property
    def loadings(self) -> Array:
        """A^H U."""
        return self.operator.right


def _as_it_is(z: Operand) -> tuple[Operand]:
    return (z + 0,)


def deflation(A: Operator, dtype: Any) -> Deflation | None:
    """In this precision, if a few factors are all that keeps a matrix from suiting GAMP."""
    (n, d), dtype = A.shape, np.result_type(A.dtype, dtype)
    # Large columns would pass for factors.
    norms = np.broadcast_to(A.gather(1.0), (1, 1, d))[0, 0]
    evening = (np.where(norms > 0, norms, np.inf) ** -0.5).astype(np.finfo(dtype).dtype)

    def products(vector: Array) -> tuple[Array, Array]:
        back, image = A.sweep((vector * evening)[None, None], _as_it_is)
        return back[0, 0] * evening, image[0, 0]

    most = min(min(n, d) // _ROWS_PER_FACTOR, _MOST_FACTORS)
    with threads.single_threaded_blas:
        found = outliers(products, np.empty(d, dtype), MOST_OVER_EDGE, most)
        if found is None:
            return None
        vectors = found.vectors.astype(dtype)
        shrinkage = (found.bulk / min(n, d) / found.squares) ** 0.5
        loadings = A.adjoint(np.ascontiguousarray(vectors)[:, None])[:, 0]
        shrunk = Deflated(A, (vectors * (1 - shrinkage[:, None])).astype(dtype), loadings)
        # Probes would take a few faint columns for chance.
        is_exact = shrunk._has_summed_norms
        remaining = shrunk.gather(1.0) if is_exact else n * ew.abs2(shrunk._sample).mean(axis=0)
        shared = shrinkage**2 @ ew.abs2(loadings)
        # Where little remains of a column, rounding has also taken the digits of what does.
        least = np.maximum(shared / _MOST_SHARED, np.finfo(A.dtype).eps ** 0.5 * norms)
        is_sound = np.all(remaining >= least) and shrunk.suits_gamp
    return Deflation(shrunk, vectors, shrinkage) if is_sound else None
