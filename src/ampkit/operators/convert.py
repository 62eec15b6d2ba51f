"""Whatever users pass as A, as an operator."""

import sys
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute import device, storage
from ampkit.compute import matrix as passes
from ampkit.compute.types import Array
from ampkit.operators.base import Operator
from ampkit.operators.dense import Dense
from ampkit.operators.functional import FromFunctions
from ampkit.operators.resident import Resident
from ampkit.operators.sparse import Sparse
from ampkit.operators.streamed import Streamed, Transposed

LEAST_TO_STREAM = passes.MIN_ENTRIES  # a smaller matrix is quicker as one array of floats


def as_operator(A: Any, y: Array | None = None) -> Operator:
    """An operator for an array, a sparse matrix, or a SciPy or PyLops LinearOperator.

    A memory map, an h5py dataset, a Dask array or a large int8 or float16 one is used as stored.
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
        trial = checks.floating(
            checks.array("adjoint(y)", A[1](np.ones_like(checks.floating(device.fetch(y)))))
        )
        return FromFunctions(A[0], A[1], trial.shape, trial.dtype)
    return Resident(A) if device.place(A) else _as_matrix(A, y)


def _as_matrix(A: Any, y: Array | None) -> Operator:
    A = _opened(A, None if y is None or not y.ndim else len(y))
    # Whole numbers have no precision of their own, so they take y's.
    single = A.dtype.kind in "fc" or (y is not None and y.dtype.char in "efF")
    least = np.float32 if single else np.float64
    is_narrow = A.dtype.itemsize == 1 or A.dtype.char == "e"
    is_held = isinstance(A, np.ndarray) and not (is_narrow or storage.is_mapped(A))
    if _client(A) is None and (is_held or A.size < LEAST_TO_STREAM):
        return Dense(np.asarray(A, _working_type(A, least)))
    return as_stored(A, least)


def _opened(A: Any, rows: int | None = None) -> Any:
    """An array, or something that gives arrays when sliced. It should have so many `rows`."""
    if storage.is_instance(A, "h5py", "Dataset") and A.shape:
        # MATLAB stores a matrix transposed.
        is_matlab = "MATLAB_class" in A.attrs and not A.shape[-1] != rows == A.shape[0]
        A = storage.Hdf5Matrix(A, is_matlab).mapped()
    elif storage.is_instance(A, "dask.array", "Array") and np.isnan(A.size):
        A = A.copy().compute_chunk_sizes()
    is_lazy = isinstance(A, storage.Hdf5Matrix) or storage.is_instance(A, "dask.array", "Array")
    if not (is_lazy and A.dtype.kind in "biufc" and A.size):
        A = checks.array("A", A)
    if A.ndim != 2:
        advice = ". For a matrix per problem, pass operators.Stack(A)" * (A.ndim == 3)
        raise ValueError(f"A must be a matrix, found shape {A.shape}{advice}")
    return A


def _client(A: Any) -> Any:
    if not storage.is_instance(A, "dask.array", "Array"):
        return None
    from ampkit.compute.cluster import current_client

    return current_client()


def _working_type(A: Any, least: Any) -> np.dtype[Any]:
    return checks.floating(np.empty(0, np.promote_types(A.dtype, least))).dtype  # type: ignore[no-any-return]


def as_stored(A: Any, least: Any) -> Streamed | Transposed:
    """An operator that reads an array where it lies, and works in at `least` this precision."""
    A = _opened(A)
    dtype = _working_type(A, least)
    if (client := _client(A)) is not None:
        from ampkit.compute.cluster import ClusterStore

        return Streamed(ClusterStore(A, client), dtype)
    if storage.is_by_columns(A):
        return Transposed(Streamed(storage.LocalStore(A.T), dtype))
    return Streamed(storage.LocalStore(A), dtype)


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
