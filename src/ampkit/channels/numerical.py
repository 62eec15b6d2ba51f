"""Channels whose moments come from quadrature over their log-likelihood."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ampkit.channels.base import Channel
from ampkit.channels.phaseless import Magnitude
from ampkit.compute import elementwise as ew
from ampkit.compute import peaks, quadrature, threads
from ampkit.compute.tree import map_leaves
from ampkit.compute.types import Array

_REACH = 300.0  # how many standard deviations from p the posterior is looked for
_CHUNK = 1024


@dataclass(frozen=True)
class Numerical(Channel):
    """The likelihood is a function of a real u or, if the channel is symmetric, of |u|.

    It must have one peak on each side of 0. This runs in NumPy, at a few microseconds an entry.
    """

    @abstractmethod
    def log_likelihood(self, y: Array, u: Array) -> Array:
        """Up to a term in y alone."""

    @abstractmethod
    def responses(self, u: Array) -> tuple[Array, Array]:
        """Quadrature nodes and weights, along a new last axis, for y given u."""

    def statistics(self, y: Array, u: Array) -> tuple[Array, ...]:
        """Functions whose posterior means `learned` needs."""
        return ()

    def check(self, y: Array, is_complex: bool) -> None:
        if ew.is_complex(y) or (is_complex and not self.is_symmetric):
            raise ValueError(
                f"{type(self).__name__} needs a real y, and a real A and prior unless it reads |z|"
            )

    def _rule(self, y: Array, p: Array, total: Array) -> tuple[Array, Array]:
        """The posterior of u, or of |u|, as a row of nodes and weights for each entry."""
        from scipy.special import i0e

        is_complex = ew.is_complex(p)
        centre = np.abs(p) if self.is_symmetric else p
        deviation = np.sqrt(total / 2 if is_complex else total)

        def log_density(t: Array) -> Array:
            u = centre + deviation * t
            values = self.log_likelihood(y, np.abs(u) if self.is_symmetric else u) - 0.5 * t * t
            if is_complex:
                values += np.log(u * i0e(2 * u * centre / total))
            return np.where(np.isnan(values), -np.inf, values)

        zero, reach = np.clip(-centre / deviation, -_REACH, _REACH), np.full(p.shape, _REACH)
        halves = [(zero, reach)] if is_complex else [(zero, reach), (-reach, zero)]
        rules = [peaks.around_peak(log_density, *half) for half in halves]
        t, weights = (np.concatenate(parts, axis=1) for parts in zip(*rules, strict=True))
        weights = peaks.normalise(weights)
        # If y barely moves the belief, only a rule that is exact for the belief shows by how much.
        faint = (abs((weights * t * t).sum(axis=1) - 1) < 0.01) & (abs(zero[:, 0]) > 8)
        if faint.any():
            nodes, masses = quadrature.hermite(12)
            exact = peaks.normalise(
                log_density(nodes + 0 * centre) + 0.5 * nodes**2 + np.log(masses)
            )
            weights[faint] = 0
            t[faint, :12], weights[faint, :12] = nodes, exact[faint]
        return centre + deviation * t, weights

    def _score(self, y: Array, p: Array, total: Array) -> list[Array]:
        u, weights = self._rule(y, p, total)
        if self.is_symmetric:
            u = np.abs(u)
            residuals, curvatures = Magnitude().score(u, p, total)
        else:
            residuals, curvatures = (u - p) / total, 1 / total
        residual = (weights * residuals).sum(axis=1)
        curvatures = curvatures - ew.abs2(residuals - residual[:, None])
        return [
            residual,
            *((weights * v).sum(axis=1) for v in (curvatures, *self.statistics(y, u))),
        ]

    def score(self, y: Array, p: Array, total: Array) -> tuple[Array, ...]:
        dtype = np.result_type(np.asarray(y), p)
        y, p, total = np.broadcast_arrays(y, p, total)

        def chunk(start: int) -> list[Array]:
            def column(values: Array) -> Array:
                part = np.broadcast_to(values, p.shape).flat[start : start + _CHUNK]
                return part[:, None].astype(np.result_type(part, float))

            with np.errstate(all="ignore"):
                own = map_leaves(lambda value: column(value) if np.ndim(value) else value, self)
                return own._score(column(y), column(p), column(total))

        chunks = threads.run(chunk, [(start,) for start in range(0, p.size, _CHUNK)])
        results = (np.concatenate(parts).reshape(p.shape) for parts in zip(*chunks, strict=True))
        return tuple(
            v.astype(dtype if ew.is_complex(v) else np.finfo(dtype).dtype) for v in results
        )

    def outcomes(self, known: float, total: float, is_complex: bool) -> tuple[Array, Array, Array]:
        def line(var: float, order: int) -> tuple[Array, Array]:
            if var <= 0:
                return np.zeros(1), np.ones(1)
            t, weights = quadrature.panels(np.array([-7, -4, -2, -0.7, 0, 0.7, 2, 4, 7]), order)
            return t * math.sqrt(var), weights * quadrature.normal_density(t, 1)

        if self.is_symmetric:
            size, p, weights = Magnitude().rule(
                known, total, is_complex, 10 if known > 0 else 100, 3
            )
        else:
            (p, outer), (offset, inner) = line(known, 4), line(total, 4 if known > 0 else 40)
            size, weights = np.add.outer(p, offset).ravel(), np.outer(outer, inner).ravel()
            p = p.repeat(len(offset))
        y, masses = self.responses(size)
        weights = weights[:, None] * masses
        kept = weights > 1e-11
        return y[kept], np.broadcast_to(p[:, None], y.shape)[kept], weights[kept]
