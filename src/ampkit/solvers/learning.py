"""Fit the model's parameters while the iteration runs."""

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.fusion import fuse
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array
from ampkit.priors import Entrywise, Prior
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.state import Estimate, Solver

# Phase retrieval near its threshold fails if the prior is fitted to a poor estimate.
_PHASELESS_ERROR_TO_LEARN = 0.1


def learn_noise(solver: Solver, channel: Channel, residuals: Residuals) -> tuple[Channel, Array]:
    """Put unexplained variance down to the noise or, if that is held, to an `excess`."""
    excess = residuals.excess
    if "channel.var" in solver.learn:
        return evolve(channel, var=ew.maximum(channel.var + residuals.correction, 0.0)), excess
    if solver.reestimates:
        # Chance alone must not move a model that the user holds.
        excess = ew.maximum(excess + residuals.correction - 3 * residuals.uncertainty, 0.0)
    return channel, excess


def _averages(field: Array, precision: Array, prior: Entrywise) -> tuple[Array, ...]:
    return tuple(map(ew.average, prior.statistics(field, precision)))


def learn_prior(solver: Solver, estimate: Estimate) -> Prior:
    prior, belief = estimate.prior.parts[0], estimate.beliefs[0]
    if not solver.learns("prior", dict.fromkeys(prior.learnable)):
        return estimate.prior
    precision = ew.average(belief.precision)
    ready = precision > 0
    if estimate.channel.is_symmetric:
        ready &= ew.average(belief.var) < _PHASELESS_ERROR_TO_LEARN * prior.power
    if not ready.any():
        return estimate.prior
    averages = fuse(_averages, belief.field, belief.precision, prior)
    fitted = evolve(prior, **solver.learns("prior", prior.learned(*averages)))
    if "prior.var" in solver.learn:
        # A signal too weak to detect is not thereby known to be zero.
        detectable = 1 / (precision * belief.x[0].size ** 0.5)
        shortfall = detectable / fitted.moments(0.0, 0.0)[1]
        fitted = evolve(fitted, var=fitted.var * ew.maximum(shortfall, 1.0))  # type: ignore[attr-defined]
    if not ready.all():
        fitted = map_leaves(lambda new, old: np.where(ready, new, old), fitted, prior)
    return estimate.prior.with_latent(fitted)
