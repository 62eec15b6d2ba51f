"""Some rows of a weighted Gram matrix, kept from one step to the next."""

from typing import Any, cast

import numpy as np

from ampkit.compute.elementwise import abs2
from ampkit.compute.linalg import blas
from ampkit.compute.linalg.matrix import CHUNK_ENTRIES
from ampkit.compute.process.threads import split
from ampkit.compute.types import Array

# Least squares under weights that are off by this share loses only its square.
_TOLERANCE = 0.1
_NEGLIGIBLE = 1e-5  # of the mean weight


def weighted_norms(matrix: Any, weights: Array) -> Array:
    """weights @ |matrix|^2, for an array or a sparse one."""
    if not isinstance(matrix, np.ndarray):
        return cast(Array, weights @ abs(matrix).power(2))
    if np.all(weights == 1):
        return blas.squared_norms(matrix).astype(float)
    parts = split(len(matrix), 1 + matrix.size // (4 * CHUNK_ENTRIES))
    sums = (blas.times(weights[None, a:b], abs2(matrix[a:b]))[0] for a, b in parts)
    return sum(sums, np.zeros(1))


class GramRows:
    """Rows of B^H diag(weights) B. It holds at most `capacity`, which is all that one may ask."""

    def __init__(self, matrix: Any, capacity: int) -> None:
        self.matrix, self.capacity = matrix, capacity
        self.weights = self.diagonal = np.full(1, np.nan)
        self._rows: dict[int, Array] = {}

    def weigh(self, weights: Array) -> float:
        """Make `self.weights` nearly proportional to these, and return the factor between them."""
        scale = float(weights.mean())
        weights = weights / scale
        if not np.all(abs(weights - self.weights) <= _TOLERANCE * weights + _NEGLIGIBLE):
            self.weights = np.ones(len(weights)) if np.ptp(weights) < _NEGLIGIBLE else weights
            self.diagonal, self._rows = weighted_norms(self.matrix, self.weights), {}
        return scale

    def columns(self, which: Array) -> Array:
        """Those of B, each as a row."""
        if not isinstance(self.matrix, np.ndarray):
            return cast(Array, self.matrix[:, which].toarray().T)
        if self.matrix.flags.c_contiguous:
            return self.matrix.take(which, axis=1).T
        return cast(Array, self.matrix.T[which])

    def back(self, values: Array) -> Array:
        """B^H diag(weights) values."""
        return blas.ranged(blas.times_adjoint, (self.weights * values)[None], self.matrix.T)[0]  # type: ignore[no-any-return]

    def forget(self) -> None:
        self._rows = {}

    def rows(self, which: Array) -> Array:
        """As a new array."""
        wanted = which.tolist()
        missing = [j for j in wanted if j not in self._rows]
        if len(self._rows) + len(missing) > self.capacity:
            self._rows = {j: self._rows[j] for j in wanted if j in self._rows}
        if missing:
            self._rows.update(zip(missing, self._find(np.array(missing)), strict=True))
        return np.array([self._rows[j] for j in wanted])

    def _find(self, which: Array) -> list[Array]:
        weighted = self.columns(which).conj()
        weighted *= self.weights.astype(weighted.real.dtype)
        # Copies, so that a row that is dropped frees its memory.
        return [row.copy() for row in blas.times(weighted, self.matrix)]
