"""Phaseless measurements with noise added after the modulus, so that readings may be negative."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ampkit import checks
from ampkit.channels.numerical import Numerical
from ampkit.compute import elementwise as ew
from ampkit.compute import quadrature
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array


@dataclass(frozen=True, init=False, kw_only=True)
class MagnitudePlusNoise(Numerical):
    """y = |z + N(0, var)| + N(0, noise)."""

    noise: float

    learnable = ("noise",)
    is_symmetric = True

    def __init__(self, noise: float, *, var: float = 0.0) -> None:
        super().__init__(var)
        self._set(noise=checks.real("noise", noise, "(0, inf)"))

    def scaled(self, factor: Array) -> Self:
        return evolve(super().scaled(factor), noise=self.noise * factor ** (2 * self.degree))

    def read(self, u: Array, rng: np.random.Generator) -> Array:
        return np.abs(u) ** self.degree + self.noise**0.5 * rng.standard_normal(
            u.shape, u.real.dtype
        )

    def log_likelihood(self, y: Array, u: Array) -> Array:
        return (y - u**self.degree) ** 2 * (-0.5 / self.noise)

    def responses(self, u: Array) -> tuple[Array, Array]:
        nodes, weights = quadrature.hermite(quadrature.raised(7))
        y = u[:, None] ** self.degree + self.noise**0.5 * nodes
        return y, np.broadcast_to(weights, y.shape)

    def power(self, y: Array) -> Array:
        return y * y if self.degree == 1 else y

    def statistics(self, y: Array, u: Array) -> tuple[Array, ...]:
        error = (y - u**self.degree) / np.sqrt(self.noise)
        return error * error, np.minimum(y, 0) ** 2 + 0 * u

    def learned(self, *averages: Array) -> dict[str, Array]:
        # Only this noise can take a reading below zero, which bounds it from below.
        return {"noise": ew.maximum(self.noise * averages[0] ** 2, 2 * averages[1])}

    def started(self, power: Array) -> dict[str, Array]:
        scale = power**self.degree
        return {"noise": np.clip(self.noise, 1e-4 * scale, 0.1 * scale)}


class IntensityPlusNoise(MagnitudePlusNoise):
    """y = |z + N(0, var)|^2 + N(0, noise)."""

    degree = 2
