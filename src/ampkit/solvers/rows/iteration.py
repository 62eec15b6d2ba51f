"""Run the columns of a matrix as one problem."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ampkit.compute import covariance as cov
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array
from ampkit.priors.rows import RowPrior
from ampkit.solvers import loop
from ampkit.solvers.residuals import Residuals, measure
from ampkit.solvers.rows import matrix, rotated
from ampkit.solvers.rows.learning import learn
from ampkit.solvers.rows.state import RowState, by_column, narrowed
from ampkit.solvers.state import Estimate, Solver, State


def _joint(residuals: Residuals) -> Residuals:
    """The columns' residuals as one problem's, in which each counts alike whatever its scale."""
    assumed = np.mean(residuals.assumed)
    parts = (residuals.correction, residuals.uncertainty, residuals.excess)
    correction, uncertainty, excess = (assumed * np.mean(v / residuals.assumed) for v in parts)
    return Residuals(assumed, correction, uncertainty, excess, ())


def _step(solver: Solver, state: RowState, damping: Array | None) -> tuple[RowState, Residuals]:
    sweep = matrix.sweep if solver.name == "gamp" else rotated.sweep
    state, averages = sweep(solver, state, damping)
    sizes, own = [block.shape[0] for block in solver.blocks], state.columns
    residuals = measure(averages, sizes, ew.half_dimension(own.links[0].memory), own.excess)
    joint = _joint(residuals)
    return learn(solver, state, residuals, joint), joint


def _aligned(state: State, covariance: Array) -> State:
    """A phaseless start, with each column's sign or phase turned to agree with the covariance."""
    measured = cov.standardised(cov.second_moment(state.estimate.beliefs[0].x))[1]
    leading = cov.eigenpairs(cov.standardised(covariance)[1] * measured.conj())[1][:, -1]
    phases = narrowed(np.where(leading == 0, 1, np.sign(leading)), state.floor)[:, None, None]

    def turned(each: Any, *names: str) -> Any:
        return evolve(each, **{name: getattr(each, name) * phases for name in names})

    beliefs = tuple(turned(belief, "x", "field") for belief in state.estimate.beliefs)
    return evolve(
        state,
        estimate=evolve(state.estimate, beliefs=beliefs),
        links=tuple(turned(link, "field", "memory") for link in state.links),
        layer_links=tuple(turned(link, "field", "memory") for link in state.layer_links),
    )


def _first_state(solver: Solver, state: State, prior: RowPrior) -> RowState:
    """From the start that the columns would have if they were solved apart."""
    estimate, q = state.estimate, len(state.estimate.signal.x)
    (latent, layers), (n, d) = estimate.prior.parts, solver.operator.shape
    if "prior.rho" in solver.learn:  # EM finds its way from here, but not from 0 or 1
        most = 0.5 * min(np.mean(state.observed) * n / d, 1)
        prior = evolve(prior, rho=float(np.clip(prior.rho, 0.2 * most, most)))
    if "prior.covariance" in solver.learn:
        variances = by_column(latent.power, q) / prior.rho
        prior = evolve(prior, covariance=np.diag(variances))
    elif estimate.channel.is_symmetric and estimate.prior.is_symmetric:
        state = _aligned(state, prior.covariance)
    covariances = [cov.with_variances(prior.covariance, by_column(estimate.beliefs[0].var, q))]
    if all(layer.activation.is_linear for layer in layers):
        for layer, output in zip(layers, estimate.beliefs[1:], strict=True):
            offsets = np.var(layer.offset) * np.ones((q, q))
            total = layer.W.gain * covariances[-1] + offsets + np.diag(by_column(layer.var, q))
            covariances.append(cov.with_variances(total, by_column(output.var, q)))
    return RowState(state, prior, tuple(covariances))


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
    outcome: Any = loop.run(solver, _first_state(solver, state, prior), settings, watch, _step)
    repeated = {
        name: np.repeat(getattr(outcome, name), len(prior.covariance), axis=-1)
        for name in ("status", "iterations", "residual", "remaining", "history")
    }
    # The steps of the whole are shared out as the columns' own errors are.
    errors = by_column(outcome.estimate.columns.signal.var, len(prior.covariance)) + 1e-300
    repeated["remaining"] *= errors / errors.mean()
    return loop.Outcome(outcome.estimate.columns, **repeated)
