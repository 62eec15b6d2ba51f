"""What matrix-valued AMP carries beyond the state of its columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array
from ampkit.priors.rows import RowPosterior, RowPrior
from ampkit.solvers.state import Belief, Estimate, State


@dataclass(frozen=True)
class RowEstimate(Estimate):
    """The columns' estimates, as a batch, and what is known of the latent's rows."""

    rows: RowPrior
    probability: Array  # that each row is not 0
    covariances: tuple[Array, ...]  # of the error, for the first layers that are denoised by rows


@dataclass(frozen=True)
class Joint(Estimate):
    """All columns as one problem, for the loop to judge."""

    columns: RowEstimate


@dataclass(frozen=True)
class RowState:
    columns: State
    rows: RowPrior
    covariances: tuple[Array, ...]
    wary: bool  # whether the covariance of `rows` is still being fitted
    posterior: RowPosterior | None = None
    # GAMP's q x q Onsager matrices, over the variances by which its exchanges multiply them.
    echoes: tuple[Array, ...] = ()
    # VAMP's and EP's links are messages on u, where x = basis @ u.
    basis: Array = None
    joint: Joint | None = None  # as of the last whole iteration

    @property
    def floor(self) -> Array:
        return self.columns.floor

    @property
    def estimate(self) -> Joint:
        return self.joint or self._joined()

    def finished(self) -> "RowState":
        """The state with its estimate at hand, since the loop reads that several times."""
        return evolve(self, joint=self._joined())

    def _joined(self) -> Joint:
        own = self.columns.estimate
        probability = self.rows.rho if self.posterior is None else self.posterior.probability
        columns = RowEstimate(
            own.beliefs, own.prior, own.channel, self.rows, probability, self.covariances
        )
        beliefs = tuple(
            Belief(*(_merged(v, b.x.shape) for v in (b.x, b.var, b.field, b.precision)))
            for b in own.beliefs
        )
        return Joint(beliefs, own.prior, map_leaves(np.mean, own.channel), columns)


def _merged(values: Array, shape: Any) -> Array:
    if np.shape(values) != shape:
        values = np.full(shape, values)
    return values.reshape(1, -1, shape[2])


def by_column(values: Array, columns: int) -> Array:
    """The mean over each column, as a vector in double precision."""
    if np.ndim(values):
        values = values.sum(axis=(1, 2), dtype=float) / values[0].size
    return np.full(columns, values, float)
