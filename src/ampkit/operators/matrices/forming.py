"""The entries of any operator, so that a matrix gives the same answer in every form."""

from typing import Any

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.process import memory
from ampkit.compute.process.threads import split
from ampkit.compute.types import Array
from ampkit.operators.base import Operator
from ampkit.operators.matrices.dense import Dense
from ampkit.operators.matrices.sparse import Sparse
from ampkit.operators.matrices.streamed import Panelled

_MOST_ENTRIES = 2**27  # to find by products, one for each column
_MOST_STORED_ENTRIES = 2**25  # a larger matrix is used as stored so as not to be copied
_CHUNK = 2**20  # entries at a time
_MOST_DENSITY = 0.1  # of a matrix that is quicker as a sparse one


def _above_rounding(columns: Array) -> Array:
    sizes = np.abs(columns)
    return sizes > 4 * ew.epsilon(columns) * sizes.max(axis=0)  # type: ignore[no-any-return]


def _columns(A: Operator, which: Array) -> Array:
    if isinstance(A, Dense):
        return A.matrix[:, which]
    return Operator.entries(A, slice(None), which)  # by products, in the working precision


def _formed(A: Operator) -> Any:
    from scipy import sparse

    n, d = A.shape
    if isinstance(A, Sparse):
        is_full = A.matrix.nnz >= _MOST_DENSITY * n * d and memory.fits(
            2 * n * d * A.dtype.itemsize
        )
        return A.to_dense() if is_full else sparse.csc_array(A.matrix)
    if not isinstance(A, Dense) and n * d > _MOST_ENTRIES:
        return None
    if not isinstance(A, Dense) and n < d:  # its rows take fewer products
        rows = _formed(A.H)
        if rows is None or isinstance(rows, np.ndarray):
            return rows if rows is None else np.conjugate(rows, out=rows).T
        return rows.T.conj().tocsc()
    parts = [np.arange(*part) for part in split(d, 1 + max(n, d) * d // _CHUNK)]
    if _above_rounding(_columns(A, np.arange(0, d, 1 + d // 16))).mean() < _MOST_DENSITY:
        blocks = (_columns(A, part) for part in parts)
        return sparse.hstack([sparse.csc_array(b * _above_rounding(b)) for b in blocks], "csc")
    if isinstance(A, Dense):
        return A.matrix
    if not memory.fits(2 * n * d * A.dtype.itemsize):
        return None
    matrix = np.empty((n, d), A.dtype, order="F")
    for part in parts:
        matrix[:, part[0] : part[-1] + 1] = _columns(A, part)
    return matrix


def can_be_formed(A: Operator) -> bool:
    """Whether `formed` will succeed, and leave room to work. This takes no product."""
    if A.place or not A.is_shared:
        return False
    entries, is_held = A.shape[0] * A.shape[1], isinstance(A, Dense)
    most = _MOST_STORED_ENTRIES if isinstance(A, Panelled) else _MOST_ENTRIES
    needed = (3 - is_held) * entries * A.dtype.itemsize
    return isinstance(A, Sparse) or ((is_held or entries <= most) and memory.fits(needed))


def formed(A: Operator, real_form: bool = False) -> Any:
    """A or its real form as an array or, if it is mostly zeros, as a SciPy array by columns.

    None if it is too large to form, is on a device, or differs between problems. It is cached, and
    may be the user's own array.
    """
    if A.place or not A.is_shared:
        return None
    if (key := ("formed", real_form)) not in A._cache:
        A._cache[key] = _formed(A.real_form() if real_form else A)
    return A._cache[key]
