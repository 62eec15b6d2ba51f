"""A sparse prior as the sampler sees it: a spike at zero, and slabs with parameters to draw."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array
from ampkit.priors import BernoulliGaussian, Flexible, GaussianMixture, NonNegative, Prior
from ampkit.solvers.policy import Learned

_CONCENTRATION = 0.5  # of the Dirichlet laws on the weights: Jeffreys's
_FLEXIBLE_SLABS = 3
_DETECTABLE = 4  # a non-zero's square, over the variance with which it is measured


@dataclass(frozen=True)
class Scales:
    """The law of a slab's variance: even in its logarithm, for the columns that could show it."""

    grid: Array
    sensitivities: Array  # quantiles of the columns' squared norms
    largest: (
        float  # square that is expected. Beyond it the law falls off, or it would have no mean.
    )

    @classmethod
    def of(cls, norms: Array, energy: float, least_noise: float, found: float) -> Self:
        """`energy` is that of y, and `found` the largest square that is known to be in x."""
        norms = np.quantile(norms[norms > 0], np.linspace(0, 1, 9))
        low, high = np.log([0.03 * least_noise / norms[-1], 100 * energy / norms[0]])
        grid = np.exp(np.linspace(low, high, int(4 * (high - low))))
        return cls(grid, norms, 2 * found or energy / norms[-3])

    def log_prior(self, squares: Array, noise: float) -> Array:
        """For these mean squares of a non-zero. Fainter slabs would only mimic the spike."""
        effects = squares[..., None] * self.sensitivities
        shown = (effects / (effects + _DETECTABLE * noise)) ** 2
        return np.log(shown.mean(axis=-1) / (1 + (squares / self.largest) ** 2))  # type: ignore[no-any-return]


def pick(log_weights: Array, rng: np.random.Generator) -> Array:
    """An index along the first axis, by Gumbel's trick."""
    return np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=0)


@dataclass(frozen=True)
class Slabs:
    """Arrays have a row for each slab, and one column or one for each entry."""

    weights: Array  # they sum to the chance of being non-zero
    means: Array
    variances: Array
    learns_weights: bool
    free_means: Array  # which slabs have theirs learned
    learns_variances: bool
    is_exponential: bool = False  # then `means` are its scales, which count as its variances

    def log_densities(self, x: Array, entries: Array) -> Array:
        weights, means, variances = (
            v[:, entries] if v.shape[1] > 1 else v
            for v in (self.weights, self.means, self.variances)
        )
        spread = ew.abs2(x - means) / variances + np.log(variances)
        return np.log(weights + 1e-300) - ew.half_dimension(x) * spread  # type: ignore[no-any-return]

    def tally(self, x: Array, labels: Array) -> Array:
        """For each slab, the count, the sum and the sum of squares of these non-zeros."""
        members = labels == np.arange(len(self.weights))[:, None]
        return members @ np.stack([np.ones(len(x)), x, ew.abs2(x)], axis=1)  # type: ignore[no-any-return]

    def drawn(
        self, tally: Array, size: int, scales: Scales, noise: float, rng: np.random.Generator
    ) -> Self:
        """The learned parameters, from their posterior given the non-zeros among `size` entries."""
        counts, sums, squares = tally[:, :1].real, tally[:, 1:2], tally[:, 2:].real
        weights, means, variances = self.weights, self.means, self.variances
        if self.learns_weights:
            share = rng.beta(counts.sum() + _CONCENTRATION, size - counts.sum() + 1)
            weights = rng.gamma(counts + _CONCENTRATION)
            weights *= share / weights.sum()
        if self.free_means.any():
            power = (squares.sum() + variances.mean()) / (counts.sum() + 1)
            spread = 1 / (counts / variances.mean(axis=1, keepdims=True) + 1 / power)
            centres = spread * sums / variances.mean(axis=1, keepdims=True)
            centres += spread**0.5 * normal(rng, centres.shape, centres.dtype)
            means = np.where(self.free_means, centres, means)
        if self.learns_variances:
            grid, centres = scales.grid, means * (not self.is_exponential)
            if self.is_exponential:
                fit = -0.5 * counts * np.log(grid) - sums / np.sqrt(grid)
            else:
                squares = squares - 2 * ew.inner(centres, sums) + counts * ew.abs2(centres)
                fit = -ew.half_dimension(tally) * (counts * np.log(grid) + squares / grid)
            fit += scales.log_prior(grid + ew.abs2(centres), noise)
            variances = grid[pick(fit.T, rng), None]
            means = np.sqrt(variances) if self.is_exponential else means
        return replace(self, weights=weights, means=means, variances=variances)


def _rows(*values: Any) -> Array:
    rows = np.stack(np.broadcast_arrays(*map(np.ravel, values)))
    return rows.astype(np.result_type(rows, float))


def _spike(prior: GaussianMixture) -> int | None:
    """The place of its one point mass, if that is at zero."""
    masses = [k for k, var in enumerate(prior.variances) if not np.all(var)]
    is_spike = len(masses) == 1 and not np.any([prior.means[k] for k in masses])
    return masses[0] if is_spike and not np.any(prior.variances[masses[0]]) else None


def _slab_places(prior: GaussianMixture, learned: Learned) -> list[int]:
    if isinstance(prior, Flexible) and "prior.weights" in learned:
        return list(range(1, 1 + _FLEXIBLE_SLABS))
    return [k for k, w in enumerate(prior.weights) if k != _spike(prior) and np.any(w)]


def slabs_of(prior: Prior, learned: Learned) -> Slabs | None:
    """Those of one problem's prior, or None if it is not a spike and slabs."""
    if isinstance(prior, NonNegative):
        scale, is_free = _rows(prior.scale), "prior.scale" in learned
        flags = ("prior.rho" in learned, np.zeros((1, 1), bool), is_free)
        return Slabs(_rows(prior.rho), scale, scale**2, *flags, is_exponential=True)
    if isinstance(prior, BernoulliGaussian):
        weights, means, variances = map(_rows, (prior.rho, prior.mean, prior.var))
        names = prior.learnable
    elif isinstance(prior, GaussianMixture) and _spike(prior) is not None:
        names, places = prior.learnable, _slab_places(prior, learned)
        parts = (getattr(prior, name) for name in names)
        weights, means, variances = (_rows(*(part[k] for k in places)) for part in parts)
    else:
        return None
    learns_weights, learns_means, learns_variances = (f"prior.{n}" in learned for n in names)
    free = np.full((len(means), 1), learns_means)
    if isinstance(prior, Flexible):
        free &= means != 0
    if (learns_variances and means.shape[1] > 1) or not np.all(variances):
        learns_variances = False  # the tally cannot be centred on them, so they stay as fitted
    return Slabs(weights, means, variances, learns_weights, free, learns_variances)


def refitted(prior: Any, slabs: Slabs, tally: Array, size: int, learned: Learned) -> Any:
    """The prior that is likeliest for the non-zeros in a mean tally."""
    counts, sums, squares = tally.T
    counts, is_used = counts.real + 1e-9, counts.real > 0
    old_means, old_variances = slabs.means.mean(axis=1), slabs.variances.mean(axis=1)
    means = np.where(slabs.free_means[:, 0] | slabs.is_exponential, sums / counts, old_means)
    spread = (squares.real - 2 * ew.inner(means, sums)) / counts + ew.abs2(means)
    is_fitted = is_used & slabs.learns_variances & (spread > 0)
    parts = [np.minimum(counts / size, 1), np.where(is_used, means, old_means)]
    parts.append(np.where(is_fitted, spread, old_variances))
    if isinstance(prior, GaussianMixture):
        places, whole = _slab_places(prior, learned), np.zeros((3, len(prior.weights)), tally.dtype)
        whole[2] = [np.mean(var) for var in prior.variances]
        whole[:, places], whole[0, _spike(prior)] = parts, max(1 - parts[0].sum(), 0)
        values = [tuple(whole[0].real), tuple(whole[1]), tuple(whole[2].real)]
    else:
        values = [part[0] for part in parts]
    return evolve(prior, **learned.only("prior", dict(zip(prior.learnable, values, strict=False))))
