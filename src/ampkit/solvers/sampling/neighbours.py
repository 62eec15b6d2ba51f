"""Which columns of a matrix, dense or sparse, are nearly parallel to which."""

from functools import cached_property
from typing import Any, cast

import numpy as np

from ampkit.compute.linalg.blas import squared_norms
from ampkit.compute.process.threads import split
from ampkit.compute.types import Array
from ampkit.layout import grid
from ampkit.operators import Operator

_NEIGHBOURS = 96
_LEAST_COSINE = 0.02
_MOST_ROWS = 384  # of a dense matrix, by which neighbours are found
_CHUNK = 2**21  # cosines at a time
_NEAREST = 8
# The share of a column that its nearest neighbours cannot explain, below which EP misses modes.
# It is 0.1 for an autoregression at 0.9, and 0.02 for a Gaussian blur of width 1.
_LEAST_OWN_SHARE = 0.06
_LINKED = 0.5  # the cosine at which one column can stand in for another


def _dense(matrix: Any) -> Array:
    return cast(Array, matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def _unit_columns(matrix: Any) -> Any:
    norms = np.sqrt(squared_norms(matrix))
    unit = matrix * (1 / np.where(norms > 0, norms, 1))
    return unit if isinstance(unit, np.ndarray) else unit.tocsc()


def _by_rows(matrix: Any) -> tuple[Array, Array]:
    """Each row's stored values, padded with 0, and their columns."""
    if isinstance(matrix, np.ndarray):
        return matrix, np.broadcast_to(np.arange(matrix.shape[1]), matrix.shape)
    matrix = matrix.tocsr()
    counts = np.diff(matrix.indptr)
    is_stored = np.arange(max(counts.max(), 1)) < counts[:, None]
    values, columns = np.zeros(is_stored.shape, matrix.dtype), np.full(is_stored.shape, -1)
    values[is_stored], columns[is_stored] = matrix.data, matrix.indices
    return values, columns


def _own_shares(matrix: Any, blocks: Array) -> Array:
    """For each block of columns, padded with -1, the share of the first that the rest leave."""
    used, places = np.unique(blocks, return_inverse=True)
    unit = _unit_columns(matrix[:, used].astype(np.result_type(matrix.dtype, float)))
    cosines = _dense(unit.conj().T @ unit) * np.outer(used >= 0, used >= 0)
    np.fill_diagonal(cosines, 1)
    grams = cosines[places[:, :, None], places[:, None]] + 1e-6 * np.eye(blocks.shape[1])
    return cast(Array, 1 / np.linalg.inv(grams)[:, 0, 0].real)


def has_near_columns(A: Operator) -> bool:
    """Judged by three columns, which spares forming a large transform that is sampled at random."""
    some = np.unique(np.array([1, 3, 5]) * A.shape[1] // 6)
    columns = A.entries(slice(None), some).T.reshape(-1, *grid(A.output_shape))
    products = np.sort(abs(A.adjoint(columns)).reshape(len(some), -1))
    return bool(np.any(products[:, -2] >= _LINKED * products[:, -1]))


class Neighbours:
    def __init__(self, matrix: Any) -> None:
        self.matrix = rows = matrix
        if isinstance(matrix, np.ndarray):
            rows = matrix[np.linspace(0, len(matrix) - 1, min(len(matrix), _MOST_ROWS)).astype(int)]
        self._unit = _unit_columns(rows).astype("F" if matrix.dtype.kind == "c" else "f")

    def nearest(self, columns: Array, count: int) -> Array:
        """For each of these columns, others in order of closeness, padded with -1."""
        unit, found = self._unit, np.full((len(columns), count), -1, np.int32)
        width = unit.shape[1]
        if not isinstance(unit, np.ndarray):  # a column meets those that share one of its rows
            width = min(width, 1 + int(np.square(unit.count_nonzero(axis=1)).sum()) // width)
        for start, end in split(len(columns), 1 + len(columns) * width // _CHUNK):
            cosines, others = _by_rows(abs(unit[:, columns[start:end]].conj().T @ self._rows))
            cosines[others == columns[start:end, None]] = 0
            kept = min(count, cosines.shape[1])
            best = np.argpartition(-cosines, kept - 1, axis=1)[:, :kept]
            cosines, best = (np.take_along_axis(v, best, 1) for v in (cosines, others))
            best = np.where(cosines > _LEAST_COSINE, best, -1)
            found[start:end, :kept] = np.take_along_axis(best, np.argsort(-cosines, axis=1), 1)
        return found

    @cached_property
    def _rows(self) -> Any:
        return self._unit if isinstance(self._unit, np.ndarray) else self._unit.tocsr()

    @cached_property
    def table(self) -> Array:
        return self.nearest(np.arange(self.matrix.shape[1]), _NEIGHBOURS)

    def are_coherent(self, columns: Array) -> bool:
        """Whether a few other columns can nearly stand in for any one of these."""
        blocks = np.c_[columns, self.nearest(columns, _NEAREST)]
        shares = np.concatenate(
            [
                _own_shares(self._unit, blocks[a:b])
                for a, b in split(len(blocks), 1 + len(blocks) // 16)
            ]
        )
        # Some rows alone can make sparse columns look alike, so all of them confirm it.
        return bool(
            _own_shares(self.matrix, blocks[np.argsort(shares)[:4]]).min() < _LEAST_OWN_SHARE
        )

    def clusters(self, is_member: Array) -> Array:
        """A label from 1 for each set of members that are linked, and 0 for other columns."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        unit, labels = self._unit[:, np.flatnonzero(is_member)], np.zeros(len(is_member))
        links = sparse.csr_array(abs(unit.conj().T @ unit) > _LINKED)
        labels[is_member] = 1 + connected_components(links, directed=False)[1]
        return labels
