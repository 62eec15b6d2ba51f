"""Least squares for wavelet coefficients, for several right-hand sides at once."""

from collections.abc import Callable

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.krylov import inner
from ampkit.compute.types import Array
from ampkit.compute.wavelets import Basis
from ampkit.layout import grid
from ampkit.operators import Operator
from ampkit.solvers.state import Readings

_MOST_STEPS = 40


class Sampling:
    """A, from coefficients of shape (batch, copies, size) to the readings that were observed."""

    def __init__(self, A: Operator, basis: Basis, readings: Readings, is_complex: bool) -> None:
        self.A, self.basis, self.is_complex = A, basis, is_complex
        self.observed = readings.observed

    def masked(self, z: Array) -> Array:
        return z if self.observed is None else z * self.observed[:, None]

    def forward(self, coefficients: Array) -> Array:
        x = self.basis.synthesise(coefficients.reshape(-1, coefficients.shape[-1]))
        z = self.A.forward(x.reshape(-1, *grid(self.A.input_shape)))
        return self.masked(z.reshape(*coefficients.shape[:2], *z.shape[1:]))

    def adjoint(self, z: Array) -> Array:
        x = self.A.adjoint(z.reshape(-1, *z.shape[2:]))
        if ew.is_complex(x) and not self.is_complex:
            x = 2 * x.real  # each part of z has half the noise
        return self.basis.analyse(x).reshape(*z.shape[:2], -1)


def conjugate_gradients(
    apply: Callable[[Array], Array],
    x: Array,
    residual: Array,
    scaling: Array,
    enough: Array,
    least_steps: int,
) -> Array:
    """Improve x, given its residual, until a step gains less than `enough` in the energy norm.

    SciPy's takes one system at a time, and stops by the residual, which hides the weak directions.
    """
    direction, previous = 0 * x, np.inf
    for step in range(1, _MOST_STEPS + 1):
        scaled = residual * scaling
        size = inner(residual, scaled) + ew.tiny(x)
        direction = scaled + size / previous * direction
        image = apply(direction)
        length = size / (inner(direction, image) + 2 * ew.tiny(x))
        x, residual, previous = x + length * direction, residual - length * image, size
        if step >= least_steps and not np.any(length * size > enough):
            break
    return x
