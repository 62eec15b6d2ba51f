"""Each entry's own posterior, from the fitted prior and the message r = x + N(0, noise)."""

from typing import Any, cast

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array
from ampkit.priors import Entrywise, Flexible
from ampkit.priors.atoms import given_the_others, point_masses

_IMAGINED_ZEROS = 9
_EM_STEPS = 100
_MOST_ENTRIES = 20_000  # from which weights are fitted
_LOCALISATION = np.geomspace(0.1, 1e7, 64)  # precisions, over that of the posterior


def _wide(r: Array, noise: Array) -> tuple[Array, Array]:
    return r.astype(np.result_type(r, float)), noise.astype(float) + 1e-300


def _with_most_zeros(prior: Flexible, r: Array, noise: Array) -> Flexible:
    """With as much weight at 0 as the messages allow, so that a faint slab is no evidence.

    The penalty is that of Stephens, "False discovery rates: a new deal".
    """
    step, half = 1 + r.size // _MOST_ENTRIES, ew.half_dimension(r)
    r, noise = (v[noise > 1e-300][::step] for v in (r, noise))
    used = np.array(prior.weights) > 0
    used[0] = True
    total = noise + np.array(prior.variances)[used, None]
    logs = -half * (ew.abs2(r - np.array(prior.means)[used, None]) / total + np.log(total))
    likelihoods, weights = np.exp(logs - logs.max(axis=0)), np.array(prior.weights, float)
    weights[0] += 0.1
    for _ in range(_EM_STEPS):
        weights[used] *= likelihoods @ (1 / (weights[used] @ likelihoods + 1e-300))
        weights[0] += _IMAGINED_ZEROS
        weights /= weights.sum()
    return evolve(prior, weights=tuple(weights + 1e-12 * used))


def nonzero_probability(prior: Any, r: Array, noise: Array) -> Array:
    r, noise = _wide(r, noise)
    if isinstance(prior, Flexible) and not prior.means[0]:
        prior = _with_most_zeros(prior, r, noise)
    prior = given_the_others(prior, r, noise)
    chance = sum(weight * (value == 0) for weight, value in point_masses(prior)[0])
    if not np.any(chance):
        return (noise > 1e-300).astype(float)  # it is 0 only outside a support
    half = 1.0 if prior.is_complex else 0.5
    spike = np.log(chance + 1e-300) - half * (np.abs(r) ** 2 / noise + np.log(np.pi * noise / half))
    is_possible = (noise > 1e-300) & (chance < 1)
    return cast(Array, np.clip(-np.expm1(spike - prior.log_density(r, noise)), 0, is_possible))


def _localised(
    prior: Entrywise, r: Array, noise: Array, count: int, rng: np.random.Generator
) -> Array:
    """Imagine ever sharper readings of x until they settle it, which needs only the denoiser.

    This is stochastic localisation, with each reading drawn by its first two moments.
    """
    field, precision = r / noise + np.zeros((count, *r.shape)), 1 / noise
    x, var = prior.moments(field[0], precision)
    # An entry that is nearly sure to sit on an atom has its other mode about a message's width off.
    unit = np.minimum(1 / (var + 1e-300), precision + 1 / np.mean(prior.power))
    for step in np.diff(_LOCALISATION, prepend=0):
        gain = step * unit
        field += gain * x + np.sqrt(gain * (1 + gain * var)) * normal(rng, field.shape, r.dtype)
        precision = precision + gain
        x, var = prior.moments(field, precision)
    for _, value in prior.atoms:
        x = np.where(ew.abs2(x - value) * precision < 1, value, x)
    return cast(Array, x)


def draws(
    count: int, rng: np.random.Generator, prior: Any, x: Array, var: Array, r: Array, noise: Array
) -> Array:
    """Independent ones, along a new first axis. Gaussian unless the prior is on single entries."""
    r, noise = _wide(r, noise)
    if not isinstance(prior := given_the_others(prior, r, noise), Entrywise):
        return cast(Array, x + np.sqrt(var) * normal(rng, (count, *x.shape), x.dtype))
    is_free = noise > 1e-300
    found = _localised(prior, r, np.where(is_free, noise, 1), count, rng)
    return np.where(is_free, found, x).astype(x.dtype)
