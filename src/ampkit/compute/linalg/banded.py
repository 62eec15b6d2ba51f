"""Regularised least squares with a banded matrix, and the diagonals of its inverse.

In blocks as wide as the band, the Gram matrix is tridiagonal. One pass forward factorises it, and
one back finds the blocks of its inverse that lie in the band, by Takahashi's recurrence.
"""

from typing import Any

import numpy as np

from ampkit.compute.linalg import blas
from ampkit.compute.process import threads
from ampkit.compute.types import Array

_LEAST_BLOCK = 32  # narrower ones would spend their time in Python


def _extents(matrix: Any, place: Array) -> tuple[Array, int]:
    """Each row's first column once column j is moved to place[j], and the longest row's span."""
    filled = np.diff(matrix.indptr) > 0
    columns, starts = place[matrix.indices], matrix.indptr[:-1][filled]
    first = np.zeros(matrix.shape[0], int)
    first[filled] = np.minimum.reduceat(columns, starts)
    return first, int(np.max(np.maximum.reduceat(columns, starts) - first[filled])) + 1


def _narrow_order(matrix: Any) -> Array:
    """A place for each column, by Cuthill and McKee's order of the graph of rows and columns."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    pattern = matrix.astype(bool)
    graph = sparse.block_array([[None, pattern.T], [pattern, None]], format="csr")
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    return np.argsort(order[order < matrix.shape[1]])


class Band:
    """A sparse matrix T, its columns in an order that keeps each row's entries close together."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix = matrix.tocsr()
        orders = (np.arange(matrix.shape[1]), _narrow_order(matrix))
        self._first, span, self._place = min(
            ((*_extents(matrix, place), place) for place in orders), key=lambda each: each[1]
        )
        self.width = max(span, _LEAST_BLOCK)
        self._panels: list[tuple[Array, Array]] = []

    @property
    def work(self) -> float:
        """Multiplications in one call of `invert`."""
        return 6.0 * sum(self.matrix.shape) * self.width**2

    def _cut(self) -> list[tuple[Array, Array]]:
        """For each block of columns: the rows that start there, and their entries in two blocks."""
        width, block = self.width, self._first // self.width
        entries = self.matrix.tocoo()
        order = np.argsort(block, kind="stable")
        rows, columns = np.argsort(order)[entries.row], self._place[entries.col]
        panels = np.zeros((len(block), 2 * width), np.result_type(entries.dtype, float))
        panels[rows, columns - width * block[entries.row]] = entries.data
        ends = np.searchsorted(block[order], np.arange(1, -(-len(self._place) // width)))
        return list(zip(np.split(order, ends), np.split(panels, ends), strict=True))

    def invert(self, left: Array, right: Array, values: Array) -> tuple[Array, Array, Array]:
        """For S = diag(left) T diag(right) and P = I + S^H S: the diagonals of P^-1 and of
        S P^-1 S^H, and P^-1 values.
        """
        self._panels = self._panels or self._cut()
        b, count = self.width, len(self._panels)
        scales, solution = np.zeros((count + 1) * b), np.zeros((count + 1) * b, values.dtype)
        scales[self._place], solution[self._place] = right, values
        diagonal, leverages = np.zeros(count * b), np.zeros(len(left))
        parts, steps = solution.reshape(-1, b), []
        carried = np.zeros((b, b), self._panels[0][1].dtype)
        windows = np.lib.stride_tricks.sliding_window_view(scales, 2 * b)[::b]
        panels = [
            panel * np.outer(left[rows], window)
            for (rows, panel), window in zip(self._panels, windows, strict=True)
        ]
        with threads.single_threaded_blas:  # the blocks are too small to share
            for k, panel in enumerate(panels):
                gram = panel.T.conj() @ panel
                whitener = blas.whitener(gram[:b, :b] + carried)
                coupling = whitener @ gram[:b, b:]
                carried = gram[b:, b:] - coupling.T.conj() @ coupling
                parts[k] = whitener @ parts[k]
                parts[k + 1] -= coupling.T.conj() @ parts[k]
                steps.append((whitener, coupling))
            # The inverse is carried as a root, so that its diagonals are sums of squares.
            root = np.zeros_like(carried)
            for k, (whitener, coupling) in reversed(list(enumerate(steps))):
                own = whitener.T.conj()
                parts[k] = own @ (parts[k] - coupling @ parts[k + 1])
                upper, panel = np.hstack([own, -own @ (coupling @ root)]), panels[k]
                image = panel[:, :b] @ upper
                image[:, b:] += panel[:, b:] @ root
                leverages[self._panels[k][0]] = blas.squared_norms(image.T)
                diagonal[k * b : (k + 1) * b] = blas.squared_norms(upper.T)
                root = _root(upper @ upper.T.conj())
        return diagonal[self._place], leverages, solution[self._place]


def _root(covariance: Array) -> Array:
    blas.add_identity(covariance, 0.0)
    factor, failed = blas.routine("potrf", covariance.dtype)(covariance, lower=True)
    return np.full_like(covariance, np.nan) if failed else factor
