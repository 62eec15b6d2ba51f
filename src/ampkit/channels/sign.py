"""One-bit measurements."""

import math
from dataclasses import dataclass

import numpy as np

from ampkit.channels.base import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute import quadrature
from ampkit.compute.special import positive_gaussian
from ampkit.compute.types import Array


@dataclass(frozen=True)
class Sign(Channel):
    """y = sign(z + N(0, var)), which is +1 or -1. A complex z gives a sign for each part."""

    degree = 0

    def read(self, u: Array, rng: np.random.Generator) -> Array:
        if ew.is_complex(u):
            return self.read(u.real, rng) + 1j * self.read(u.imag, rng)
        return np.where(u < 0, -1, 1).astype(u.dtype)

    def score(self, y: Array, p: Array, total: Array) -> tuple[Array, Array]:
        if ew.is_complex(p):
            real, real_curvature = self.score(y.real, p.real, total / 2)
            imag, imag_curvature = self.score(y.imag, p.imag, total / 2)
            return (real + imag * 1j) * 0.5, (real_curvature + imag_curvature) * 0.25
        direction = y / ew.sqrt(total)
        mean, _, hazard, _ = positive_gaussian(direction * p)
        return direction * hazard, hazard * mean / total

    def outcomes(self, known: float, total: float, is_complex: bool) -> tuple[Array, Array, Array]:
        from scipy.special import ndtr

        p, weights = quadrature.gaussian_size(known, math.sqrt(total) / 2, False)
        y, p = np.repeat([1.0, -1.0], len(p)), np.tile(p, 2)
        weights = np.tile(weights, 2) * ndtr(y * p / math.sqrt(total))
        if is_complex:  # the two parts are independent copies at half the variance
            return y * (1 + 1j), p * (1 + 1j) / math.sqrt(2), weights
        return y, p, weights

    def resolution(self, count: Array, unknowns: int) -> Array:
        # Only readings near the boundary carry curvature, and a few must remain there.
        return (min(unknowns, 10) / (count + 10)) ** 2

    def check(self, y: Array, is_complex: bool) -> None:
        super().check(y, is_complex)
        if is_complex:
            self.reject(y, (abs(y.real) != 1) | (abs(y.imag) != 1), "+-1 +-1j for a complex z")
        else:
            self.reject(y, abs(y) != 1, "+1 or -1 (for labels 0 and 1, pass 2 * y - 1)")
