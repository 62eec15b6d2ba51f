"""Type aliases shared by the whole package."""

from typing import Any, TypeAlias

import numpy as np

# An array, a Python number, or a symbol that stands for an array while a formula is traced.
Array: TypeAlias = Any
Number: TypeAlias = float | complex
Shape: TypeAlias = tuple[int, ...]
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
