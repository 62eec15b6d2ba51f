"""One Markov chain over x, the prior's parameters and the noise, in a Gaussian linear model."""

import functools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.jit import compiler
from ampkit.compute.linalg.blas import squared_norms
from ampkit.compute.random import probe_generator
from ampkit.compute.types import Array
from ampkit.solvers.sampling.neighbours import Neighbours
from ampkit.solvers.sampling.slabs import Scales, Slabs, pick

_MOST_CACHED = 2**19  # inner products of columns
_FLAT = 1e4  # a covariate's prior variance, over that with which it would explain all of y
_CERTAIN = 500.0  # log-odds


@functools.cache
def _source() -> str:
    return Path(__file__).with_name("kernel.py").read_text()


@dataclass(frozen=True)
class LinearModel:
    """y = matrix @ x + white noise. Any covariates are the last columns, and are not shrunk."""

    matrix: Any  # an array in Fortran order, or a SciPy array by columns
    y: Array
    count: int  # of readings that carry weight
    noise: float  # as held, or as message passing found it
    least_noise: float  # equal to `noise` if that is held
    learns_noise: bool
    slabs: Slabs
    neighbours: Neighbours  # of the columns that the prior describes
    start: Array

    @property
    def size(self) -> int:
        return int(self.neighbours.matrix.shape[1])

    @cached_property
    def norms(self) -> Array:
        return squared_norms(self.matrix)

    @cached_property
    def energy(self) -> float:
        return float(ew.abs2(self.y).sum() + self.count * self.noise)

    @cached_property
    def scales(self) -> Scales:
        return Scales.of(
            self.norms[: self.size],
            self.energy,
            self.least_noise,
            ew.abs2(self.start[: self.size]).max(),
        )

    @cached_property
    def copies(self) -> list[Array]:
        """Sets of equal columns, if the prior treats all entries alike."""
        if (
            max(v.shape[1] for v in (self.slabs.weights, self.slabs.means, self.slabs.variances))
            > 1
        ):
            return []
        marks = (probe_generator().random(len(self.y)) @ self.matrix)[: self.size]
        order = np.argsort(marks)
        is_new = abs(np.diff(marks[order])) > 1e-13 * np.sqrt(self.norms[order[1:]])
        bounds = np.flatnonzero(np.r_[True, is_new, True])
        return [order[bounds[k] : bounds[k + 1]] for k in np.flatnonzero(np.diff(bounds) > 1)]

    @cached_property
    def columns(self) -> tuple[Array, ...]:
        A, (n, d) = self.matrix, self.matrix.shape
        if isinstance(A, np.ndarray):
            return np.arange(d + 1) * n, np.empty(0, np.uint32), A.ravel("F")
        return A.indptr.astype(int), A.indices.astype(np.uint32), A.data


class Chain:
    def __init__(self, model: LinearModel, seed: np.random.SeedSequence) -> None:
        from ampkit.solvers.sampling.kernel import BLOCK, MOST_NEARBY

        self.model, self.rng = model, np.random.default_rng(seed)
        self.x, self.on = model.start.astype(model.y.dtype), model.start != 0
        self._near = model.neighbours.table  # found here, or each thread would find it
        self.residual = model.y - model.matrix @ self.x
        self.slabs, self.noise = model.slabs, model.noise
        self.tally: Array = np.zeros((len(model.slabs.weights), 3))
        kind, size, most = model.y.dtype, len(self.x), BLOCK + MOST_NEARBY
        cached = min(_MOST_CACHED, 1 << ((size + 2) * size).bit_length())
        self._columns = (*model.columns, np.full(cached, -1), np.empty(cached, kind))
        shapes = [(MOST_NEARBY + 1, MOST_NEARBY), (BLOCK, MOST_NEARBY), (BLOCK + 1, BLOCK)]
        self._work = (
            *(np.zeros(shape, kind) for shape in [*shapes, (BLOCK + 1, BLOCK, BLOCK)]),
            *(np.zeros(1 << BLOCK), np.zeros(1 << BLOCK, int), np.zeros(BLOCK, int)),
            *(np.zeros(most, kind), np.zeros(most, np.int32), np.zeros(size, np.int32)),
        )
        self._prior = (np.zeros(size), np.zeros(size, kind), np.ones(size), np.zeros(size))
        self._prior[0][model.size :] = _CERTAIN
        self._prior[2][model.size :] = _FLAT * model.energy / model.norms[model.size :]

    def redraw_model(self, least_noise: float) -> None:
        """The noise, the prior's parameters, and the slab from which each entry would come."""
        model, rng, size = self.model, self.rng, self.model.size
        self.noise = model.noise
        if model.learns_noise:
            half = ew.half_dimension(self.x)
            self.noise = half * ew.abs2(self.residual).sum() / rng.gamma(half * model.count)
        self.noise = float(max(self.noise, least_noise, model.least_noise))
        active = np.flatnonzero(self.on[:size])
        chosen = pick(self.slabs.log_densities(self.x[active], active), rng)
        self.tally = self.slabs.tally(self.x[active], chosen)
        self.slabs = slabs = self.slabs.drawn(self.tally, size, model.scales, self.noise, rng)
        edges, entries = np.cumsum(slabs.weights, axis=0), np.arange(size)
        labels = np.sum(rng.random(size) * edges[-1] > edges[:-1], axis=0)
        labels[active] = chosen
        odds, mean, var, scale = (values[:size] for values in self._prior)
        with np.errstate(divide="ignore"):
            odds[:] = np.clip(np.log(edges[-1] / np.maximum(1 - edges[-1], 0)), -np.inf, _CERTAIN)
        for own, values in [(mean, slabs.means), (var, slabs.variances)]:
            own[:] = values[labels, entries if values.shape[1] > 1 else 0]
        if slabs.is_exponential:  # a wider Gaussian proposes
            scale[:], var[:] = mean.real, 2 * var

    def _run(self, favoured: Array, eagerness: Array, sweeps: int, heard: Array) -> None:
        state, unit = (self.x, self.on, self.residual), 1j if ew.is_complex(self.x) else 0.0
        arrays = (self._columns, self._prior, state, self._work, self._near)
        settings = (favoured, eagerness, self.noise, unit, self.rng, sweeps, heard)
        compiler.run(_source(), [(*arrays, *settings)])

    def sweep(self, favoured: Array, eagerness: Array, sweeps: int) -> None:
        """Blocks are made for choice of `favoured` columns, and visited with this `eagerness`."""
        self._run(favoured, eagerness, sweeps, np.empty((0, 0), self.x.dtype))

    def messages(self) -> tuple[Array, Array]:
        """The field and precision that y sends to each entry, given which others are non-zero."""
        heard = np.empty((2, len(self.x)), self.x.dtype)
        self._run(self.on, np.zeros(len(self.x)), 0, heard)
        return heard[0], np.maximum(heard[1].real, 1e-14 * self.model.norms / self.noise)
