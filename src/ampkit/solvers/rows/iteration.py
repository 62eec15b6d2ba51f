"""Run the columns of a matrix as one problem."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.types import Array
from ampkit.priors.rows import RowPrior
from ampkit.solvers import loop
from ampkit.solvers.residuals import Residuals, measure
from ampkit.solvers.rows import matrix, rotated
from ampkit.solvers.rows.learning import learn
from ampkit.solvers.rows.start import first_state
from ampkit.solvers.rows.state import RowState, by_column
from ampkit.solvers.state import Estimate, Solver, State


def _joint(residuals: Residuals) -> Residuals:
    """The columns' residuals as one problem's, in which each counts alike whatever its scale."""
    assumed = np.mean(residuals.assumed)
    parts = (residuals.correction, residuals.uncertainty, residuals.excess)
    # A column of zeros has no residual at all, and must not vouch for the others.
    counts = residuals.correction > -0.99 * residuals.assumed
    weights = counts / counts.sum() if counts.any() else 1 / counts.size
    correction, uncertainty, excess = (
        (assumed * np.sum(weights * v / residuals.assumed)).astype(assumed.dtype) for v in parts
    )
    return Residuals(assumed, correction, uncertainty, excess, ())


def _step(solver: Solver, state: RowState, damping: Array | None) -> tuple[RowState, Residuals]:
    sweep = matrix.sweep if solver.name == "gamp" else rotated.sweep
    state, averages = sweep(solver, state, damping)
    sizes, own = [block.shape[0] for block in solver.blocks], state.columns
    residuals = measure(averages, sizes, ew.half_dimension(own.links[0].memory), own.excess)
    joint = _joint(residuals)
    return learn(solver, state, residuals, joint).finished(), joint


def _observe_columns(
    observe: Callable[[int, Array, Estimate], None], iteration: int, _: Array, joint: Any
) -> None:
    observe(iteration, np.arange(len(joint.columns.signal.x)), joint.columns)


def run(
    prior: RowPrior,
    solver: Solver,
    state: State,
    settings: loop.Settings,
    observe: Callable[[int, Array, Estimate], None] | None,
) -> loop.Outcome:
    """As `loop.run` for a batch, whose problems all end alike. The estimate is a RowEstimate."""
    watch = partial(_observe_columns, observe) if observe else None
    outcome: Any = loop.run(
        solver, first_state(solver, state, prior).finished(), settings, watch, _step
    )
    repeated = {
        name: np.repeat(getattr(outcome, name), len(prior.covariance), axis=-1)
        for name in (*loop.ENDINGS, "history")
    }
    # The steps of the whole are shared out as the columns' own errors are.
    errors = by_column(outcome.estimate.columns.signal.var, len(prior.covariance)) + 1e-300
    repeated["remaining"] *= errors / errors.mean()
    return loop.Outcome(outcome.estimate.columns, **repeated)
