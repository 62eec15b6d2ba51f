"""Values in the precision of something else, and real or complex as they were."""

from typing import Any

import numpy as np

from ampkit.compute.types import Array


def narrowed_dtype(values: Array, like: Any) -> Any:
    real = np.finfo(like.dtype).dtype
    return np.result_type(real, 1j) if values.dtype.kind == "c" else real


def narrowed(values: Array, like: Any) -> Array:
    """`values` in the precision of an array or an operator."""
    return values.astype(narrowed_dtype(values, like), copy=False)
