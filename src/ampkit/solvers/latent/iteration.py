"""One iteration: consult the channel, solve for the sources, and linearise the network afresh.

The channel and the latent's prior send EP's Gaussian messages. Each activation is replaced by its
regression line under the current belief, so a wide belief sees a smooth network, and the detail
comes in as the belief narrows.
"""

from dataclasses import dataclass

import numpy as np

from ampkit.channels import Channel, Gaussian
from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal
from ampkit.compute.tree import choose, evolve
from ampkit.compute.types import Array
from ampkit.layout import grid
from ampkit.operators import Diagonal, Operator
from ampkit.priors import Entrywise, Prior
from ampkit.solvers import ep, loop
from ampkit.solvers.latent.network import (
    Affine,
    across,
    measured_directions,
    single_copy,
    source_sizes,
    squared_norms,
    through,
)
from ampkit.solvers.residuals import Residuals, consult, measure
from ampkit.solvers.starts import Problem
from ampkit.solvers.state import Belief, Estimate, Readings, Solver

_FIRST_NOISE = 0.05  # of z's power
_RESTART_WIDTH = 0.3  # of the prior's deviation
_RESOLVED = 0.1  # the latent's error over its power, below which its prior is learned
_LEAST_SHARE = 0.1  # of a latent entry's variance that its prior may leave
_STEPS_TO_EXPLAIN_A_GUESS = 30


@dataclass(frozen=True)
class Sites:
    """Independent Gaussian messages, one on each entry."""

    field: Array
    precision: Array


@dataclass(frozen=True)
class LatentEstimate(Estimate):
    sources: Affine
    z: Affine
    excess: Array  # variance of z beyond the channel's noise, as measured
    fitted: Array  # the degrees of freedom that the sources take from the measurements


@dataclass(frozen=True)
class LatentState:
    estimate: LatentEstimate
    from_prior: Sites  # on the sources
    from_channel: Sites  # on z
    cavity: Array  # the variance of each z, given the other measurements
    readings: Readings
    floor: Array
    observed: Array  # the share of the rows
    # The share of `z.rest` that acts as noise. It is not independent, so the fit absorbs some.
    unabsorbed: Array
    directions: Array | None  # of the last layer's noise that are sources; None for all
    single: Operator | None  # A's copy for the modes


def _linearised(
    solver: Solver,
    sources: Affine,
    heard: Sites,
    model: tuple[Prior, Channel],
    floor: Array,
    excess: Array,
    fitted: Array,
    directions: Array | None,
    single: Operator | None,
) -> LatentEstimate:
    A, layers = solver.operator, model[0].parts[1]
    values = through(layers, sources, directions)
    beliefs: list[Belief] = []
    for W, each in zip([*(layer.W for layer in layers), A], values, strict=True):
        var = each.var + 1e-3 * floor / A.gain
        if each is values[-1] and directions is not None:
            var = var + layers[-1].var * np.maximum(1 - squared_norms(directions), 0)
        message = (each.mean / var, 1 / var) if beliefs else (heard.field, heard.precision)
        shape = (len(var), *grid(W.input_shape))
        beliefs.append(Belief(*(v.reshape(shape) for v in (each.mean, var, *message))))
    z = across(A, values[-1], single)
    return LatentEstimate(tuple(beliefs), *model, sources, z, excess, fitted)


def _first_state(
    solver: Solver,
    problem: Problem,
    directions: Array | None,
    sources: Affine | None = None,
    rng: np.random.Generator | None = None,
) -> LatentState:
    (latent, layers), A, batch = problem.prior.parts, solver.operator, problem.batch
    measured = A.shape[1] if directions is None else directions.shape[1]
    sizes, nothing = source_sizes(layers, measured), np.zeros((batch, 1, 1))
    moments = [latent.moments(nothing, nothing)]
    moments += [(0.0, layer.var) for layer in layers if np.any(layer.var)]
    mean, var = (
        np.concatenate([np.zeros((batch, 1, n)) + v for n, v in zip(sizes, vs, strict=True)], 2)
        for vs in zip(*moments, strict=True)
    )
    if sources is None:
        centre, modes = mean, np.sqrt(var) * np.eye(sum(sizes), dtype=mean.dtype)
        if rng is not None:  # one draw for all, so that a problem does not depend on its batch
            centre = mean + np.sqrt(var) * normal(rng, (1, 1, sum(sizes)), mean.dtype)
            modes *= _RESTART_WIDTH
        sources = Affine(centre, modes, 0 * var)
    coarsest = max(np.finfo(W.dtype).eps for W in (A, *(layer.W for layer in layers)))
    rounding = (32 * float(coarsest)) ** 2
    power = ew.average(nothing + problem.power)
    floor = power * (rounding + problem.channel.resolution(problem.count, sum(sizes)))
    channel, excess = problem.channel, _FIRST_NOISE * power * solver.reestimates
    if "channel.var" in solver.learn:
        channel, excess = evolve(channel, var=_FIRST_NOISE * power), 0 * power
    unheard = Sites(0 * mean[..., : sizes[0]], 0 * var[..., : sizes[0]])
    single = single_copy(A, layers)
    estimate = _linearised(
        solver,
        sources,
        unheard,
        (problem.prior, channel),
        floor,
        excess,
        nothing,
        directions,
        single,
    )
    z, y, observed = estimate.z, problem.readings.y, problem.readings.observed
    y = y.astype(np.result_type(y, float)).reshape(batch, 1, -1)
    return LatentState(
        estimate,
        Sites(mean / var, 1 / var),
        Sites(0 * z.mean, 0 * z.rest),
        squared_norms(z.modes),
        Readings(y, None if observed is None else observed.reshape(y.shape)),
        floor,
        problem.count / A.shape[0],
        1 + 0 * power,
        directions,
        single,
    )


def start(
    solver: Solver,
    problem: Problem,
    guess: Array | None = None,
    rng: np.random.Generator | None = None,
) -> LatentState:
    """At the prior, near a draw from it if `rng` is given, or at the sources behind a guess."""
    A, directions = solver.operator, None
    if np.any(problem.prior.parts[1][-1].var):
        directions = measured_directions(A, problem.readings.observed, problem.prior.is_complex)
    if guess is None:
        return _first_state(solver, problem, directions, rng=rng)
    identity = Diagonal(np.ones(A.input_shape, np.finfo(A.dtype).dtype))
    guess = np.broadcast_to(guess, (problem.batch, *guess.shape[1:]))
    power = problem.power / A.gain
    fitting = evolve(solver, operator=identity, learn=frozenset({"channel.var"}))
    direct = evolve(
        problem,
        readings=Readings(guess, None),
        channel=evolve(Gaussian(), var=0 * power),
        power=power,
        count=0 * problem.count + A.shape[1],
    )
    settings = loop.Settings(_STEPS_TO_EXPLAIN_A_GUESS, 0.05, None)
    found = loop.run(fitting, _first_state(fitting, direct, directions), settings, step=step)
    return _first_state(solver, problem, directions, found.estimate.sources)  # type: ignore[attr-defined]


def _cavities(state: LatentState) -> tuple[Array, Array]:
    """The mean of each z given the other measurements, and the variance that acts as noise."""
    old, z = state.from_channel, state.estimate.z
    p = z.mean - state.cavity * (old.field - old.precision * z.mean)
    return p, z.rest * state.unabsorbed + state.floor + state.estimate.excess


def _measure_residuals(state: LatentState) -> Residuals:
    (p, slack), channel, readings = _cavities(state), state.estimate.channel, state.readings
    own = slack + channel.var
    unit = 1 / ew.average(1 / (state.cavity + own))
    _, _, *averages = consult(p, channel, readings.y, readings.observed, state.cavity + slack, unit)
    # The cavities grow with the excess, so its share of the whole is that of a reading's own.
    share = unit * ew.average(1 / own)
    excess = share * state.estimate.excess
    residuals = measure([(unit, *averages)], [p[0].size], ew.half_dimension(p), excess)
    # The floor is a bound, and residuals below it contradict nothing.
    spare = np.clip(-residuals.correction, 0, 0.99 * share * state.floor)
    return evolve(residuals, excess=excess + spare)


def _ask_channel(state: LatentState) -> Sites:
    (p, slack), channel, readings = _cavities(state), state.estimate.channel, state.readings
    cavity, own = state.cavity, slack + channel.var
    residual, curvature, *_ = channel.score(readings.y, p, cavity + own)
    if readings.observed is not None:
        residual, curvature = residual * readings.observed, curvature * readings.observed
    curvature = np.maximum(curvature, 0)
    precision = curvature / np.maximum(1 - cavity * curvature, own / (cavity + own))
    return Sites(precision * p + residual * (1 + cavity * precision), precision)


def _learn_channel(
    solver: Solver, state: LatentState, residuals: Residuals
) -> tuple[Channel, Array]:
    """Put unexplained variance down to the noise or, if that is held, to an excess."""
    channel, excess = state.estimate.channel, state.estimate.excess
    is_learned = "channel.var" in solver.learn
    chance = 0 if is_learned else 2 * residuals.uncertainty
    change = np.clip((residuals.correction - chance) / residuals.assumed, -0.9, 9)
    rest = ew.average(state.estimate.z.rest) * state.unabsorbed
    change = change * (channel.var + excess + state.floor + rest * (change > 0))
    if residuals.statistics:
        averages = (value / state.observed for value in residuals.statistics)
        channel = evolve(channel, **solver.learns("channel", channel.learned(*averages)))
    if is_learned:
        return evolve(channel, var=np.maximum(channel.var + change, 0)), excess
    return channel, np.maximum(excess + change, 0) * solver.reestimates


def _transposed(matrices: Array) -> Array:
    return matrices.conj().swapaxes(1, 2)


def _solve(state: LatentState, channel: Sites, damping: Array) -> tuple[Affine, Array]:
    """The sources given all messages, and the variance that they leave in z.

    In the coordinates of the old belief's modes the system is well conditioned at any noise.
    """
    sources, z = state.estimate.sources, state.estimate.z
    z_modes = z.modes.astype(z.mean.dtype)

    def terms(mean: Array, modes: Array, sites: Sites) -> Array:
        pull = sites.field - sites.precision * mean
        both = np.concatenate([pull, modes * sites.precision], axis=1) @ _transposed(modes)
        return 2 * both.real if ew.is_complex(both) and not ew.is_complex(sources.mean) else both

    both = terms(sources.mean, sources.modes, state.from_prior) + terms(z.mean, z_modes, channel)
    both = both * (1 - damping)
    kept = (damping + np.zeros((len(both), 1, 1))).ravel()  # of the old belief's precision
    whitener = np.array(list(map(ep.whitener, both[:, 1:], kept)))
    modes = whitener @ sources.modes
    mean = sources.mean + both[:, :1] @ _transposed(whitener) @ modes
    return Affine(mean, modes, sources.rest), squared_norms(whitener @ z_modes)


def _learn_latent(solver: Solver, latent: Entrywise, heard: Sites, ready: Array) -> Entrywise:
    if not (solver.learns("prior", dict.fromkeys(latent.learnable)) and np.any(ready)):
        return latent
    averages = map(ew.average, latent.statistics(heard.field, heard.precision))
    values = solver.learns("prior", latent.learned(heard.field[0].size, *averages))
    return choose(ready, evolve(latent, **values), latent)


def _ask_prior(
    solver: Solver, state: LatentState, sources: Affine, residuals: Residuals
) -> tuple[Prior, Sites, Sites]:
    """The fitted prior, the message to the latent, and the prior's answer."""
    prior, old = state.estimate.prior, state.from_prior
    latent, layers = prior.parts
    size = layers[0].W.shape[1]
    values = sources.entries(0, size)
    var = values.var
    precision = np.maximum(1 / var - old.precision[..., :size], 1e-10 / var)
    heard = Sites(values.mean / var - old.field[..., :size], precision)
    if not state.estimate.channel.is_scale_free:
        # A fit to so few entries must wait until they are well known, and no longer moving.
        steady = abs(residuals.correction) < 0.2 * residuals.assumed + residuals.uncertainty
        ready = steady & (ew.average(var) < _RESOLVED * latent.power)
        latent = _learn_latent(solver, latent, heard, ready)
    x, var = latent.posterior(heard.field, precision)
    # Entries that are all pinned at once, to an atom or a bound, would never come loose.
    least = _LEAST_SHARE / (precision + 1 / latent.moments(0.0, 0.0)[1])
    mean, precision = ep.sites(x, np.maximum(var, least), heard.field, precision)
    new = Sites(old.field.copy(), old.precision.copy())
    new.field[..., :size], new.precision[..., :size] = mean * precision, precision
    return prior.with_latent(latent), heard, new


def _mixed(new: Sites, old: Sites, damping: Array) -> Sites:
    if not ew.any_nonzero(damping):
        return new
    return Sites(
        new.field + damping * (old.field - new.field),
        new.precision + damping * (old.precision - new.precision),
    )


def step(
    solver: Solver, state: LatentState, damping: Array | None
) -> tuple[LatentState, Residuals]:
    """The next state, and how well the estimate that went into it explains y."""
    damping = 0.0 if damping is None else damping
    residuals = _measure_residuals(state)
    channel, excess = _learn_channel(solver, state, residuals)
    # With the noise just measured, a poor fit takes a short step, as in Levenberg's method.
    chance = np.clip(residuals.correction, -residuals.uncertainty, residuals.uncertainty)
    growth = np.clip(1 + (residuals.correction - chance) / residuals.assumed, 0.1, 10)
    state = evolve(
        state,
        estimate=evolve(state.estimate, channel=channel, excess=excess),
        unabsorbed=np.minimum(state.unabsorbed * growth, 1),
    )
    sites = _ask_channel(state)
    sources, z_var = _solve(state, sites, damping)
    sites = _mixed(sites, state.from_channel, damping)
    leverage = np.minimum(z_var * sites.precision, 1 - 1e-10)
    prior, heard, from_prior = _ask_prior(solver, state, sources, residuals)
    fitted = leverage.sum(axis=2, keepdims=True)
    estimate = _linearised(
        solver,
        sources,
        heard,
        (prior, channel),
        state.floor,
        excess,
        fitted,
        state.directions,
        state.single,
    )
    changes = {
        "from_prior": _mixed(from_prior, state.from_prior, damping),
        "from_channel": sites,
        "cavity": z_var / (1 - leverage),
    }
    return evolve(state, estimate=estimate, **changes), residuals
