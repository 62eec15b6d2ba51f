"""Run several chains from different temperatures, until they agree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.process import threads
from ampkit.compute.random import FIXED_SEED
from ampkit.compute.types import Array
from ampkit.solvers.sampling.chain import Chain, LinearModel

_HEATS = (1.0, 30.0, 1e3, 1e5)  # the noise with which each chain starts, over the fitted one
_STAGES, _COOLING_STAGES, _STEPS = 9, 6, 4
_DRAWS = 40  # from each chain, at first
_LENGTHS = (1, 2, 4)  # of the rounds
_AGREED = 0.15  # the share of the variance that lies between chains
_MOST_VALUES = 2**23  # in the draws of a longer round
_MOVES = 40  # between draws, at least


@dataclass(frozen=True)
class Sampled:
    draws: Array  # (chain, draw, entry)
    fields: Array  # of messages, from a few states
    precisions: Array
    tally: Array  # the mean over draws, with the slabs in order of variance
    noise: float
    kurtosis: float  # of the residuals, over that of a Gaussian
    disagreement: float


def _most_nonzeros(model: LinearModel) -> int:
    """With more, x is dense: EP describes it well, and moves within blocks would mix slowly."""
    from ampkit.solvers.sampling.kernel import MOST_NEARBY

    return max(MOST_NEARBY, int(min(0.35 * model.size, 0.6 * model.count)))


class _Ensemble:
    def __init__(self, model: LinearModel) -> None:
        seeds = np.random.SeedSequence(FIXED_SEED).spawn(len(_HEATS))
        self.model, self.chains = model, [Chain(model, seed) for seed in seeds]
        self.adapt()

    @property
    def is_dense(self) -> bool:
        counts = [chain.on[: self.model.size].sum() for chain in self.chains]
        return bool(np.median(counts) > _most_nonzeros(self.model))

    def adapt(self) -> None:
        """Favour the columns that any chain uses, so that each can adopt another's better mode."""
        model, used = self.model, np.any([chain.on for chain in self.chains], axis=0)
        residuals = np.array([chain.residual / chain.noise**0.5 for chain in self.chains])
        pulls = ew.abs2(residuals.conj() @ model.matrix).max(axis=0) / (model.norms + 1e-300)
        count = max(4, self.chains[0].on.sum() // 2)
        self.favoured = used | (pulls >= np.sort(pulls)[-min(count, len(pulls))])
        share = np.mean([chain.on.mean() for chain in self.chains])
        self.eagerness = np.where(self.favoured, 0.25, np.clip(share, 0.02, 0.1))
        self.eagerness[model.size :] = 1
        moves = min(self.eagerness.mean() + 2 * share, 1) * len(used)
        self.sweeps = int(np.clip(_MOVES / moves, 1, 4) + 0.5)

    def _steps(self, chain: Chain, least_noises: Array) -> tuple[Array, Array, float]:
        draws, tallies, noises = [], [], []
        for least in least_noises:
            chain.redraw_model(least)
            order = np.argsort(-chain.slabs.variances.mean(axis=1) * self.are_slabs_alike)
            tallies.append(chain.tally[order])
            chain.sweep(self.favoured, self.eagerness, self.sweeps)
            draws.append(chain.x.copy())
            noises.append(chain.noise)
        return np.array(draws), np.mean(tallies, axis=0), float(np.mean(noises))

    @cached_property
    def are_slabs_alike(self) -> Array:
        """Those that differ only by their learned variances, and so may trade places."""
        slabs = self.model.slabs
        is_centred = ~slabs.means.any(axis=1) & ~slabs.free_means[:, 0]
        return is_centred * (slabs.learns_variances and slabs.learns_weights)

    def run(self, least_noises: Array) -> list[Array]:
        """A step of each chain for each entry in its row: their draws, tallies and noises."""
        parts = threads.run(self._steps, list(zip(self.chains, least_noises, strict=True)))
        return [np.array(values) for values in zip(*parts, strict=True)]

    def burn_in(self, length: int, heats: Array) -> bool:
        """Whether x stayed sparse."""
        most = np.maximum(
            np.minimum(heats * self.model.noise, 0.1 * self.model.energy / self.model.count),
            self.model.noise,
        )
        cooling = np.linspace(1, 0, _COOLING_STAGES * length)
        noises = np.zeros((len(heats), _STAGES * length))
        noises[:, : len(cooling)] = self.model.noise * (most[:, None] / self.model.noise) ** cooling
        noises[heats == 1] = 0
        for stage in np.split(noises, _STAGES, axis=1):
            self.run(stage)
            if self.is_dense:
                return False
            self.adapt()
        return True


def _disagreement(draws: Array) -> float:
    """The share of the total variance that lies between the chains' means."""
    between = draws.mean(axis=1).var(axis=0, ddof=1).sum()
    return float(between / (between + draws.var(axis=1).mean(axis=0).sum() + 1e-300))


def _share_among_copies(draws: Array, copies: list[Array]) -> None:
    """Equal columns take the non-zeros in turn, which leaves the posterior as it is."""
    flat = draws.reshape(-1, draws.shape[2])
    for each in copies:
        turns = (np.arange(len(flat))[:, None] + np.arange(len(each))) % len(each)
        flat[:, each] = np.take_along_axis(np.sort(flat[:, each]), turns, 1)


def sample(model: LinearModel) -> Sampled | None:
    """Draws of x, or None if it proves not to be sparse."""
    if np.count_nonzero(model.start[: model.size]) > _most_nonzeros(model):
        return None
    ensemble = _Ensemble(model)
    for length in _LENGTHS:
        if not ensemble.burn_in(_STEPS * length, np.array(_HEATS) ** (length == 1)):
            return None
        draws, tallies, noises = ensemble.run(np.zeros((len(_HEATS), _DRAWS * length)))
        if ensemble.is_dense:
            return None
        _share_among_copies(draws, model.copies)
        if (disagreement := _disagreement(draws)) < _AGREED or 2 * draws.size > _MOST_VALUES:
            break
    heard = threads.run(Chain.messages, [(chain,) for chain in ensemble.chains])
    fields, precisions = np.array(heard).swapaxes(0, 1)
    squares = ew.abs2(np.array([chain.residual for chain in ensemble.chains])) + 1e-150
    kurtosis = (squares**2).sum() / squares.sum() ** 2 * len(squares) * model.count
    kurtosis /= 1 + 1 / ew.half_dimension(model.y)
    fitted = (tallies.mean(axis=0), noises.mean(), kurtosis)
    return Sampled(draws, fields, precisions.real, *fitted, disagreement)
