"""Fit the model's parameters while the iteration runs."""

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import choose, evolve
from ampkit.compute.types import Array
from ampkit.priors import Entrywise
from ampkit.solvers.contest import contest_where_due, em_step
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.state import Solver, State

# Phase retrieval near its threshold fails if the prior is fitted to a poor estimate.
PHASELESS_ERROR_TO_LEARN = 0.1
MOST_SIGNAL_TO_NOISE = 400


def _learn_noise(solver: Solver, channel: Channel, residuals: Residuals) -> tuple[Channel, Array]:
    """Put unexplained variance down to the noise or, if that is held, to an excess."""
    excess, correction = residuals.excess, residuals.correction
    if "channel.var" in solver.learn:
        if solver.solves_least_squares:
            # Here too little noise is taken for signal, so the noise comes down only in proportion.
            fall = channel.var * ew.maximum(correction / residuals.assumed, -0.7)
            correction = ew.where(correction < 0, fall, 0.5 * correction)
        return evolve(channel, var=ew.maximum(channel.var + correction, 0.0)), excess
    if solver.reestimates:
        # Chance alone must not move a model that the user holds.
        change = correction - 3 * residuals.uncertainty
        # After least squares the variance of z grows with the excess, so a full step would cycle.
        excess = ew.maximum(excess + change * (0.5 if solver.solves_least_squares else 1), 0.0)
    return channel, excess


def is_trusted(residuals: Residuals) -> Array:
    """A message made with too small a variance passes noise off as signal."""
    return residuals.correction < 0.4 * residuals.assumed + 2 * residuals.uncertainty


def _learn_prior(
    solver: Solver, state: State, residuals: Residuals
) -> tuple[Entrywise, tuple[Array, Array], Array]:
    prior, belief = state.estimate.prior.parts[0], state.estimate.beliefs[0]
    precision, (contested, previous) = ew.average(belief.precision), state.contested
    ready = trusted = (precision > 0) & is_trusted(residuals)
    if state.estimate.channel.is_symmetric:
        ready = ready & (ew.average(belief.var) < PHASELESS_ERROR_TO_LEARN * prior.power)
    if ew.any_nonzero(ready):
        fitted = em_step(solver, prior, belief.field, belief.precision)
        if solver.learns_scale(prior):
            # Below what the message could detect, the fit would only creep towards zero.
            entries = belief.x[0].size * ew.average((belief.precision / precision) ** 2)
            faintest = ew.minimum(
                0.5 / (precision * entries**0.5), state.power / solver.operator.gain
            )
            if ew.any_nonzero((shortfall := faintest / fitted.power) > 1):
                fitted = fitted.scaled(ew.sqrt(ew.maximum(shortfall, 1.0)))
        prior = choose(ready, fitted, prior)
    # A sharper message shows finer structure. Look again when it is much sharper, or levels off.
    due = (precision > 10 * contested) | (
        (precision > 1.5 * contested) & (precision < 1.1 * previous)
    )
    due = due & trusted
    margin = ew.where(due, ew.where(ready, 1.0, 10.0), np.inf)
    return prior, (choose(due, precision, contested), precision), margin


def refit(solver: Solver, state: State, residuals: Residuals) -> tuple[State, Array]:
    """The part of learning that asks no questions of the host, so that it can be compiled.

    It also gives the margin by which a rival prior must win: infinite if no contest is due, and
    None if the prior is held.
    """
    if not solver.learn and not solver.reestimates:
        return state, None
    prior, contested, margin = state.estimate.prior, state.contested, None
    channel, excess = _learn_noise(solver, state.estimate.channel, residuals)
    if residuals.statistics:
        averages = (value / state.observed for value in residuals.statistics)
        channel = evolve(
            channel, **solver.learns("channel", state.estimate.channel.learned(*averages))
        )
    if solver.learn and solver.learns("prior", dict.fromkeys(prior.parts[0].learnable)):
        fitted, contested, margin = _learn_prior(solver, state, residuals)
        prior = prior.with_latent(fitted)
    estimate = evolve(state.estimate, prior=prior, channel=channel)
    return evolve(state, estimate=estimate, excess=excess, contested=contested), margin


def conclude(solver: Solver, before: State, state: State, margin: Array) -> State:
    """After `refit`: hold any contest that is due, and keep the prior's scale where y leaves it."""
    if margin is None:
        return state
    prior, channel = state.estimate.prior, state.estimate.channel
    fitted = prior.parts[0]
    belief = state.estimate.beliefs[0]
    if ew.any_nonzero(margin < np.inf) and not fitted.forgets_start(belief.x[0].size):
        fitted = contest_where_due(solver, fitted, belief, margin)
    if solver.learns_scale(fitted) and channel.is_scale_free:
        # y shows only the ratio of signal to noise, so the signal keeps its power.
        factor = ew.sqrt(before.estimate.prior.parts[0].power / fitted.power)
        fitted = fitted.scaled(factor)
        channel = channel.scaled(factor) if "channel.var" in solver.learn else channel
    elif solver.learns_scale(fitted) and channel.unit_power is not None:
        # On separable data the likeliest scale is infinite.
        most = MOST_SIGNAL_TO_NOISE * channel.unit_power / solver.operator.gain
        fitted = fitted.scaled(ew.sqrt(ew.minimum(most / fitted.power, 1.0)))
    elif fitted is prior.parts[0]:
        return state
    estimate = evolve(state.estimate, prior=prior.with_latent(fitted), channel=channel)
    return evolve(state, estimate=estimate)


def learn(solver: Solver, state: State, residuals: Residuals) -> State:
    """The state with a model that fits the last iteration's messages better."""
    return conclude(solver, state, *refit(solver, state, residuals))
