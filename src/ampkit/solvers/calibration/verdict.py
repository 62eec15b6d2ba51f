"""Judge where one start ended on one problem, from the data alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.numerics import quadrature
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators import Operator
from ampkit.solvers.state import Belief, Problem
from ampkit.solvers.status import Status

_MOST_UNSEEN = 2.5  # the error of x, over what the error of z implies
_MOST_UNSEEN_IN_A_PROOF = 4  # a wrong mode that explains y has 5 or more
_SPARE = 15  # measurements beyond twice the degrees of freedom, for a fit to mean much
_DRAWS = 48
_MOST_DEVIATIONS, _SKEW = 3.7, 10  # chance passes these about once in a thousand runs


@dataclass(frozen=True)
class Run:
    outcome: Any  # of the loop, with a LatentEstimate
    problem: Problem
    A: Operator

    @cached_property
    def status(self) -> Status:
        status = Status(self.outcome.status[0])
        # Without noise the run stops in free fall, before the excess has caught up with it.
        if status == Status.MODEL_MISMATCH and self.is_exact and not self.stated_noise:
            return Status.CONVERGED
        if status == Status.CONVERGED and not self.explains_y and self._leaves_signal():
            return Status.MODEL_MISMATCH
        return status

    @property
    def stated_noise(self) -> float:
        return float(np.sum(self.problem.channel.var))

    @cached_property
    def noise(self) -> float:
        return float(np.sum(self.outcome.estimate.channel.var + self.outcome.estimate.excess))

    @cached_property
    def _z_var(self) -> Array:
        return cast(Array, self.outcome.estimate.z.var.ravel())

    @property
    def _observed(self) -> Array:
        observed = self.problem.readings.observed
        return np.ones(self.A.shape[0]) if observed is None else observed.ravel()

    @property
    def is_exact(self) -> bool:
        return bool(self.noise + self._z_var.mean() < 1e-6 * self.problem.power)

    @property
    def explains_y(self) -> bool:
        """Whether the residuals are nothing, or the faint noise that was stated."""
        stated, faint = self.stated_noise, 0.01 * np.sum(self.problem.power)
        return bool(0.5 * stated < self.noise < 1.5 * stated < faint or self.is_exact)

    @property
    def is_too_noisy(self) -> bool:
        """Whether the noise is twice that stated. The last layer's looks the same, so it counts."""
        of_layer = self.A.gain * np.sum(self.problem.prior.parts[1][-1].var)
        return bool(self.stated_noise > 0 and self.noise > 2 * self.stated_noise + of_layer)

    @cached_property
    def _seen_var(self) -> float:
        return float(np.average(self._z_var, weights=self._observed))

    def _shows_errors(self, most_unseen: float) -> bool:
        error = self.A.gain * self.outcome.estimate.signal.var.mean()
        return bool(error < most_unseen * self._seen_var)

    @property
    def is_overdetermined(self) -> bool:
        """Whether measurements are to spare, and would show any large error in x."""
        has_spare = self.problem.count > 2 * self.outcome.estimate.fitted + _SPARE
        return bool(has_spare and self._shows_errors(_MOST_UNSEEN))

    @property
    def is_proved(self) -> bool:
        """Whether a wrong mode could hardly explain y so well, so that no other start is needed."""
        if not (self.status == Status.CONVERGED and self.explains_y):
            return False
        # Where readings pin z to within faint noise, each spare one is a severe test.
        is_sharp = self.is_exact or self._seen_var < self.noise
        has_spare = self.problem.count > self.outcome.estimate.fitted + _SPARE
        is_tested = is_sharp and has_spare and self._shows_errors(_MOST_UNSEEN_IN_A_PROOF)
        return bool(is_tested or self.is_overdetermined)

    def _score(self, noise: Operand, var: Operand = 0.0) -> tuple[Array, Array]:
        estimate, readings = self.outcome.estimate, map_leaves(np.ravel, self.problem.readings)
        channel = readings.channel(evolve(estimate.channel, var=noise))
        residual, curvature, *_ = channel.score(
            readings.y, estimate.z.mean.ravel(), channel.var + var
        )
        return np.ravel(residual * self._observed), np.ravel(curvature * self._observed)

    def _neighbours(self) -> Array:
        """How z changes when the last layer's input moves at random."""
        layers, estimate = self.problem.prior.parts[1], self.outcome.estimate
        centre, rng = estimate.beliefs[-2].x, probe_generator()
        # Small moves of the latent itself have already been fitted.
        reach = (0.1 if len(layers) > 1 else 0.7) * np.sqrt(ew.abs2(centre).mean())
        moves = reach * normal(rng, (_DRAWS, *centre.shape[1:]), centre.dtype)
        x = layers[-1].sample(centre + moves, rng)
        z = self.A.forward(x.reshape(-1, *grid(self.A.input_shape))).reshape(_DRAWS, -1)
        return cast(Array, z - estimate.z.mean[0])

    def _leaves_signal(self) -> bool:
        """Whether the residuals lean towards other outputs of the network, as noise does not.

        This is what tells a wrong mode from a right one when the noise is unknown.
        """
        estimate = self.outcome.estimate
        residual, curvature = self._score(self.noise, self._z_var)
        curvature = np.maximum(curvature, 0)
        spare = float(curvature.sum() ** 2 / (curvature @ curvature) - estimate.fitted.item())
        if not spare > _SPARE:
            return False
        # If the residuals were noise, their products with `others` would have this covariance.
        others = self._neighbours()
        weighted = others * curvature
        absorbed = weighted @ estimate.z.modes[0].conj().T
        covariance = weighted @ others.conj().T - absorbed @ absorbed.conj().T
        sizes = np.sqrt(abs(covariance.diagonal()) + 1e-300)
        spreads, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
        leanings = ew.abs2(others @ residual.conj() / sizes @ axes.conj()) / spreads
        leanings = leanings[spreads > 1e-5 * spreads[-1]][::-1][: int(spare / 2)]
        # Sums over the leading axes are chi-squared, or narrower where the noise was fitted.
        counts = np.arange(1, len(leanings) + 1)
        allowed = counts + _MOST_DEVIATIONS * np.sqrt(2 * counts * (1 - counts / spare)) + _SKEW
        return bool(np.any(np.cumsum(leanings) > allowed))

    @cached_property
    def evidence(self) -> float:
        """The log-probability of y and this mode, up to a constant, by Laplace's method."""
        estimate = self.outcome.estimate
        prior, layers = estimate.prior.parts
        # A channel gives only its likelihood's slope in the variance. That is integrated down
        # from a variance so large that the mean no longer matters.
        least = self.noise + self._z_var.mean()
        low, high = np.log([least, least + 1e4 * np.sum(self.problem.power)])
        logs, weights = quadrature.panels(np.linspace(low, high, 9), 4)
        total = 0.0
        for var, weight in zip(np.exp(logs), weights, strict=True):
            residual, curvature = self._score(var)
            total -= (
                ew.half_dimension(residual) * weight * var * np.sum(ew.abs2(residual) - curvature)
            )
        latent, sources = estimate.beliefs[0], estimate.sources
        half, used = ew.half_dimension(sources.mean), latent.x.size
        total += prior.log_density(latent.x, latent.var).sum()
        for layer in layers:
            if np.any(layer.var):
                noise = sources.mean[..., used : used + layer.W.shape[0]]
                total -= half * np.sum(ew.abs2(noise) / layer.var + np.log(layer.var))
                used += noise.size
        total += 2 * half * np.linalg.slogdet(sources.modes[0])[1]
        return float(total) if np.isfinite(total) else -np.inf

    def beliefs_like(self, other: "Run") -> tuple[Belief, ...]:
        """The beliefs, with a free global sign or phase turned to match another run's."""
        beliefs: tuple[Belief, ...] = self.outcome.estimate.beliefs
        if not (self.problem.channel.is_symmetric and self.problem.prior.is_symmetric):
            return beliefs
        phase = np.sign(np.vdot(beliefs[-1].x, other.outcome.estimate.signal.x)) or 1
        return tuple(belief.rotated(phase) for belief in beliefs)
