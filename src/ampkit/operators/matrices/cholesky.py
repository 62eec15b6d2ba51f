"""VAMP's solve to a few digits, at a fifth of the cost of an eigendecomposition."""

from typing import Any, cast

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.linalg import blas
from ampkit.compute.linalg.krylov import conjugate_gradients, inner
from ampkit.compute.linalg.lanczos import spectral_measure
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.types import Array, Operand
from ampkit.operators.factorisation import ROUGH_ACCURACY, Factorisation, Traces
from ampkit.operators.properties import OperatorProperties

_MOST_CONDITION = 10  # of the preconditioned system, beyond which the factor is renewed
_LANCZOS_STEPS = 8  # which suffice for a function of that condition
_PROBE_ENTRIES = 2000
_MOST_STEPS = 30


class ShiftedCholesky(Factorisation):
    """A Cholesky factor of Gram + shift, which serves all nearby shifts.

    It preconditions conjugate gradients. Lanczos quadrature of its inverse gives the traces, and
    resolves the eigenvalues near the shift, which are those that matter, however wide the spectrum.
    The operator's Gram matrix is `scale` times that of `matrix`.
    """

    is_iterative = True

    def __init__(self, operator: OperatorProperties, matrix: Any, scale: float) -> None:
        size = min(operator.shape)
        mean = operator.gain * operator.shape[0] / size
        super().__init__(operator, np.array([mean]), np.array([size]))
        self._gram, self._scale = blas.gram(matrix if self.is_wide else matrix.T), scale
        if not self.is_wide:
            np.conjugate(self._gram, out=self._gram)
        # Rounding gives a singular Gram matrix eigenvalues of either sign, and about this size.
        self._least = ew.epsilon(self._gram) * size**0.5 * mean / scale
        self.least_shift = _MOST_CONDITION * self._least * scale
        self._factor, self._shift = np.empty_like(self._gram), np.nan
        shape = (1 + _PROBE_ENTRIES // size, 1, size)
        self._probes = np.sign(normal(probe_generator(), shape, operator.dtype))

    def _inverse(self, values: Array) -> Array:
        """L^-1 L^-H values, which has the spectrum of the factorised matrix's inverse."""
        once = blas.triangle_solve(self._factor, values[:, 0], adjoint=True)
        return blas.triangle_solve(self._factor, once)[:, None]

    def _renew(self, shift: float) -> None:
        factorise = blas.routine("potrf", self._gram.dtype)
        while True:
            self._factor[:], self._shift = self._gram, max(shift, self._least)
            np.einsum("ii->i", self._factor)[:] += self._shift
            if not factorise(self._factor, lower=True, overwrite_a=True, clean=False)[1]:
                break
            self._least = 10 * self._shift
            self.least_shift = _MOST_CONDITION * self._least * self._scale
        nodes, weights = spectral_measure(self._inverse, self._probes, _LANCZOS_STEPS)
        values = 1 / np.maximum(nodes, ew.epsilon(self._gram) * nodes.max()) - self._shift
        self.eigenvalues = np.maximum(values, 0) * self._scale
        self.counts = weights * len(self._gram)

    def _follow(self, x_precision: Operand, z_precision: Operand) -> None:
        """Renew the factor if the shift has moved far, by the median over the problems."""
        shifts = np.ravel(x_precision / (z_precision * self._scale))
        if not len(shifts := np.sort(shifts[np.isfinite(shifts)])):
            return
        shift = float(np.clip(shifts[len(shifts) // 2], self._least, 1 / self._least))
        lowest = self.eigenvalues.min() / self._scale
        if not 1 / _MOST_CONDITION < (lowest + shift) / (lowest + self._shift) < _MOST_CONDITION:
            self._renew(shift)

    def traces(self, x_precision: Operand, z_precision: Operand) -> Traces:
        self._follow(x_precision, z_precision)
        return super().traces(x_precision, z_precision)

    def invert(
        self, values: Array, x_precision: Operand, z_precision: Operand, guess: Array
    ) -> Array:
        self._follow(x_precision, z_precision)
        if np.isnan(self._shift):  # z has no precision yet
            return cast(Array, values / x_precision)
        weight = np.broadcast_to(z_precision * self._scale, (len(values), 1, 1))
        ridge = np.maximum(x_precision, weight * self._least)
        total = weight + ridge / self._shift
        weight, rest = (
            (v / total).astype(np.float32) for v in (weight, ridge - weight * self._shift)
        )

        def preconditioned(v: Array, problems: Array) -> Array:
            return cast(Array, weight[problems] * v + rest[problems] * self._inverse(v))

        size = np.abs(values).max(axis=(1, 2), keepdims=True) + ew.tiny(values)
        target = (values / size).reshape(len(values), -1).astype(self._gram.dtype)
        target = blas.triangle_solve(self._factor, target)[:, None]
        enough = ROUGH_ACCURACY**2 * inner(target, target)
        found = conjugate_gradients(
            preconditioned, 0 * target, target, _MOST_STEPS, least_residual=enough
        )
        found = blas.triangle_solve(self._factor, found[:, 0], adjoint=True)
        return cast(Array, found.reshape(values.shape) * (size / total))
