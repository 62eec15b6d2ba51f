"""Composite Gauss-Legendre rules on meshes that follow an integrand's scales."""

import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ampkit.compute.types import Array

REACH = 10  # standard deviations; the mass beyond is 1e-23


_extra_order = ContextVar("extra_order", default=0)


@contextmanager
def refined() -> Iterator[None]:
    """Raise the order of every rule, to measure the error of the usual ones."""
    token = _extra_order.set(3)
    try:
        yield
    finally:
        _extra_order.reset(token)


def raised(order: int) -> int:
    return order + _extra_order.get()


@functools.cache
def _unit_rule(order: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def panels(edges: Array, order: int = 8) -> tuple[Array, Array]:
    """Nodes and weights over the panels between `edges`, which rise along the last axis."""
    nodes, weights = _unit_rule(raised(order))
    widths = np.diff(edges)[..., None]
    shape = (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + widths * nodes).reshape(shape), (widths * weights).reshape(
        shape
    )


def around(
    bumps: Iterable[tuple[float, float]], low: float = -math.inf, coarse: bool = False
) -> tuple[Array, Array]:
    """A rule that resolves each (centre, standard deviation), on the line above `low`."""
    reach, widest, meshes = (8, 1.5, []) if coarse else (REACH, 0.6, [])
    for centre, width in set(bumps):
        step = 2.0 ** math.floor(math.log2(widest * width))  # so that bumps share their edges
        count = math.ceil(reach * width / step)
        meshes.append(step * (round(centre / step) + np.arange(-count, count + 1.0)))
    edges = np.concatenate(meshes)
    return panels(np.unique(np.maximum(edges, low)), 6 if coarse else 8)


def graded(finest: float, width: float) -> Array:
    """Edges from 0 to REACH * width that resolve every scale down to `finest` near 0."""
    doublings = max(0, math.ceil(math.log2(width / finest)))
    return width * np.concatenate([[0], 2.0 ** np.arange(-doublings, 0), np.arange(1, REACH + 1)])


def normal_density(x: Array, var: Array) -> Array:
    return np.exp(-0.5 * x * x / var) / np.sqrt(2 * np.pi * var)


def gaussian_size(
    var: float, finest: float, is_complex: bool, order: int = 8
) -> tuple[Array, Array]:
    """A rule for the distribution of |N(0, var)|, graded towards 0."""
    if var <= 0:
        return np.zeros(1), np.ones(1)
    size, weights = panels(graded(finest, math.sqrt(var / 2 if is_complex else var)), order)
    return size, weights * size_density(size, var, is_complex)


def size_density(size: Array, var: float, is_complex: bool) -> Array:
    """The density of |N(0, var)|."""
    return (
        2 * size / var * np.exp(-size * size / var) if is_complex else 2 * normal_density(size, var)
    )


def gaussian_near(var: float, spots: Array, width: float) -> tuple[Array, Array]:
    """A rule for N(0, var) that also resolves features of this width at the `spots`."""
    if var <= 0:
        return np.zeros(1), np.ones(1)
    edges = math.sqrt(var) * np.arange(-REACH, REACH + 1)
    if width < math.sqrt(var):
        near = np.add.outer(spots, width * np.array([-8, -5, -3, -1.5, 0, 1.5, 3, 5, 8])).ravel()
        edges = np.unique(np.append(edges, np.round(near / width * 2) * width / 2))
    x, weights = panels(edges)
    return x, weights * normal_density(x, var)


@functools.cache
def hermite(order: int) -> tuple[Array, Array]:
    """Gauss's rule for the standard normal distribution."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return nodes, weights / weights.sum()


def two_points(values: Array, weights: Array) -> tuple[Array, Array]:
    """A rule within the range of `values` that has their weighted moments up to the third."""
    total = weights.sum()
    mean = weights @ values / total
    second, third = (weights @ (values - mean) ** k / total for k in (2, 3))
    if not second > 0:
        return np.array([mean]), np.array([total])
    skew = third / (2 * second)
    reach = math.sqrt(second + skew * skew)
    signs = np.array([-1, 1])
    return mean + skew + signs * reach, total * (1 - signs * skew / reach) / 2
