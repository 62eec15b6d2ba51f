"""Mixtures of Gaussians, and the flexible default prior."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Operand
from ampkit.priors import parameters
from ampkit.priors.base import SignalMoments
from ampkit.priors.entrywise import Mixture, sparse_start


@dataclass(frozen=True)
class GaussianMixture(Mixture):
    """x ~ N(means[k], variances[k]) with probability weights[k]. Variance 0 is a point mass.

    Parameters
    ----------
    weights, means, variances
        Each has a value for each component, or is an array shaped like x with one more last axis
        over the components. The weights sum to 1.
    complex
        Whether x is complex. A complex mean makes it so.

    References
    ----------
    Vila and Schniter, "Expectation-maximization Gaussian-mixture approximate message passing", IEEE
    Transactions on Signal Processing 61(19), 2013.

    Examples
    --------
    >>> import ampkit as ak
    >>> ak.priors.GaussianMixture([0.75, 0.25], means=[0, 2], variances=[0, 1]).atoms
    [(0.75, 0.0)]
    """

    weights: Any
    means: Any
    variances: Any
    complex: bool = False

    learnable = ("weights", "means", "variances")
    scale_parameters = ("variances",)

    def __post_init__(self) -> None:
        weights, *rest = (
            parameters.stacked(name, getattr(self, name))
            for name in ("weights", "means", "variances")
        )
        # One value for each component may come in any shape, such as scikit-learn's (k, 1, 1).
        means, variances = (
            v.ravel() if not v.ndim or (v.size,) == weights.shape[-1:] else v for v in rest
        )
        count = means.shape[-1]
        shares = parameters.probabilities("weights", weights, count)
        if variances.shape[-1] != count:
            raise ValueError(
                f"variances must be {count} like the means, found {variances.shape[-1]}"
            )
        self._store(
            weights=shares,
            means=parameters.split("means", means),
            variances=parameters.split("each variance", variances, "[0, inf)"),
            complex=bool(self.complex) or means.dtype.kind == "c",
        )
        if not np.any(self.moments(0.0, 0.0)[1] > 0):
            raise ValueError("the mixture must have some variance, found a single point")

    @property
    def is_complex(self) -> bool:
        return self.complex

    def _in_use(self) -> list[int]:
        return [k for k, weight in enumerate(self.weights) if ew.any_nonzero(weight)]

    def components(self) -> list[tuple[Operand, Operand, Operand]]:
        return [(self.weights[k], self.means[k], self.variances[k]) for k in self._in_use()]

    def scaled(self, factor: Operand) -> Self:
        means = tuple(mean * factor for mean in self.means)
        return evolve(
            self, means=means, variances=tuple(v * ew.abs2(factor) for v in self.variances)
        )

    def _each(self, field: Operand, precision: Operand) -> tuple[list[Operand], ...]:
        """Each component's posterior probability, mean and variance."""
        half, scores, means, variances = ew.half_dimension(field), [], [], []
        components = self.components()
        for weight, centre, spread in components:
            score = ew.log_weight(weight) if len(components) > 1 else 0.0
            mean, var = centre, spread
            if ew.any_nonzero(spread) or ew.any_nonzero(centre):
                shrink = 1 / (1 + precision * spread)
                var, pull = spread * shrink, centre * shrink
                mean = field * var + pull
                if len(components) > 1:
                    offset = ew.log(shrink) - precision * ew.inner(centre, pull)
                    score = ew.inner(field, mean + pull) * half + (offset * half + score)
            scores.append(score)
            means.append(mean)
            variances.append(var)
        if len(components) == 1:
            return [1.0], means, variances
        return ew.softmax(scores, parameters.possible(components)), means, variances

    def posterior(self, field: Operand, precision: Operand) -> tuple[Operand, Operand]:
        shares, means, variances = self._each(field, precision)
        if len(shares) == 1:
            return means[0], variances[0]
        return ew.mixture_moments(shares, means, variances)

    def statistics(self, field: Operand, precision: Operand) -> tuple[Operand, ...]:
        values = []
        for (_, centre, spread), share, mean, var in zip(
            self.components(), *self._each(field, precision), strict=True
        ):
            if ew.any_nonzero(spread):
                shift = mean - centre
                values += [share, share * shift, share * ew.abs2(shift), share * (precision * var)]
            else:
                values += [share, 0.0, 0.0, 0.0]
        return tuple(values)

    def learned(self, count: int, *averages: Operand) -> dict[str, Operand]:
        weights, means = list(parameters.pooled(self.weights)), list(parameters.pooled(self.means))
        variances = list(parameters.pooled(self.variances))
        for place, k in enumerate(self._in_use()):
            share, shift, spread, resolved = averages[4 * place : 4 * place + 4]
            # One imagined entry in each component keeps it from collapsing.
            weights[k] = ew.where(weights[k] > 0, share + 1 / count, weights[k])
            if ew.any_nonzero(variances[k]):
                # MacKay's update has EM's fixed points, and does not crawl when the data are weak.
                resolved = resolved + 1 / count
                moved = shift / (share + 1 / count)  # plain EM, as correlated columns overshoot
                means[k] = means[k] + moved * self._has_free_mean(k)
                growth = (spread / (variances[k] + ew.tiny(spread)) + 1 / count) / resolved
                variances[k] = variances[k] * ew.minimum(growth, 3.0)
        return {
            "weights": tuple(ew.normalised(weights)),
            "means": tuple(means),
            "variances": tuple(variances),
        }

    def _has_free_mean(self, k: int) -> Operand:
        return True

    def restarts(self, moments: SignalMoments) -> list[dict[str, Operand]]:
        mean, power = moments.mean, moments.power
        centres, variances = parameters.pooled(self.means), parameters.pooled(self.variances)
        spots = np.linspace(-1, 1, len(self.weights)).tolist()
        order = np.argsort(
            [np.mean(np.real(centre)) for centre in centres], kind="stable"
        ).argsort()
        spread = ew.maximum(power - ew.abs2(mean), 0.01 * power)
        means = [
            (v > 0) * (mean + spots[rank] * ew.sqrt(spread)) + (v <= 0) * centre
            for centre, v, rank in zip(centres, variances, order, strict=True)
        ]
        weights = (0 * power + 1 / len(spots),) * len(spots)
        return [
            {
                "weights": weights,
                "means": tuple(means),
                "variances": tuple(spread * (v > 0) for v in variances),
            }
        ]


class Flexible(GaussianMixture):
    """The default prior: as much of a five-part mixture as the data call for.

    The parts are a spike at zero, a Gaussian of any mean, and three Gaussians centred on zero.
    Learning starts from the one Gaussian, and adds the others when they explain enough more.

    Parameters
    ----------
    complex
        Whether x is complex.
    """

    def __init__(self, complex: bool = False) -> None:
        super().__init__((0, 1, 0, 0, 0), (0,) * 5, (0, 1, 1, 1, 1), complex)

    def __repr__(self) -> str:
        parts = (
            f"{w:.3g} N({m + 0:.3g}, {v:.3g})" if v else f"{w:.3g} at {m + 0:.3g}"
            for w, m, v in self.components()
        )
        return f"Flexible({' + '.join(parts)})"

    def _has_free_mean(self, k: int) -> Operand:
        return self.means[k] != 0  # only a restart can bring in a mean, and it has to earn it

    @property
    def complexity(self) -> Operand:
        # The spike gets a head start: faint sparsity shows only if it is looked for.
        shape = 2.0 * (self.means[1] != 0) - 0.75 * (self.weights[0] > 0)
        return shape + 2.0 * sum(1.0 * (weight > 0) for weight in self.weights[2:])

    def restarts(self, moments: SignalMoments) -> list[dict[str, Operand]]:
        mean, power, noise, largest, count = (
            moments.mean,
            moments.power,
            moments.noise,
            moments.largest,
            moments.count,
        )
        zero, origin, (rho, slab) = 0 * power, 0 * mean, sparse_start(moments)

        def start(
            weights: list[Operand], centre: Operand, variances: list[Operand]
        ) -> dict[str, Operand]:
            return {
                "weights": tuple(zero + w for w in weights + [0] * (5 - len(weights))),
                "means": (origin, centre, origin, origin, origin),
                "variances": (zero, *variances, *[power] * (4 - len(variances))),
            }

        # A spread that the message cannot resolve is unknown, not nil.
        spread = ew.maximum(power - ew.abs2(mean), ew.minimum(0.1 * noise, power) + 1e-6 * power)
        # The scales run from just above the message's noise up to its largest entry.
        lowest = ew.minimum(3 * noise, 0.3 * power)
        ratio = (ew.maximum(0.3 * largest, 3 * power) / lowest) ** (1 / 3)
        scales = [lowest * ratio**2, lowest, lowest * ratio, lowest * ratio**3]
        starts = [start([0, 1], origin, [power]), start([1 - rho, rho], origin, [slab])]
        starts.append(start([0.5, 0.1, 0.2, 0.19, 0.01], origin, scales))
        plain = ew.abs2(mean) * count < 6 * (power + noise)
        if not np.all(plain):  # a mean that stands out from chance
            centre = origin + ew.where(plain, origin, mean)
            starts += [start([0, 1], centre, [spread]), start([1 - rho, rho], centre, [slab])]
            starts.append(start([0.4, 0.2, 0.2, 0.19, 0.01], centre, scales))
        return starts
