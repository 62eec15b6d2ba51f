"""Type aliases shared by the whole package."""

from typing import Any

import numpy as np

# A NumPy array, or a device's array behind the same interface.
type Array = np.ndarray[Any, np.dtype[Any]]
# What a formula computes with: an array, a number, or a symbol while the formula is traced.
type Operand = Any
type Number = float | complex
type Shape = tuple[int, ...]
type Seed = int | np.random.Generator | np.random.SeedSequence | None
