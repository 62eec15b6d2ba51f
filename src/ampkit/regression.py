"""A table of features as an operator, and what a fit to it says of new rows."""

from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from ampkit import operators
from ampkit.compute.types import Array
from ampkit.results import Result

_MOST_ENTRIES_TO_DENSIFY = 2**24
_MOST_WORK_FOR_COVARIANCE = 4e9
_BLENDS = np.linspace(0, 1, 21)


def _is_sparse(X: Any) -> bool:
    return sparse.issparse(X)


class Design:
    """The columns of X that vary, centred and scaled on request.

    Centring both X and y leaves one equation that holds exactly, from which a solver would infer
    that there is no noise. `drop_mean` rotates that equation away.
    """

    def __init__(self, X: Any, centre: bool, standardize: bool, drop_mean: bool) -> None:
        self.samples, self._drop_mean = X.shape[0], drop_mean
        if _is_sparse(X):
            X = (
                X.toarray()
                if X.shape[0] * X.shape[1] <= _MOST_ENTRIES_TO_DENSIFY
                else sparse.csr_array(X)
            )
        self.means = X.mean(axis=0) if centre else np.zeros(X.shape[1])
        if _is_sparse(X):
            sizes = np.sqrt(np.maximum(X.power(2).mean(axis=0) - self.means**2, 0))
        else:
            X = X - self.means
            sizes = np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
        self.kept = np.flatnonzero(sizes > (1e-7 if _is_sparse(X) else 1e-14) * np.abs(self.means))
        self.scales = sizes[self.kept] if standardize else np.ones(len(self.kept))
        self.matrix: Array = None
        if not len(self.kept):
            self.operator: Any = None
        elif _is_sparse(X):
            self._sparse = X[:, self.kept]
            self.operator = operators.FromFunctions(self._forward, self._adjoint, len(self.kept))
        else:
            self.matrix = self.project(X.take(self.kept, axis=1) / self.scales)
            self.operator = operators.Dense(self.matrix)

    def project(self, centred: Array) -> Array:
        """Reflect the constant vector onto the first row (Householder), and drop that row."""
        return centred[1:] - centred[0] / (self.samples**0.5 + 1) if self._drop_mean else centred

    def _forward(self, x: Array) -> Array:
        x = x / self.scales
        return self.project(self._sparse @ x - self.means[self.kept] @ x)

    def _adjoint(self, z: Array) -> Array:
        z = np.append(-z.sum() / (self.samples**0.5 + 1), z) if self._drop_mean else z
        return (z @ self._sparse - self.means[self.kept] * z.sum()) / self.scales

    def informative(self, y: Array) -> bool:
        return self.operator is not None and bool(y.any())

    def unscale(self, values: Array) -> Array:
        """Coefficients of the standardised columns, as coefficients of all the original ones."""
        full = np.zeros(len(self.means))
        full[self.kept] = values / self.scales
        return full

    def standardised(self, X: Any) -> Array:
        rows = X[:, self.kept]
        return ((rows.toarray() if _is_sparse(X) else rows) - self.means[self.kept]) / self.scales


class Fit:
    """A result, with the covariance of the Gaussian that matches it where that is affordable."""

    def __init__(self, design: Design, y: Array, result: Result) -> None:
        self.design, self.result, A = design, result, design.matrix
        self._whitened: Array = None
        z = design.operator @ result.x
        # The channel's curvature at the fit is each sample's weight.
        least = 1e-12 * np.mean(z * z + y * y) * (result.channel.var == 0)
        self._residual, weights = result.channel.score(y, z, result.channel.var + least)[:2]
        self._weights = np.broadcast_to(weights, z.shape)
        if A is None or A.size * min(A.shape) > _MOST_WORK_FOR_COVARIANCE:
            self._z, self._spread = z, np.full(len(z), result.predicted_mse * design.operator.gain)
            return
        heard = 1 / result.debiased_var
        own = np.maximum(
            1 / np.maximum(result.var, 1e-300) - heard,
            0.1 / (result.x**2 + result.var + np.mean(result.x**2)),
        )
        self._root = own**-0.5
        B = np.sqrt(self._weights)[:, None] * A * self._root
        self._is_wide = len(B) < B.shape[1]
        gram = B @ B.T if self._is_wide else B.T @ B
        gram[np.diag_indices_from(gram)] += 1 + 1e-13 * gram.diagonal()
        factor = linalg.cholesky(gram, lower=True)
        self._whitened = linalg.solve_triangular(
            factor, B if self._is_wide else np.eye(len(gram)), lower=True
        )
        self._z, self._spread = z, self._variance(A)

    def _variance(self, rows: Array) -> Array:
        if self._whitened is None:
            return np.square(rows) @ self.result.var
        rows = rows * self._root
        squares = np.square(rows @ self._whitened.T).sum(axis=1)
        return np.maximum(np.square(rows).sum(axis=1) - squares, 0) if self._is_wide else squares

    def variance(self, X: Any) -> Array:
        """The posterior variance of each row's product with the coefficients."""
        step = max(1, 2**22 // X.shape[1])
        return np.concatenate(
            [
                self._variance(self.design.standardised(X[k : k + step]))
                for k in range(0, X.shape[0], step)
            ]
        )

    def left_out(self) -> tuple[Array, Array]:
        """The mean and variance of each sample's z, had that sample not been seen."""
        spread = self._spread / np.maximum(1 - self._weights * self._spread, 1e-9)
        return self._z - spread * self._residual, spread

    @staticmethod
    def blend(fits: list["Fit"], y: Array) -> list[float]:
        """The shares of up to two fits that predict left-out samples best."""
        if len(fits) < 2:
            return [1.0] * len(fits)
        means = []
        for fit in fits:
            z, spread = fit.left_out()
            means.append(fit.expected_reading(z, spread))
        errors = np.square(y - means[1] - _BLENDS[:, None] * (means[0] - means[1])).mean(axis=1)
        share = float(_BLENDS[np.nan_to_num(errors, nan=np.inf).argmin()])
        return [share, 1 - share]

    def expected_reading(self, z: Array, spread: Array) -> Array:
        channel = self.result.channel
        if channel.degree:
            return z
        return (
            2
            * special.ndtr((z + getattr(channel, "intercept", 0.0)) / np.sqrt(spread + channel.var))
            - 1
        )
