"""The few singular values that stand out from the bulk of a random matrix's spectrum."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.types import Array

# Ritz values in the bulk. A weak outlier has surfaced by the time that there are so many.
_IN_BULK = 4
_ALONG_MEAN = 4  # the start's component along a constant, where a random one has about 1
_MOST_LEFT = 0.05  # of an outlier that its inexact vector leaves behind, over the bulk's edge


class Outliers(NamedTuple):
    vectors: Array  # left singular vectors, as orthonormal rows
    squares: Array  # of the singular values
    bulk: float  # the sum of the other squares


def outliers(
    products: Callable[[Array], tuple[Array, Array]], like: Array, over_edge: float, most: int
) -> Outliers | None:
    """By Lanczos's method. None as soon as they prove none or too many, or the bulk too wide.

    `products` maps a vector `like` this one to (A^H A v, A v). An outlier's square is `over_edge`
    times the edge of Marchenko and Pastur's law.
    """
    probe, vector = np.sign(normal(probe_generator(), (2, *like.shape), like.dtype))
    sample = products(probe)[1].astype(wide := np.result_type(like, float))
    (n,), (d,) = sample.shape, like.shape
    edge, vector = (n**-0.5 + d**-0.5) ** 2, vector - vector.mean() + _ALONG_MEAN / d**0.5
    basis, images = np.empty((0, d), wide), np.empty((0, n), wide)
    for step in range(1, 2 * (most + _IN_BULK)):
        if not (size := np.linalg.norm(vector.astype(wide))) > 0:
            break
        basis = np.vstack([basis, vector / size])
        vector, image = products(basis[-1].astype(like.dtype))
        images = np.vstack([images, image])
        for _ in range(2):  # once leaves rounding errors that the outliers would amplify
            vector = vector - (basis.conj() @ vector) @ basis
        if step < _IN_BULK:
            continue
        mixing, squares, _ = np.linalg.svd(images.conj() @ images.T)
        if not squares[-1] > 0:  # there is no bulk
            break
        left = mixing.T @ images
        left /= np.sqrt(squares)[:, None]
        # What a probe finds outside the leading vectors measures the bulk. The total less the
        # outliers would lose its digits.
        rest, bulks = sample, np.empty(step)
        for k, one in enumerate(left):
            rest = rest - np.vdot(one, rest) * one
            bulks[k] = np.vdot(rest, rest).real
        count = int(np.flatnonzero(squares > over_edge * edge * bulks).max(initial=-1)) + 1
        if not 0 < count <= most:
            break
        # The other Ritz values are a quadrature rule for the bulk, which gives its fourth moment.
        bulk, shares = float(bulks[count - 1]), (ew.abs2(mixing[0]) * squares)[count:]
        if shares @ squares[count:] > over_edge * (1 + d / n) * shares.sum() ** 2:
            break
        errors = ew.abs2(np.linalg.norm(vector) * mixing[-1, :count]) / squares[:count]
        if step >= count + _IN_BULK and errors.max() < _MOST_LEFT * edge * bulk:
            return Outliers(np.linalg.qr(left[:count].T)[0].T, squares[:count], bulk)
    return None
