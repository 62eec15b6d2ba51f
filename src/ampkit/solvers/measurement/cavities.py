"""What all the other entries say of each, in a Gaussian linear model, by one factorisation."""

from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np

from ampkit.compute.linalg import blas
from ampkit.compute.linalg.banded import Band
from ampkit.compute.linalg.blas import squared_norms, whitener
from ampkit.compute.linalg.small_matrices import joined
from ampkit.compute.types import Array

_FEWEST_TOGETHER = 8  # problems, for NumPy's stacked routines to beat LAPACK's one by one
_LEAST_NOISE = 1e-12  # over the variance of z: less would be lost in the rounding of a Gram matrix


class Sites(NamedTuple):
    """The model x ~ N(r, x_var) and A x ~ N(target, 1/z_precision), and what the last step found.

    Each is a vector, or has a row per problem.
    """

    r: Array
    x_var: Array
    target: Array
    z_precision: Array
    x: Array  # the posterior mean
    var: Array  # and variance
    heard: Array  # the precision of the last cavity of each x
    z_var: Array  # and the variance of that of each z


class Cavities(NamedTuple):
    """What all the others say of each entry."""

    field: Array
    precision: Array
    z_mean: Array
    z_var: Array


def _triangular_inverse(factors: Array) -> Array:
    """Invert lower triangular matrices in place. By halves, each product serves them all."""
    half = factors.shape[1] // 2
    if not half:
        return np.reciprocal(factors, out=factors)
    first = _triangular_inverse(factors[:, :half, :half])
    last = _triangular_inverse(factors[:, half:, half:])
    factors[:, half:, :half] = -(last @ factors[:, half:, :half] @ first)
    return factors


def _whiten(short: Array) -> tuple[Array, Array]:
    """For each matrix S, the whitener W of S S^H, and W S, which may overwrite S."""
    if len(short) >= _FEWEST_TOGETHER:
        gram = short @ short.conj().mT
        blas.add_identity(gram, 1.0)
        # One bad problem fails them all, and they are then taken one by one.
        with suppress(np.linalg.LinAlgError):
            inverse = _triangular_inverse(np.linalg.cholesky(gram))
            return inverse, inverse @ short
    parts: list[tuple[Array, ...]] = []
    for matrix in short:
        inverse = whitener(blas.gram(matrix))
        parts.append((inverse[None], blas.triangle_times(inverse, matrix)[None]))
    inverse, whitened = joined(parts)
    return inverse, whitened


def _times(matrices: Array, vectors: Array) -> Array:
    if len(vectors) >= _FEWEST_TOGETHER:
        return (matrices @ vectors[..., None])[..., 0]
    # NumPy's BLAS threads would spin on, and starve SciPy's.
    return cast(Array, np.einsum("...ij,...j->...i", matrices, vectors))


def _adjoint_times(matrices: Array, vectors: Array) -> Array:
    return _times(matrices.mT, vectors.conj()).conj()


def _leave_one_out(B: Array, residual: Array) -> tuple[Array, ...]:
    """For residual = B u + w with standard normal u and w: the shares of each u[j] and each w[i]
    that the data explain and leave, and the posterior means of u and w.
    """
    is_wide = B.shape[1] <= B.shape[2]
    inverse, whitened = _whiten(B if is_wide else B.conj().mT)
    long_share, short_share = squared_norms(whitened), squared_norms(inverse)
    if is_wide:
        white = _times(inverse, residual)
        u, w = (_adjoint_times(matrix, white) for matrix in (whitened, inverse))
        return long_share, 1 - long_share, short_share, 1 - short_share, u, w
    white = _times(whitened, residual)
    u, fitted = (_adjoint_times(matrix, white) for matrix in (inverse, whitened))
    return 1 - short_share, short_share, 1 - long_share, long_share, u, residual - fitted


def _unscaled(sites: Sites, left: Array, right: Array, shares: tuple[Array, ...]) -> Cavities:
    """From `_leave_one_out` of diag(left) A diag(right)."""
    x_seen, x_left, z_own, z_rest, u, w = shares
    x_left, z_own = np.maximum(x_left, 1e-15), np.maximum(z_own, 1e-15)
    precision = np.maximum(x_seen, 1e-14) / (x_left * sites.x_var)
    z_mean, z_var = sites.target - w / (z_own * left), np.maximum(z_rest, 0) / (z_own * left**2)
    return Cavities(precision * sites.r + u / (x_left * right), precision, z_mean, z_var)


def cavities(A: Array, sites: Sites) -> Cavities:
    """For several problems, and one dense matrix or one for each."""
    right = np.sqrt(sites.x_var)
    B = A * right[:, None]
    left = (1 / sites.z_precision + _LEAST_NOISE * squared_norms(B.mT)) ** -0.5
    B *= left[..., None]
    residual = left * (sites.target - _times(A, sites.r))
    return _unscaled(sites, left, right, _leave_one_out(B, residual))


class BandedModel:
    """A sparse matrix, whose shorter side is factorised as a band."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.is_wide = matrix, matrix.shape[0] < matrix.shape[1]
        self.adjoint, self.squares = matrix.T.conj(), abs(matrix) ** 2
        self.band = Band(self.adjoint if self.is_wide else matrix)

    def cavities(self, sites: Sites) -> Cavities:
        """For one problem."""
        A, right = self.matrix, np.sqrt(sites.x_var)
        left = (1 / sites.z_precision + _LEAST_NOISE * (self.squares @ sites.x_var)) ** -0.5
        residual = left * (sites.target - A @ sites.r)
        if self.is_wide:
            short, long, w = self.band.invert(right, left, residual)
            shares = long, 1 - long, short, 1 - short, right * (self.adjoint @ (left * w)), w
        else:
            short, long, u = self.band.invert(
                left, right, right * (self.adjoint @ (left * residual))
            )
            shares = 1 - short, short, 1 - long, long, u, residual - left * (A @ (right * u))
        return _unscaled(sites, left, right, shares)
