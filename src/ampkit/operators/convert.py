"""Whatever users pass as A, as an operator."""

from typing import Any

from ampkit.operators.base import Operator
from ampkit.operators.dense import Dense


def as_operator(A: Any) -> Operator:
    """An operator for A, which is not copied if it is a floating-point array."""
    return A if isinstance(A, Operator) else Dense(A)
