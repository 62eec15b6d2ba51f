"""Large allocations."""

import ctypes
import math
from typing import Any

import numpy as np

from ampkit.compute.types import Array, Shape

_CACHE_LINE = 64


def aligned(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """np.empty on a cache line; from NumPy's own offset, every wide load would straddle two."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))
    return np.ndarray(shape, dtype, raw, -address % _CACHE_LINE)


def available() -> int:
    import psutil

    return psutil.virtual_memory().available


def require(size: float, what: str, alternative: str) -> None:
    """Raise MemoryError at once if `size` bytes are more than the machine has free."""
    if size > (free := available()):
        raise MemoryError(
            f"{what} needs {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free: {alternative}"
        )
