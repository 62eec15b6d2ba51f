"""Cheap measures, from 64 rows of a matrix, of the local defects that mislead GAMP."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.types import Array
from ampkit.operators.base import Operator

_TURNS = np.arange(0, 64, 8, dtype=np.uint64)[:, None]


def kurtosis(sample: Array, column_shares: Array | None) -> float:
    """That of the entries, once rows and columns are even."""
    squares = ew.abs2(sample[:16])
    if column_shares is not None:
        squares = squares / (column_shares[0] + 1e-12)
    squares = squares / (squares.mean(axis=1, keepdims=True) + ew.tiny(squares))
    return float(np.square(squares).mean())


def largest_cosine(sample: Array, columns: Callable[[Array], Array]) -> float:
    """Among the pairs of columns whose signs nearly agree, or 0 if there are none."""
    signs = sample.real > 0
    packed = np.zeros((signs.shape[1], 8), np.uint8)
    packed[:, : -(-len(signs) // 8)] = np.packbits(signs ^ signs[0], axis=0).T
    words = packed.view(np.uint64).ravel()
    # Similar words become neighbours when sorted from a place at which they happen to agree.
    turned = (words << _TURNS) | (words >> (np.uint64(64) - _TURNS))
    ordered = np.sort(turned)
    distances = np.bitwise_count(ordered[:, 1:] ^ ordered[:, :-1])
    is_near = distances <= len(signs) // 10
    nearest = np.argwhere(is_near)[np.argsort(distances[is_near], kind="stable")[:20]]
    pairs = [
        np.flatnonzero(np.isin(turned[turn], ordered[turn, place : place + 2]))[:2]
        for turn, place in nearest
    ]
    if not pairs:
        return 0.0
    suspects, places = np.unique(pairs, return_inverse=True)
    values = columns(suspects)  # all at once, since a file may have to be read for them
    twins = (values[:, pair].T.astype(complex) for pair in places.reshape(-1, 2))
    return max(
        float(abs(np.vdot(a, b)) / (np.linalg.norm(a) * np.linalg.norm(b) or 1)) for a, b in twins
    )


class Sampled(Operator):
    """A matrix whose local defects are worth the reading of some rows."""

    @cached_property
    def _sample(self) -> Array:
        step = max(1, self.shape[0] // 64)
        return self.entries(slice(0, 64 * step, step), slice(None))

    @cached_property
    def _largest_cosine(self) -> float:
        return largest_cosine(self._sample, lambda columns: self.entries(slice(None), columns))

    @cached_property
    def _terms(self) -> float:
        return min(self.shape) / max(kurtosis(self._sample, self._norms.columns), 1)
