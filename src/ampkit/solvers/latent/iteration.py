"""One iteration: ask the channel, solve for the sources, and linearise the network afresh.

The channel and the latent's prior send EP's Gaussian messages. Each activation is replaced by its
regression line under the current belief, so a wide belief sees a smooth network, and the detail
comes in as the belief narrows.
"""

from typing import cast

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.linalg.blas import whitener
from ampkit.compute.tree import choose, evolve, map_leaves
from ampkit.compute.types import Array, Operand
from ampkit.layout import regrid
from ampkit.priors import Prior
from ampkit.solvers.damping import damp
from ampkit.solvers.latent.network import Affine, squared_norms
from ampkit.solvers.latent.state import LatentEstimate, LatentState, LatentSteps, linearised
from ampkit.solvers.learning.noise import Reach, learn_channel
from ampkit.solvers.learning.prior import Fitting, em_step
from ampkit.solvers.measurement.ep import sites as prior_sites
from ampkit.solvers.residuals import Residuals, measure, output_step
from ampkit.solvers.state import Message, mean_power

_RESOLVED = 0.1  # the latent's error over its power, below which its prior is learned
_LEAST_SHARE = 0.1  # of a latent entry's variance that its prior may leave


def _cavities(state: LatentState) -> tuple[Array, Array]:
    """The mean of each z given the other measurements, and the variance that acts as noise."""
    old, z = state.from_channel, state.estimate.z
    p = z.mean - state.cavity * (old.field - old.precision * z.mean)
    return p, z.rest * state.unabsorbed + state.floor + state.estimate.excess


def _measure_residuals(state: LatentState) -> Residuals:
    (p, slack), channel, readings = _cavities(state), state.estimate.channel, state.readings
    own = slack + channel.var
    unit = 1 / ew.average(1 / (state.cavity + own))
    _, _, *averages = output_step(p, channel, readings.arrays, state.cavity + slack, unit)
    # The cavities grow with the excess, so its share of the whole is that of a reading's own.
    share = unit * ew.average(1 / own)
    excess = share * state.estimate.excess
    residuals = measure([(unit, *averages)], [p[0].size], ew.half_dimension(p), excess)
    # The floor is a bound, and residuals below it contradict nothing.
    spare = np.clip(-residuals.correction, 0, 0.99 * share * state.floor)
    return evolve(residuals, excess=excess + spare)


def _ask_channel(state: LatentState) -> Message:
    (p, slack), readings = _cavities(state), state.readings
    channel = readings.channel(state.estimate.channel)
    cavity, own = state.cavity, slack + channel.var
    residual, curvature, *_ = channel.score(readings.y, p, cavity + own)
    residual, curvature = readings.seen(residual), np.maximum(readings.seen(curvature), 0)
    precision = curvature / np.maximum(1 - cavity * curvature, own / (cavity + own))
    return Message(precision * p + residual * (1 + cavity * precision), precision)


def _adjoint(matrices: Array) -> Array:
    return matrices.conj().swapaxes(1, 2)


def _solve(state: LatentState, channel: Message, damping: Operand) -> tuple[Affine, Array]:
    """The sources given all messages, and the variance that they leave in z.

    In the coordinates of the old belief's modes the system is well conditioned at any noise.
    """
    sources, z = state.estimate.sources, state.estimate.z
    z_modes = z.modes.astype(z.mean.dtype)

    def terms(mean: Array, modes: Array, sites: Message) -> Array:
        pull = sites.field - sites.precision * mean
        both = np.concatenate([pull, modes * sites.precision], axis=1) @ _adjoint(modes)
        return cast(
            Array,
            2 * both.real if ew.is_complex(both) and not ew.is_complex(sources.mean) else both,
        )

    both = terms(sources.mean, sources.modes, state.from_prior) + terms(z.mean, z_modes, channel)
    both = both * (1 - damping)
    kept = (damping + np.zeros((len(both), 1, 1))).ravel()  # of the old belief's precision
    inverse = np.array(list(map(whitener, both[:, 1:], kept)))
    modes = inverse @ sources.modes
    mean = sources.mean + both[:, :1] @ _adjoint(inverse) @ modes
    return Affine(mean, modes, sources.rest), squared_norms(inverse @ z_modes)


def _ask_prior(
    solver: LatentSteps, state: LatentState, sources: Affine, residuals: Residuals
) -> tuple[Prior, Message, Message]:
    """The fitted prior, the message to the latent, and the prior's answer."""
    prior, old = state.estimate.prior, state.from_prior
    latent, layers = prior.parts
    size = layers[0].W.shape[1]
    values = sources.entries(0, size)
    var = values.var
    precision = np.maximum(1 / var - old.precision[..., :size], 1e-10 / var)
    heard = Message(values.mean / var - old.field[..., :size], precision)
    flat = map_leaves(lambda v: regrid(v, layers[0].W.input_shape, (size,)), latent)
    if solver.learned.any_of(latent) and not state.estimate.channel.is_scale_free:
        # A fit to so few entries must wait until they are well known, and no longer moving.
        steady = abs(residuals.correction) < 0.2 * residuals.assumed + residuals.uncertainty
        ready = steady & (ew.average(var) < _RESOLVED * mean_power(latent))
        if np.any(ready):
            fitting = Fitting(solver.learned, solver.A.gain, solver.A.shape[0], has_arrays=True)
            flat = choose(ready, em_step(fitting, flat, heard.field, precision), flat)
            latent = evolve(latent, **solver.learned.values("prior", flat))
    x, var = flat.posterior(heard.field, precision)
    # Entries that are all pinned at once, to an atom or a bound, would never come loose.
    least = _LEAST_SHARE / (precision + 1 / flat.marginal().moments(0.0, 0.0)[1])
    mean, precision = prior_sites(x, np.maximum(var, least), heard.field, precision)
    new = Message(old.field.copy(), old.precision.copy())
    new.field[..., :size], new.precision[..., :size] = mean * precision, precision
    return prior.with_latent(latent), heard, new


def step(
    solver: LatentSteps, state: LatentState, damping: Operand | None
) -> tuple[LatentState, Residuals]:
    """The next state, and how well the estimate that went into it explains y."""
    residuals = _measure_residuals(state)
    old = state.estimate
    noise = old.channel.var + old.excess + state.floor
    reach = Reach(noise, noise + ew.average(old.z.rest) * state.unabsorbed)
    given = (old.channel, old.excess, residuals, reach, state.observed)
    channel, excess = learn_channel(*given, solver.learned, solver.is_adaptive)
    # With the noise just measured, a poor fit takes a short step, as in Levenberg's method.
    chance = np.clip(residuals.correction, -residuals.uncertainty, residuals.uncertainty)
    growth = np.clip(1 + (residuals.correction - chance) / residuals.assumed, 0.1, 10)
    state = evolve(
        state,
        estimate=evolve(state.estimate, channel=channel, excess=excess),
        unabsorbed=np.minimum(state.unabsorbed * growth, 1),
    )
    sites = _ask_channel(state)
    sources, z_var = _solve(state, sites, 0.0 if damping is None else damping)
    sites = damp(sites, state.from_channel, damping)
    leverage = np.minimum(z_var * sites.precision, 1 - 1e-10)
    prior, heard, from_prior = _ask_prior(solver, state, sources, residuals)
    fitted = leverage.sum(axis=2, keepdims=True)
    beliefs, z = linearised(
        solver.operator, prior.parts[1], sources, heard, state.floor, state.directions, state.single
    )
    state = evolve(
        state,
        estimate=LatentEstimate(beliefs, prior, channel, sources, z, excess, fitted),
        from_prior=damp(from_prior, state.from_prior, damping),
        from_channel=sites,
        cavity=z_var / (1 - leverage),
    )
    return state, residuals
