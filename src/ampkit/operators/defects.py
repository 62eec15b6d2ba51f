"""Cheap measures, from some rows or products, of the local defects that mislead GAMP."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.types import Array
from ampkit.layout import grid
from ampkit.operators.base import Operator

_TURNS = np.arange(0, 64, 8, dtype=np.uint64)[:, None]
_PROJECTIONS, _NEAR = 10, 0.2  # columns that are this near in so many dimensions are compared
_MOST_TO_SEARCH = 2**14  # columns


def kurtosis(sample: Array, column_shares: Array | None) -> float:
    """That of the entries, once rows and columns are even."""
    squares = ew.abs2(sample[:16])
    if column_shares is not None:
        squares = squares / (column_shares[0] + 1e-12)
    squares = squares / (squares.mean(axis=1, keepdims=True) + ew.tiny(squares))
    return float(np.square(squares).mean())


def _cosine(a: Array, b: Array) -> float:
    a, b = a.astype(complex), b.astype(complex)
    return float(abs(np.vdot(a, b)) / (np.linalg.norm(a) * np.linalg.norm(b) or 1))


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
    return max(_cosine(*values[:, pair].T) for pair in places.reshape(-1, 2))


def probed_cosine(A: Operator) -> float:
    """As `largest_cosine`, from a few products. Twins stay twins in any random projection."""
    from scipy.spatial import KDTree

    if A.shape[1] > _MOST_TO_SEARCH:
        return 0.0
    probes = normal(probe_generator(), (_PROJECTIONS, *grid(A.output_shape)), A.dtype)
    points = A.adjoint(probes).reshape(_PROJECTIONS, -1).T.astype(np.result_type(A.dtype, float))
    seen = np.flatnonzero(points.any(axis=1))
    points = points[seen] / np.linalg.norm(points[seen], axis=1, keepdims=True)
    points = (points * np.sign(points.sum(axis=1, keepdims=True)).conj()).real
    distances, others = KDTree(points).query(points, [2], distance_upper_bound=_NEAR)
    closest = [k for k in np.argsort(distances[:, 0])[:3] if distances[k, 0] < _NEAR]
    pairs = [np.sort(seen[[k, others[k, 0]]]) for k in closest]
    return max((_cosine(*A.entries(slice(None), pair).T) for pair in pairs), default=0.0)


class Sampled(Operator):
    """A matrix whose local defects are worth the reading of some rows."""

    @cached_property
    def _sample(self) -> Array:
        step = max(1, self.shape[0] // 64)
        return self.entries(slice(0, 64 * step, step), slice(None))

    @cached_property
    def _largest_cosine(self) -> float:
        found = largest_cosine(self._sample, lambda columns: self.entries(slice(None), columns))
        # Skewed columns, such as rare variants, agree in sign by the hundred and hide true twins.
        return max(found, probed_cosine(self)) if 0 < found < 0.99 else found

    @cached_property
    def _terms(self) -> float:
        return min(self.shape) / max(kurtosis(self._sample, self._norms.columns), 1)
