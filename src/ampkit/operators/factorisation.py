"""The regularised least-squares solve that VAMP needs of an operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.linalg.krylov import conjugate_gradients, inner
from ampkit.compute.linalg.lanczos import spectral_measure
from ampkit.compute.linalg.matrix import by_parts, multiply
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators.properties import OperatorProperties

_MAX_STEPS = 400
_ACCURACY = 1e-5  # of a solve: its residual over its right-hand side
ROUGH_ACCURACY = 0.03  # the same, for a warm start
_ROUGH_STEPS = 60
_PROBE_ENTRIES = 2**14  # in all: a trace's relative error is about one over the root of this


@dataclass(frozen=True)
class Traces:
    """Sums over the min(n, d) eigenvalues l of the smaller Gram matrix, for precisions g and e."""

    free: Array  # g/(g + e l): the directions that the measurements leave to the prior
    spread: Array  # l/(g + e l): the total posterior variance of z


class Factorisation(ABC):
    """The spectrum of the smaller of A A^H and A^H A, and a way to invert that, shifted."""

    is_iterative = False
    least_shift = 0.0  # of x_precision / z_precision, that it can resolve

    def __init__(self, operator: OperatorProperties, eigenvalues: Array, counts: Array) -> None:
        self.operator, self.eigenvalues, self.counts = operator, eigenvalues, counts
        self.is_wide = operator.shape[0] <= operator.shape[1]

    def traces(self, x_precision: Operand, z_precision: Operand) -> Traces:
        gains = self.counts / (
            x_precision + z_precision * self.eigenvalues.reshape(-1, 1, len(self.counts))
        )
        sums = (len(self.counts) * ew.average(gains * v) for v in (x_precision, self.eigenvalues))
        return Traces(*(total.astype(x_precision.dtype) for total in sums))

    @abstractmethod
    def invert(
        self, values: Array, x_precision: Operand, z_precision: Operand, guess: Array
    ) -> Array:
        """(x_precision + z_precision Gram)^-1 values, which is near `guess`."""

    def solve(
        self, residual: Array, x_precision: Operand, z_precision: Operand, hint: Array
    ) -> tuple[Array, Array]:
        """(x_precision + z_precision A^H A)^-1 A^H residual, and a hint for the next such solve."""
        A = self.operator
        values = residual if self.is_wide else A.adjoint(residual)
        if ew.is_complex(values) and A.dtype.kind != "c":
            real, imag = (
                self.invert(part(values).copy(), x_precision, z_precision, part(hint))
                for part in (np.real, np.imag)
            )
            hint = real + 1j * imag
        else:
            hint = self.invert(values, x_precision, z_precision, hint)
        return A.adjoint(hint) if self.is_wide else hint, hint

    def unexplained(
        self, residual: Array, x_precision: Operand, z_precision: Operand, *solved: Array
    ) -> Array:
        """residual - z_precision A x, given what `solve` returned: x and its hint."""
        if self.is_wide and self.is_iterative:  # the difference would be all error
            return cast(Array, x_precision * solved[1])
        return cast(Array, residual - z_precision * self.operator.forward(solved[0]))


class Eigenbasis(Factorisation):
    """`apply(values, gains)` multiplies by the Gram matrix, with `gains` for eigenvalues.

    Eigenvalues below `resolution` times the largest are taken as zero.
    """

    def __init__(
        self,
        operator: OperatorProperties,
        eigenvalues: Array,
        counts: Array,
        apply: Callable[[Array, Array], Array],
        resolution: float = 0.0,
    ) -> None:
        resolved = eigenvalues > resolution * eigenvalues.max()
        super().__init__(operator, np.where(resolved, eigenvalues, 0), counts)
        self.apply = apply

    def invert(
        self, values: Array, x_precision: Operand, z_precision: Operand, guess: Array
    ) -> Array:
        gains = (self.eigenvalues > 0)[None, None] / (x_precision + z_precision * self.eigenvalues)
        return self.apply(values, gains.astype(x_precision.dtype))

    def whiten(self, values: Array) -> Array:
        """The inverse square root of the Gram matrix, times values."""
        if ew.is_complex(values) and self.operator.dtype.kind != "c":
            return by_parts(self.whiten, values)
        gains = (self.eigenvalues > 0) / np.sqrt(self.eigenvalues + 1e-300)
        return self.apply(values, gains[None, None].astype(values.real.dtype))


def _apply_in_basis(basis: Array, values: Array, gains: Array) -> Array:
    coefficients = multiply(values.reshape(len(values), -1).conj(), basis).conj()
    return multiply(coefficients * gains[:, 0], basis.T).reshape(values.shape)


def from_matrix(operator: OperatorProperties, matrix: Array) -> Eigenbasis:
    """By the smaller Gram matrix or, where that is not accurate enough, by the SVD."""
    double = np.result_type(matrix, float)
    short = matrix if len(matrix) <= matrix.shape[1] else matrix.T.conj()
    short = short.astype(double, copy=False)
    (values, vectors), resolution = np.linalg.eigh(short @ short.T.conj()), 1e-14
    values = device.fetch(values)
    # Squaring hides singular values below 1e-7 of the largest, and blurs those just above.
    blurred = np.any((values > 1e-15 * values[-1]) & (values < 1e-11 * values[-1]))
    if ew.is_single(short) or (matrix.dtype == double and blurred):
        vectors, singular, _ = np.linalg.svd(short, full_matrices=False)
        values, resolution = device.fetch(singular) ** 2, 1e-24
    return _eigenbasis(operator, values, vectors.astype(matrix.dtype, copy=False), resolution)


def from_gram(operator: OperatorProperties, gram: Array) -> Eigenbasis:
    """By the smaller Gram matrix alone, in double precision."""
    values, vectors = np.linalg.eigh(gram)
    return _eigenbasis(operator, values, vectors.astype(operator.dtype, copy=False), 1e-14)


def _eigenbasis(
    operator: OperatorProperties, values: Array, basis: Array, resolution: float
) -> Eigenbasis:
    apply = partial(_apply_in_basis, basis)
    resolution = max(resolution, (30 * ew.epsilon(basis)) ** 2)
    return Eigenbasis(operator, values, np.ones(len(values)), apply, resolution)


class OwnEigenbases(Factorisation):
    """Eigenvalues (batch, 1, size) and eigenvectors, where each problem has its own matrix."""

    def __init__(self, operator: OperatorProperties, eigenvalues: Array, vectors: Array) -> None:
        super().__init__(operator, eigenvalues, np.ones(eigenvalues.shape[-1]))
        self.vectors = vectors

    @classmethod
    def of(cls, operator: OperatorProperties, matrices: Array) -> "OwnEigenbases":
        short = matrices if operator.shape[0] <= operator.shape[1] else matrices.mT.conj()
        values, vectors = np.linalg.eigh(short @ short.mT.conj())
        vectors = vectors.astype(operator.dtype, copy=False)
        resolved = values > max(1e-14, (30 * ew.epsilon(vectors)) ** 2) * values[:, -1:]
        return cls(operator, (values * resolved)[:, None], vectors)

    def invert(
        self, values: Array, x_precision: Operand, z_precision: Operand, guess: Array
    ) -> Array:
        gains = (self.eigenvalues > 0) / (x_precision + z_precision * self.eigenvalues)
        coefficients = (values.conj() @ self.vectors).conj()
        return cast(Array, (coefficients * gains.astype(x_precision.dtype)) @ self.vectors.mT)


class ConjugateGradients(Factorisation):
    """Needs only products. The spectrum comes from stochastic Lanczos quadrature."""

    is_iterative = True

    def __init__(self, operator: OperatorProperties, is_rough: bool = False) -> None:
        super().__init__(operator, np.empty(0), np.empty(0))
        self._accuracy = ROUGH_ACCURACY if is_rough else _ACCURACY
        self._steps = _ROUGH_STEPS if is_rough else _MAX_STEPS
        self.least_shift = is_rough * operator.gain / _ROUGH_STEPS**2
        self._grid = grid(operator.output_shape if self.is_wide else operator.input_shape)
        size = min(operator.shape)
        probes = normal(
            probe_generator(), (min(32, 1 + _PROBE_ENTRIES // size), *self._grid), operator.dtype
        )
        nodes, weights = spectral_measure(self._gram, np.sign(probes), min(self._steps, 2 * size))
        self.eigenvalues, self.counts = np.maximum(nodes, 0) * operator.gain, weights * size

    def _gram(self, values: Array) -> Array:
        """The Gram matrix over the operator's gain, which keeps it in range."""
        A, values = self.operator, values * self.operator.gain**-0.5
        image = A.forward(A.adjoint(values)) if self.is_wide else A.adjoint(A.forward(values))
        return cast(Array, image * A.gain**-0.5)

    def invert(
        self, values: Array, x_precision: Operand, z_precision: Operand, guess: Array
    ) -> Array:
        weight = np.broadcast_to(z_precision * self.operator.gain, (len(values), 1, 1))
        scale, size = x_precision + weight, np.abs(values).max(axis=(1, 2), keepdims=True)
        # A shift below rounding error would let CG chase that error into the null space.
        shift, weight = np.maximum(x_precision / scale, 10 * ew.epsilon(values)), weight / scale
        size += size == 0

        def shifted(v: Array, problems: Array) -> Array:
            image = self._gram(v.reshape(-1, *self._grid)).reshape(v.shape)
            return cast(Array, shift[problems] * v + weight[problems] * image)

        start = (guess * scale / size + np.zeros_like(values)).astype(values.dtype)
        start, target = (v.reshape(len(v), 1, -1) for v in (start, values / size))
        residual, square = target - shifted(start, np.arange(len(start))), inner(target, target)
        helps = inner(residual, residual) < square  # a bad start is ignored
        start, residual = np.where(helps, start, 0), np.where(helps, residual, target)
        found = conjugate_gradients(
            shifted, start, residual, self._steps, least_residual=self._accuracy**2 * square
        )
        return cast(Array, found.reshape(values.shape) * (size / scale))
