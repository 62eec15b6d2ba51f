"""EP's cavities from a factorisation of only those entries that take degrees of freedom.

The others are held at the means of their sites, and their variance joins the noise. Each still
gets the message that this model implies. With every entry active, it is exact.
"""

from enum import Enum, auto
from typing import Any, cast

import numpy as np

from ampkit.compute.linalg import blas
from ampkit.compute.linalg.gram_rows import GramRows
from ampkit.compute.types import Array
from ampkit.operators.matrices.normalised import Normalised
from ampkit.solvers.measurement.cavities import Cavities, Sites, cavities

_LEAST_FREEDOM = 0.03  # in degrees of freedom: an entry that takes more is active if there is room
# What may be held: of one degree of freedom by each entry, and of the total by all. More would not
# pass for white noise, and the run would grow overconfident.
_MOST_HELD = 0.15
_MISJUDGED = 0.5  # the freedom that shows an entry to have been held in error
# Of a column's squared norm: what the others leave unexplained must be well above rounding.
_LEAST_IN_SINGLE = 1e-4


def _freedom(x_var: Array, heard: Array) -> Array:
    """The share of each site's variance that the measurements remove."""
    return cast(Array, x_var * heard / (1 + x_var * heard))


def _fewest_active(freedom: Array) -> int:
    ordered = np.sort(freedom)
    held = np.cumsum(ordered)
    return int(np.sum((ordered > _MOST_HELD) | (held > _MOST_HELD * held[-1])))


class Crowded(Exception):
    """More entries must be active than there is room for."""


class Overflow(Enum):
    """What to do then."""

    SOLVE_EXACTLY = auto()
    GIVE_UP = auto()
    HOLD_THE_REST = auto()


class ActiveSet:
    """For one matrix. It works in single precision until the columns prove too nearly dependent.

    Where the noise `is_white`, z's cavities serve only to learn it, and one leverage does for all.
    """

    def __init__(
        self, matrix: Any, rounded: Normalised, capacity: int, overflow: Overflow, is_white: bool
    ) -> None:
        self.matrix, self.rounded, self.capacity = matrix, rounded, capacity
        self.overflow, self.is_white = overflow, is_white
        self._gram, self._units = GramRows(rounded.matrix, capacity), rounded.norms

    def cavities(self, sites: Sites) -> Cavities:
        """For one problem."""
        freedom = _freedom(sites.x_var, sites.heard)
        # Variance that a site has taken on from others is diffuse, and has less claim to a place.
        merit = np.minimum(freedom, sites.var * sites.heard)
        fewest = _fewest_active(freedom)
        count = max(int(np.sum(merit > _LEAST_FREEDOM)), fewest, 1)
        for _ in range(2):
            if fewest > self.capacity and self.overflow is Overflow.GIVE_UP:
                raise Crowded
            if fewest > self.capacity and self.overflow is Overflow.SOLVE_EXACTLY:
                return self._exactly(sites)
            count = min(count, self.capacity)
            active = np.sort(np.argpartition(-merit, count - 1)[:count])
            found = self._given(sites, freedom, active)
            # Columns that stand in for one another each seem idle, until all of them are held.
            merit = _freedom(sites.x_var, found.precision)
            merit[active] = 1
            if np.count_nonzero(merit > _MISJUDGED) == count or count == self.capacity:
                break
            count, fewest = int(np.sum(merit > _LEAST_FREEDOM)), int(np.sum(merit > _MISJUDGED))
        return found

    def _exactly(self, sites: Sites) -> Cavities:
        self._gram.forget()
        dense = self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.toarray()
        return Cavities(*(v[0] for v in cavities(dense, Sites(*(v[None] for v in sites)))))

    def _lumped(self, sites: Sites, freedom: Array, active: Array) -> Array:
        """Noise for each row that takes as many degrees of freedom as the held entries do."""
        rows, held = self.rounded.row_norms, np.delete(freedom, active).sum()
        return cast(Array, rows * (held / np.sum(rows / (1 / sites.z_precision + sites.z_var))))

    def _factorised(self, sites: Sites, weights: Array, active: Array) -> tuple[Any, ...]:
        """In the units of `_gram`: the scale of its weights, the active sites' precisions, their
        whitener, and the part of each column's squared norm that the active others leave.
        """
        gram = self._gram
        scale, rows = gram.weigh(weights), gram.rows(active)
        ridge = 1 / (scale * (sites.x_var * self._units**2)[active])
        block = rows.take(active, axis=1).astype(np.result_type(rows, float), order="F")
        whitener = blas.whitener(block, ridge)
        own = gram.diagonal - blas.squared_norms(blas.triangle_times(whitener, rows))
        own[active] = 1 / blas.squared_norms(whitener)
        if gram.matrix is not self.rounded.matrix or np.all(
            own >= _LEAST_IN_SINGLE * gram.diagonal
        ):
            return scale, ridge, whitener, own
        del gram, rows, block, whitener
        double = self.matrix.astype(np.result_type(self.matrix.dtype, float), copy=False)
        self._gram, self._units = GramRows(double, self.capacity), np.ones(len(own))
        return self._factorised(sites, weights, active)

    def _given(self, sites: Sites, freedom: Array, active: Array) -> Cavities:
        lumped = self._lumped(sites, freedom, active)
        weights = 1 / (1 / sites.z_precision + lumped)
        scale, ridge, whitener, own = self._factorised(sites, weights, active)
        gram, units = self._gram, self._units

        # Solving for the step from x lets the iteration refine what rounding has left.
        mean, step = sites.r.copy(), np.zeros_like(sites.r)
        mean[active] = sites.x[active]
        residual = sites.target - blas.times(mean[None], self.matrix.T)[0]
        pull = ridge * ((sites.r - mean) * units)[active] + gram.back(residual)[active]
        step[active] = blas.times_adjoint(blas.times(pull[None], whitener.T), whitener.T)[0]
        residual = residual - blas.ranged(blas.times, step[None], gram.matrix.T)[0]
        mean += step / units
        slope = gram.back(residual) * (scale * units)
        slope[active] = ((mean - sites.r) / sites.x_var)[active]

        if self.is_white:
            spread = np.sum(1 - ridge / own[active]) / (len(residual) * gram.weights)
        else:
            spread = blas.squared_norms(blas.triangle_times(whitener, gram.columns(active).conj()))
        rest = np.maximum(1 - gram.weights * spread, 1e-15)
        own[active] -= ridge
        precision = scale * units**2 * np.maximum(own, 1e-14 * gram.diagonal)
        z_var = spread / (scale * rest) + lumped
        return Cavities(precision * mean + slope, precision, sites.target - residual / rest, z_var)
