"""A SciPy sparse matrix."""

from functools import cached_property
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute import elementwise as ew
from ampkit.compute.process import memory
from ampkit.compute.types import Array, Operand
from ampkit.operators import defects
from ampkit.operators.base import Operator
from ampkit.operators.properties import MOST_KURTOSIS_OF_PATTERN

_MOST_TO_MULTIPLY_APART = 4  # vectors: SciPy's loop over so few is slower than separate products


def _multiply(matrix: Any, values: Operand) -> Array:
    if np.ndim(values) == 0:
        values = np.full((1, 1, 1), values, matrix.dtype)
    rows = np.broadcast_to(values[:, 0], (len(values), matrix.shape[1]))
    if len(rows) <= _MOST_TO_MULTIPLY_APART:
        return np.array([matrix @ row for row in rows])[:, None]
    return np.ascontiguousarray((matrix @ rows.T).T)[:, None]


class Sparse(Operator):
    """A sparse matrix of any format. GAMP keeps a variance for each entry of x and z.

    Parameters
    ----------
    matrix
        A SciPy sparse array or matrix. It is copied.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy import sparse
    >>> from ampkit import operators
    >>> operators.Sparse(sparse.eye_array(2, 3)) @ np.array([1.0, 2.0, 3.0])
    array([1., 2.])
    """

    _most_kurtosis = MOST_KURTOSIS_OF_PATTERN

    def __init__(self, matrix: Any) -> None:
        from scipy.sparse import csr_array

        if matrix.ndim != 2 or 0 in matrix.shape:
            raise ValueError(f"A must be a non-empty matrix, found shape {matrix.shape}")
        dtype = checks.floating_type(matrix.dtype)
        needed = 4 * matrix.shape[0] + (4 + dtype.itemsize) * matrix.nnz
        what = f"A copy by rows of a sparse matrix of shape {matrix.shape}"
        memory.require(needed, what, "use only the rows that have entries, or float32")
        self.matrix = csr_array(matrix, dtype=dtype, copy=True)
        self.matrix.sum_duplicates()
        checks.finite("A's stored entries", self.matrix.data)
        super().__init__(matrix.shape[:1], matrix.shape[1:], self.matrix.dtype)

    @cached_property
    def _squares(self) -> Any:
        parts = (ew.abs2(self.matrix.data), self.matrix.indices, self.matrix.indptr)
        return type(self.matrix)(parts, self.shape)

    @cached_property
    def _adjoint(self) -> Any:
        return self.matrix.T.conj(copy=False)

    def forward(self, x: Array) -> Array:
        return _multiply(self.matrix, x)

    def adjoint(self, z: Array) -> Array:
        return _multiply(self._adjoint, z)

    @cached_property
    def gain(self) -> float:
        return float(self._squares.data.sum(dtype=float)) / self.shape[0]

    @cached_property
    def _largest_cosine(self) -> float:
        return 0.0 if self.is_spiky else defects.probed_cosine(self)

    @cached_property
    def _terms(self) -> float:
        return int(self.matrix.nnz) / max(self.shape)

    def spread(self, var: Operand) -> Operand:
        return _multiply(self._squares, var)

    def gather(self, precision: Operand) -> Operand:
        return _multiply(self._squares.T, precision)

    def to_dense(self) -> Array:
        needed = self.shape[0] * self.shape[1] * self.dtype.itemsize
        memory.require(needed, f"The dense form of {self}", "use A @ x and A.H @ y instead")
        return self.matrix.toarray()
