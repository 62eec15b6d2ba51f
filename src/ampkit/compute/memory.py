"""Large allocations."""

import ctypes
import math
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ampkit.compute.types import Array, Shape

_CACHE_LINE = 64
_LEAST_TO_RECYCLE = 2**19
_LEAST_TO_CHECK = 2**24

# Once glibc has seen a block of this size freed, it keeps smaller ones for reuse. Until then, every
# NumPy temporary above 128 kB is returned to the system and faulted in anew. No page is touched.
np.empty(2**25 - 2**16, np.uint8)

# Freed buffers by size, while a solver runs in this context.
_spare: ContextVar[dict[int, list[Array]] | None] = ContextVar("spare", default=None)


@contextmanager
def recycling() -> Iterator[None]:
    """Reuse the memory of `aligned` arrays. The allocator would return it, to fault it in anew."""
    spare: dict[int, list[Array]] = defaultdict(list)
    token = _spare.set(spare)
    try:
        yield
    finally:
        _spare.reset(token)
        for buffers in spare.values():
            buffers.clear()


def aligned(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """np.empty on a cache line; from NumPy's own offset, every wide load would straddle two."""
    size, spare = math.prod(shape) * dtype.itemsize, _spare.get()
    buffers = spare[size] if spare is not None and size >= _LEAST_TO_RECYCLE else None
    raw = buffers.pop() if buffers else np.empty(size + _CACHE_LINE, np.uint8)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % _CACHE_LINE
    # Through a memoryview, every later view has `owner` for its base and keeps it alive.
    owner = np.frombuffer(raw.data, dtype, math.prod(shape), offset)
    if buffers is not None:
        weakref.finalize(owner, buffers.append, raw).atexit = False
    return owner.reshape(shape)


def available() -> int:
    import psutil

    return psutil.virtual_memory().available


def require(size: float, what: str, alternative: str) -> None:
    """Raise MemoryError at once if `size` bytes are more than the machine has free."""
    if size > _LEAST_TO_CHECK and size > (free := available()):
        raise MemoryError(
            f"{what} needs {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free: {alternative}"
        )
