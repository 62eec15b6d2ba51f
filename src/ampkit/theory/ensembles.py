"""Families of random matrices, as state evolution sees them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ampkit import checks


@dataclass(frozen=True, kw_only=True)
class Ensemble(ABC):
    """Rows have unit norm on average, and a share `observed` of them, chosen at random, is kept."""

    observed: float = 1.0

    def __post_init__(self) -> None:
        checks.real("observed", self.observed, "(0, 1]")

    @abstractmethod
    def linear_stage(
        self, rows: float, x_precision: float, z_precision: float
    ) -> tuple[float, float]:
        """VAMP's new precision on x and variance on z, for `rows` per unknown."""


@dataclass(frozen=True)
class Independent(Ensemble):
    """Independent zero-mean entries, whose spectrum is the Marchenko-Pastur law."""

    def linear_stage(
        self, rows: float, x_precision: float, z_precision: float
    ) -> tuple[float, float]:
        # The posterior variance u of x solves 1/u = x_precision + rows/(u + 1/z_precision).
        slope = x_precision + (rows - 1) * z_precision
        root = math.hypot(slope, 2 * math.sqrt(x_precision * z_precision))
        var = 2 / (root + slope) if slope > 0 else (root - slope) / (2 * x_precision * z_precision)
        return rows * z_precision / (1 + z_precision * var), var


@dataclass(frozen=True)
class Unitary(Ensemble):
    """Orthogonal columns in general position (orthogonal rows if there are fewer of them).

    This describes coded diffraction with unit masks: L masks with missing pixels are
    ``Unitary(observed=delta / L)``.
    """

    def linear_stage(
        self, rows: float, x_precision: float, z_precision: float
    ) -> tuple[float, float]:
        if rows < 1:
            return rows * z_precision / (
                1 + (1 - rows) * z_precision / x_precision
            ), 1 / x_precision
        return rows * z_precision, 1 / (x_precision + (rows - 1) * z_precision)


@dataclass(frozen=True, eq=False)
class Spectrum(Ensemble):
    """Generic singular vectors, and the min(n, d) `singular_values` given, at any scale."""

    singular_values: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        values = checks.finite(
            "singular_values", checks.array("singular_values", self.singular_values)
        )
        if values.dtype.kind == "c" or (values < 0).any() or not values.any():
            raise ValueError("singular_values must be non-negative, and not all zero")

    def linear_stage(
        self, rows: float, x_precision: float, z_precision: float
    ) -> tuple[float, float]:
        squares, rank = np.square(self.singular_values, dtype=float), min(rows, 1)
        squares *= rows / rank / squares.mean()
        gains = rank / (x_precision + z_precision * squares)
        free, spread = x_precision * gains.mean(), (gains * squares).mean()
        return x_precision * z_precision * spread / (free + (1 - rank)), spread / (
            free + (rows - rank)
        )
