"""Whatever users pass as A, as an operator."""

import sys
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute.types import Array
from ampkit.operators.base import Operator
from ampkit.operators.dense import Dense
from ampkit.operators.functional import FromFunctions
from ampkit.operators.sparse import Sparse


def as_operator(A: Any, y: Array | None = None) -> Operator:
    """An operator for an array, a sparse matrix, or a SciPy or PyLops LinearOperator.

    Given one problem's y, A may also be a pair of functions (forward, adjoint).
    """
    if isinstance(A, Operator):
        return A
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(A):
        return Sparse(A)
    if hasattr(A, "matvec") and hasattr(A, "rmatvec"):
        dtype = checks.floating(np.empty(0, A.dtype)).dtype
        inputs, outputs = getattr(A, "dims", A.shape[1:]), getattr(A, "dimsd", A.shape[:1])
        if y is not None and y.shape[: len(outputs)] != tuple(outputs):
            outputs = A.shape[:1]  # PyLops takes flat vectors as well as its own shapes
        pair = _Flattening(A.matvec, outputs), _Flattening(A.rmatvec, inputs)
        return FromFunctions(*pair, tuple(inputs), dtype)
    if isinstance(A, tuple | list) and len(A) == 2 and all(map(callable, A)):
        if y is None:
            raise TypeError("a pair of functions needs a shape: use operators.FromFunctions")
        trial = checks.floating(checks.array("adjoint(y)", A[1](np.ones_like(checks.floating(y)))))
        return FromFunctions(A[0], A[1], trial.shape, trial.dtype)
    return Dense(A)


def sparse_if_possible(A: Operator) -> Operator:
    """A dense matrix that is nearly all zeros, such as rows of the identity, as a sparse one."""
    if not isinstance(A, Dense) or np.count_nonzero(A.matrix[:8]) > 0.05 * A.matrix[:8].size:
        return A
    from scipy.sparse import csr_array

    return Sparse(csr_array(A.matrix))


class _Flattening:
    """A function of flat vectors, as one of shaped arrays."""

    def __init__(self, function: Any, shape: Any) -> None:
        self.function, self.shape = function, tuple(shape)

    def __call__(self, values: Array) -> Array:
        return np.reshape(self.function(values.ravel()), self.shape)
