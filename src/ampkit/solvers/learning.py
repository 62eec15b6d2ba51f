"""Fit the model's parameters while the iteration runs."""

import math

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.fusion import fuse
from ampkit.compute.tree import choose, evolve
from ampkit.compute.types import Array
from ampkit.priors import Entrywise
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.state import Belief, Estimate, Solver

# Phase retrieval near its threshold fails if the prior is fitted to a poor estimate.
_PHASELESS_ERROR_TO_LEARN = 0.1
_CONTEST_ENTRIES = 4096
_CONTEST_STEPS = 4


def _learn_noise(solver: Solver, channel: Channel, residuals: Residuals) -> tuple[Channel, Array]:
    """Put unexplained variance down to the noise or, if that is held, to an excess."""
    excess, correction = residuals.excess, residuals.correction
    if "channel.var" in solver.learn:
        if solver.solves_least_squares:
            # Here the variance of z grows with the noise, and a full step would overshoot.
            correction = correction * ew.maximum(channel.var / residuals.assumed, 0.2)
        return evolve(channel, var=ew.maximum(channel.var + correction, 0.0)), excess
    if solver.reestimates:
        # Chance alone must not move a model that the user holds.
        excess = ew.maximum(excess + correction - 3 * residuals.uncertainty, 0.0)
    return channel, excess


def _averages(field: Array, precision: Array, prior: Entrywise) -> tuple[Array, ...]:
    return tuple(map(ew.average, prior.statistics(field, precision)))


def _em_step(solver: Solver, prior: Entrywise, field: Array, precision: Array) -> Entrywise:
    values = prior.learned(field[0].size, *fuse(_averages, field, precision, prior))
    return evolve(prior, **solver.learns("prior", values))


def _contest(solver: Solver, prior: Entrywise, belief: Belief, margin: Array) -> Entrywise:
    """Replace the prior by a fresh start if that explains the message clearly better.

    EM climbs too slowly to forget a bad start by itself.
    """
    field, precision = belief.sample(_CONTEST_ENTRIES)
    power = ew.average(ew.abs2(belief.x) + belief.var)
    values = solver.learns("prior", prior.fresh(ew.average(belief.x), power))
    if not values:
        return prior
    rival = evolve(prior, **values)
    for _ in range(_CONTEST_STEPS):
        rival = _em_step(solver, rival, field, precision)
    r, noise = field / precision, 1 / precision
    lead = r[0].size * ew.average(rival.log_density(r, noise) - prior.log_density(r, noise))
    return choose(lead > margin, rival, prior)


def _learn_prior(solver: Solver, estimate: Estimate, iteration: int) -> Entrywise:
    prior, belief = estimate.prior.parts[0], estimate.beliefs[0]
    informed = ew.average(belief.precision) > 0
    ready = informed
    if estimate.channel.is_symmetric:
        ready = informed & (ew.average(belief.var) < _PHASELESS_ERROR_TO_LEARN * prior.power)
    if ready.any():
        prior = choose(ready, _em_step(solver, prior, belief.field, belief.precision), prior)
    if math.isclose(math.log(iteration, 4) % 1, 0, abs_tol=1e-9):
        prior = _contest(
            solver, prior, belief, np.where(ready, 1.0, np.where(informed, 10.0, np.inf))
        )
    return prior


def learn(
    solver: Solver, estimate: Estimate, residuals: Residuals, iteration: int
) -> tuple[Estimate, Array]:
    """The estimate with a better model, and the excess variance of z."""
    channel, excess = _learn_noise(solver, estimate.channel, residuals)
    latent = estimate.prior.parts[0]
    if not solver.learns("prior", dict.fromkeys(latent.learnable)):
        return evolve(estimate, channel=channel), excess
    fitted = _learn_prior(solver, estimate, iteration)
    if channel.degree == 0 and solver.learns_scale(latent):
        # y shows only the ratio of signal to noise, so the signal keeps its power.
        factor = ew.sqrt(latent.power / fitted.power)
        fitted = fitted.scaled(factor)
        channel = channel.scaled(factor) if "channel.var" in solver.learn else channel
    return evolve(estimate, prior=estimate.prior.with_latent(fitted), channel=channel), excess
