"""Recognise a sparse matrix whose graph is locally a tree, which belief propagation presumes."""

from functools import cached_property
from typing import Any

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.random import probe_generator
from ampkit.compute.types import Array
from ampkit.operators.base import Operator
from ampkit.operators.functional import FromFunctions
from ampkit.operators.matrices.dense import Dense
from ampkit.operators.matrices.forming import formed
from ampkit.operators.matrices.sparse import Sparse
from ampkit.operators.properties import MOST_CORRELATION, FourthMoment

_MOST_DENSITY = 0.1
_MOST_TERMS = 100  # in the shorter of a row and a column: with more, GAMP's averages are as good
# To form an operator takes a product for each column. That pays only where plain GAMP would err.
_MOST_TERMS_TO_FORM = 12
_ROWS_TO_GLANCE_AT, _ROWS_TO_COUNT = 2, 64
_MOST_ALONG_MEAN = 16  # four standard deviations
_MOST_CYCLES = 1.5  # over what chance gives


class RandomSparse(Sparse):
    """A sparse matrix that GAMP crosses with a message on each edge. Nothing is copied."""

    suits_gamp = True

    def __init__(self, original: Sparse) -> None:
        Operator.__init__(self, original.output_shape, original.input_shape, original.dtype)
        self.matrix, self.gain = original.matrix, original.gain

    @cached_property
    def _fourth_moment(self) -> FourthMoment:
        return FourthMoment(1.0)  # a mean does no harm where rows are visited one by one

    def shows_mean(self, y: Array) -> bool:
        """Whether some problem's y has more along A's mean than an x of mean zero would give."""
        n, d = self.shape
        direction = self.forward(np.ones((1, 1, d), self.dtype))
        direction = direction / (np.linalg.norm(direction) or 1)
        strength = ew.abs2(self.adjoint(direction)).sum() / (n * self.gain)
        along = ew.abs2((y * direction.conj()).sum(axis=2))
        rest = ew.abs2(y).sum(axis=2) - along
        return bool(np.any(along > _MOST_ALONG_MEAN * strength * rest))


def _like(matrix: Any, values: Any) -> Any:
    return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)


def _has_short_cycles(pattern: Any) -> bool:
    """Whether pairs of rows share two columns more often than their lengths would explain."""
    (n, d), lengths = pattern.shape, np.diff(pattern.indptr).astype(float)
    some = np.unique(probe_generator().integers(n, size=_ROWS_TO_COUNT))
    rows = pattern[some]
    shared = (pattern @ rows.T).data
    found = np.sum(shared * (shared - 1)) - np.sum(lengths[some] * (lengths[some] - 1))
    # As if each non-zero were dealt to a row at random.
    others = np.maximum(np.bincount(pattern.indices, minlength=d) - 1.0, 0) / pattern.nnz
    chance = np.sum(lengths * (lengths - 1)) * np.sum((rows @ others) ** 2 - rows @ others**2)
    return bool(found > _MOST_CYCLES * chance + 8 * (chance + 1) ** 0.5)


def _has_copies(pattern: Any) -> bool:
    """Whether two rows have the same three or more columns, which a sample of rows would miss."""
    # Whole numbers, so that a sum is the same in any order.
    keys = probe_generator().integers(2**44, size=pattern.shape[1]).astype(float)
    sums = (pattern @ keys)[pattern @ np.ones(len(keys)) > 2]
    return bool(np.any(np.diff(np.sort(sums)) == 0))


def _has_correlated_values(A: Sparse) -> bool:
    """Whether the non-zeros widen the spectrum by more than their columns' means do."""
    if A.correlation < MOST_CORRELATION:
        return False
    matrix, ones = A.matrix, np.ones(A.shape[0], A.dtype)
    counts = np.maximum(np.bincount(matrix.indices, minlength=A.shape[1]), 1)
    centred = matrix.data - (ones @ matrix / counts).astype(A.dtype)[matrix.indices]
    is_all_mean = ew.abs2(centred).sum() < 0.01 * A.gain * A.shape[0]
    return not is_all_mean and bool(Sparse(_like(matrix, centred)).correlation > MOST_CORRELATION)


def _as_sparse(A: Operator) -> Sparse | None:
    """A by its non-zeros, if a few rows show that they are few."""
    if isinstance(A, Sparse):
        return A
    if not isinstance(A, Dense | FromFunctions) or len(A.input_shape + A.output_shape) > 2:
        return None
    n, d = A.shape
    sizes = np.abs(A.entries(slice(n // 8, n, 1 + n // _ROWS_TO_GLANCE_AT), slice(None)))
    density = np.mean(sizes > 4 * ew.epsilon(sizes) * sizes.max())
    is_costly = isinstance(A, FromFunctions) and A.suits_gamp
    most = _MOST_TERMS_TO_FORM if is_costly else 2 * _MOST_TERMS
    if density > min(2 * _MOST_DENSITY, most / min(n, d)):
        return None
    matrix = formed(A)
    return None if matrix is None or isinstance(matrix, np.ndarray) else Sparse(matrix)


def random_sparse(A: Operator) -> RandomSparse | None:
    """A, in whichever form, if it has few non-zeros and they look placed at random."""
    if (found := _as_sparse(A)) is None:
        return None
    matrix, (n, d) = found.matrix, A.shape
    if matrix.nnz > min(_MOST_DENSITY * n * d, _MOST_TERMS * max(n, d)):
        return None
    pattern = _like(matrix, np.ones(matrix.nnz))
    if _has_short_cycles(pattern) or _has_copies(pattern) or _has_copies(pattern.T):
        return None
    return None if _has_correlated_values(found) else RandomSparse(found)
