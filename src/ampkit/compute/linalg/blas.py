"""Products and triangular factors, all by SciPy's BLAS.

NumPy has a BLAS of its own, which cannot solve with a triangle. The threads of either spin after a
call and starve the other's, so code that needs SciPy's takes every large product from it too.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np

from ampkit.compute.elementwise import is_complex, tiny
from ampkit.compute.linalg.matrix import by_parts, multiply
from ampkit.compute.types import Array


@cache
def routine(name: str, dtype: np.dtype[Any]) -> Any:
    from scipy.linalg import blas, lapack

    name = {"f": "s", "d": "d", "F": "c", "D": "z"}[dtype.char] + name
    return getattr(blas, name, None) or getattr(lapack, name)


def _by_columns(matrix: Array) -> tuple[Array, int]:
    """The matrix as BLAS reads it without a copy, and whether that is its transpose."""
    return (matrix, 0) if matrix.flags.f_contiguous else (matrix.T, 1)


def times(rows: Array, matrix: Any) -> Array:
    """rows @ matrix in the precision of the matrix, which may be sparse."""
    if is_complex(rows) and matrix.dtype.kind != "c":
        return by_parts(lambda part: times(part, matrix), rows)
    rows = rows.astype(matrix.dtype, copy=False)
    if not isinstance(matrix, np.ndarray):
        return cast(Array, rows @ matrix)
    if not (matrix.flags.forc and matrix.size and rows.size):
        return multiply(rows, matrix)
    a, is_transposed = _by_columns(matrix.T)
    if len(rows) == 1:
        return cast(Array, routine("gemv", a.dtype)(1, a, rows[0], trans=is_transposed)[None])
    b, trans_b = _by_columns(rows.T)
    return cast(Array, routine("gemm", a.dtype)(1, a, b, trans_a=is_transposed, trans_b=trans_b).T)


def times_adjoint(rows: Array, matrix: Any) -> Array:
    """rows @ matrix^H."""
    return times(rows.conj(), matrix.T).conj()


def ranged(product: Callable[[Array, Any], Array], rows: Array, matrix: Any) -> Array:
    """product(rows, matrix), for rows that may be out of the range of the matrix's type."""
    size = np.abs(rows).max(axis=1, keepdims=True) + tiny(rows)
    return cast(Array, product(rows / size, matrix) * size)


def gram(matrix: Any) -> Array:
    """matrix @ matrix^H, by columns. Only the lower triangle is sure to be set."""
    if not isinstance(matrix, np.ndarray):
        return cast(Array, (matrix @ matrix.T.conj()).toarray(order="F"))
    a, is_transposed = _by_columns(matrix)
    square = routine("herk" if is_complex(a) else "syrk", a.dtype)
    result = square(1.0, a, trans=2 * is_transposed, lower=True)
    return cast(Array, np.conjugate(result, out=result) if is_transposed else result)


def triangle_times(lower: Array, matrix: Array) -> Array:
    """lower @ matrix, which overwrites the matrix."""
    b, is_transposed = _by_columns(matrix)
    how = {"side": is_transposed, "trans_a": is_transposed, "lower": True, "overwrite_b": True}
    result = routine("trmm", b.dtype)(1.0, lower.astype(b.dtype, copy=False), b, **how)
    return cast(Array, result.T if is_transposed else result)


def triangle_solve(lower: Array, rows: Array, adjoint: bool = False) -> Array:
    """The inverse of a lower triangle or of its adjoint, applied to each of the rows."""
    how = (lower.dtype, 2 * adjoint)
    if len(rows) == 1:
        return cast(Array, routine("trsv", how[0])(lower, rows[0], lower=True, trans=how[1])[None])
    return cast(Array, routine("trsm", how[0])(1.0, lower, rows.T, lower=True, trans_a=how[1]).T)


def add_identity(gram: Array, identity: Any) -> None:
    # Rounding in the Gram matrix must not outweigh the identity.
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += identity + 1e-15 * gram.shape[-1] ** 0.5 * diagonal.real


def whitener(gram: Array, identity: Any = 1.0) -> Array:
    """The inverse of the Cholesky factor of diag(identity) + gram, or NaN if there is none."""
    add_identity(gram, identity)
    factor, failed = routine("potrf", gram.dtype)(gram, lower=True, overwrite_a=True)
    if failed:
        return np.full_like(gram, np.nan)
    return cast(Array, routine("trtri", gram.dtype)(factor, lower=True, overwrite_c=True)[0])


def squared_norms(matrices: Any) -> Array:
    """Of the columns of one matrix, which may be sparse, or of several."""
    if not isinstance(matrices, np.ndarray):
        return cast(Array, abs(matrices).power(2).sum(axis=0))
    if is_complex(matrices):
        return squared_norms(matrices.real) + squared_norms(matrices.imag)
    return cast(Array, np.einsum("...ij,...ij->...j", matrices, matrices))
