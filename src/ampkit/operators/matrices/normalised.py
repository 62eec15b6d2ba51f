"""A copy of a matrix in single precision, with columns of one norm, for work that may be rough."""

from functools import cached_property
from typing import Any

import numpy as np

from ampkit.compute.linalg import blas
from ampkit.compute.linalg.gram_rows import weighted_norms
from ampkit.compute.types import Array, Shape
from ampkit.layout import grid
from ampkit.operators.base import Operator
from ampkit.operators.factorisation import ConjugateGradients, Factorisation
from ampkit.operators.matrices.cholesky import ShiftedCholesky
from ampkit.operators.matrices.forming import formed

_LARGEST_GRAM = 12_000  # rows
_PRODUCTS_PER_SOLVE = 50  # that conjugate gradients take without a preconditioner, roughly


class Normalised(Operator):
    """B, such that the original is B diag(sqrt(shares)) and has B's gain."""

    def __init__(self, original: Any, output_shape: Shape, input_shape: Shape) -> None:
        single = np.complex64 if original.dtype.kind == "c" else np.float32
        super().__init__(output_shape, input_shape, single)
        squares = weighted_norms(original, np.ones(self.shape[0]))
        self._scale: float = float(squares.mean()) ** 0.5
        self.norms = np.sqrt(np.maximum(squares, 1e-24 * squares.mean()))  # of the original
        self.shares = ((self.norms / self._scale) ** 2).reshape(1, *grid(input_shape))
        self.shares = self.shares.astype(np.finfo(original.dtype).dtype)
        self.matrix: Any  # its columns have norm 1, whatever the original's range
        if isinstance(original, np.ndarray):
            factors = (1 / self.norms).astype(original.real.dtype)
            self.matrix = np.multiply(original, factors, out=np.empty_like(original, single))
        else:
            self.matrix = (original * (1 / self.norms)).astype(single).tocsc()

    @property
    def gain(self) -> float:
        return self._scale**2 * self.shape[1] / self.shape[0]

    @cached_property
    def row_norms(self) -> Array:
        """Squared."""
        return weighted_norms(self.matrix.T, np.ones(self.shape[1]))

    def _through(self, product: Any, values: Array, matrix: Any, shape: Shape) -> Array:
        rows: Array = blas.ranged(product, values.reshape(len(values), -1), matrix)
        return rows.reshape(-1, *grid(shape)) * self._scale

    def forward(self, x: Array) -> Array:
        return self._through(blas.times, x, self.matrix.T, self.output_shape)

    def adjoint(self, z: Array) -> Array:
        return self._through(blas.times_adjoint, z, self.matrix.T, self.input_shape)

    def factorise(self) -> Factorisation:
        short = min(self.shape)
        if short > _LARGEST_GRAM or short**2 > _PRODUCTS_PER_SOLVE * self.matrix.size:
            return ConjugateGradients(self, is_rough=True)
        return ShiftedCholesky(self, self.matrix, self._scale**2)


def normalised(A: Operator, real_form: bool) -> Normalised:
    """Of an operator that can be `formed`, or of its real form."""
    outputs = (2 * A.shape[0],) if real_form else A.output_shape
    return Normalised(formed(A, real_form), outputs, A.input_shape)
