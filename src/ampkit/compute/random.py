"""Random draws in one convention: a complex variance is E|x|^2."""

from typing import Any

import numpy as np

from ampkit.compute.types import Array, Shape


def normal(rng: np.random.Generator, shape: int | Shape, dtype: Any) -> Array:
    """Standard normal values of a real or (circular) complex type."""
    real: Any = np.finfo(dtype).dtype
    if np.dtype(dtype).kind != "c":
        return rng.standard_normal(shape, real)
    parts = rng.standard_normal((*np.atleast_1d(shape).astype(int), 2), real)
    parts *= 0.5**0.5
    return parts.view(dtype)[..., 0]
