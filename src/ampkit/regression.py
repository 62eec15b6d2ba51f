"""A table of features as an operator, and what a fit to it says of new rows."""

import itertools
from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from ampkit import operators
from ampkit.channels import Channel
from ampkit.compute.linalg.matrix import multiply
from ampkit.compute.types import Array, Operand
from ampkit.operators.algebra.restriction import Restricted
from ampkit.operators.matrices.opening import as_stored
from ampkit.operators.matrices.standardized import Standardized
from ampkit.priors import BernoulliGaussian, Entrywise, Gaussian
from ampkit.recovery import plainly, quietly, recover
from ampkit.results import Result
from ampkit.solvers.status import Status

_MOST_ENTRIES_TO_DENSIFY = 2**24
_MOST_WORK_FOR_COVARIANCE = 4e9
_FOLDS = 5
_ROUGH = {"max_iter": 30, "tol": 0.03}  # enough to compare the folds' fits


def _is_sparse(X: Any) -> bool:
    return sparse.issparse(X)


def product(X: Any, coefficients: Array) -> Array:
    """X @ coefficients, without NumPy's float64 copy of a narrow X."""
    return np.asarray(X @ coefficients if _is_sparse(X) else multiply(coefficients[None], X.T)[0])


class Design:
    """The columns of X that vary, centred and scaled on request.

    Centring both X and y leaves one equation that holds exactly, from which a solver would infer
    that there is no noise. `drop_mean` rotates that equation away.
    """

    def __init__(self, X: Any, centre: bool, standardize: bool, drop_mean: bool) -> None:
        self.samples, self._drop_mean = X.shape[0], drop_mean
        self.matrix: Array | None = None
        self.operator: Any = None
        is_large = X.size > max(_MOST_ENTRIES_TO_DENSIFY, _MOST_WORK_FOR_COVARIANCE / min(X.shape))
        if is_large and not _is_sparse(X):
            whole = operators.standardized(X, centre=centre, scale=standardize, dtype=float)
            # Means are taken off after each product, which would drown a nearly constant column.
            if np.all(np.abs(whole.column_means) * whole.weights < 1e9):
                self._use_as_stored(X, whole)
                return
        X = X.astype(float) if _is_sparse(X) else np.array(X, float, order="C")  # changed in place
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
            X -= self.means
            sizes = np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
        self.kept = np.flatnonzero(sizes > (1e-7 if _is_sparse(X) else 1e-14) * np.abs(self.means))
        self.scales = sizes[self.kept] if standardize else np.ones(len(self.kept))
        if not len(self.kept):
            return
        if _is_sparse(X):
            self._sparse = X[:, self.kept]
            self.operator = operators.FromFunctions(self._forward, self._adjoint, len(self.kept))
        else:
            X = X if len(self.kept) == X.shape[1] else X.take(self.kept, axis=1)
            X /= self.scales
            self.matrix = self.project(X)
            self.operator = operators.Dense(self.matrix)

    def _use_as_stored(self, X: Array, whole: Standardized) -> None:
        """The same operator with no copy of X, which would take longer than the fit."""
        self.means, self.kept = whole.column_means, np.flatnonzero(whole.weights)
        self.scales, operator = whole.column_scales[self.kept], whole
        if self._drop_mean:  # `project` only shifts the other rows
            shift = self.means + (X[0] - self.means) / (self.samples**0.5 + 1)
            operator = Standardized(
                as_stored(X[1:], float), shift, whole.column_scales, whole.weights
            )
        if len(self.kept):
            is_whole = len(self.kept) == X.shape[1]
            self.operator = operator if is_whole else Restricted(operator, self.kept)

    def project(self, centred: Array) -> Array:
        """Reflect the constant vector onto the first row (Householder) in place, and drop it."""
        if not self._drop_mean:
            return centred
        centred[1:] -= centred[0] / (self.samples**0.5 + 1)
        return centred[1:]

    def _forward(self, x: Array) -> Array:
        x = x / self.scales
        return self.project(self._sparse @ x - self.means[self.kept] @ x)

    def _adjoint(self, z: Array) -> Array:
        z = np.append(-z.sum() / (self.samples**0.5 + 1), z) if self._drop_mean else z
        return np.asarray((z @ self._sparse - self.means[self.kept] * z.sum()) / self.scales)

    def informative(self, y: Array) -> bool:
        return self.operator is not None and bool(y.any())

    def unscale(self, values: Operand) -> Array:
        """Coefficients of the standardised columns, as coefficients of all the original ones."""
        full = np.zeros(len(self.means))
        full[self.kept] = values / self.scales
        return full

    def standardised(self, X: Any) -> Array:
        rows = X[:, self.kept]
        dense = rows.toarray() if _is_sparse(X) else rows
        return np.asarray((dense - self.means[self.kept]) / self.scales)


class Fit:
    """A result, with the covariance of the Gaussian that matches it where that is affordable."""

    def __init__(self, design: Design, y: Array, result: Result) -> None:
        self.design, self.result, A = design, result, design.matrix
        self._whitened: Array | None = None
        if A is None or A.size * min(A.shape) > _MOST_WORK_FOR_COVARIANCE:
            return
        # The channel's curvature at the fit is each sample's weight.
        z = A @ result.x
        weights = result.channel.score(y, z, max(result.channel.var, 1e-12 * np.mean(y * y)))[1]
        least = 0.1 / (result.x**2 + result.var + np.mean(result.x**2))
        self._root = np.maximum(1 / (result.var + 1e-300) - 1 / result.debiased_var, least) ** -0.5
        B = np.sqrt(np.reshape(weights, (-1, 1))) * A * self._root
        self._is_wide = len(B) < B.shape[1]
        gram = B @ B.T if self._is_wide else B.T @ B
        gram[np.diag_indices_from(gram)] += 1 + 1e-13 * gram.diagonal()
        factor = linalg.cholesky(gram, lower=True)
        self._whitened = linalg.solve_triangular(
            factor, B if self._is_wide else np.eye(len(gram)), lower=True
        )

    def _variance(self, rows: Array) -> Array:
        if self._whitened is None:
            return np.square(rows) @ self.result.var
        rows = rows * self._root
        squares: Array = np.square(rows @ self._whitened.T).sum(axis=1)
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


def _expected_readings(result: Result, design: Design) -> Array:
    z: Array = design.operator @ result.x
    if result.channel.degree:
        return z
    spread = result.channel.var + design.operator.gain * result.predicted_mse
    probit = (z + getattr(result.channel, "intercept", 0.0)) / np.sqrt(spread)
    return np.asarray(2 * special.ndtr(probit) - 1)


def fit_blend(
    design: Design, y: Array, prior: Entrywise | None, channel: Channel, **options: Any
) -> tuple[list[Fit], list[float]]:
    """Fits and their shares. There is one fit if a prior is given, or the data settle the matter.

    Few or correlated samples say little of which prior is right. Then the flexible prior, a
    Gaussian and a sparse one are blended by cross-validation.
    """

    def run(prior: Entrywise | None, learn: Any, mask: Array | None = None) -> Result:
        with quietly(), plainly():
            limits: dict[str, Any] = options if mask is None else options | _ROUGH
            return recover(design.operator, y, prior, channel, learn=learn, mask=mask, **limits)

    first, (n, d) = run(prior, True), design.operator.shape
    settled = first.converged and (n > 10 * d or (first.solver == "gamp" and 5 * n > d))
    if prior is not None or settled or n < 2 * _FOLDS:
        return [Fit(design, y, first)], [1.0]
    scale_only = {"prior.var", *(f"channel.{name}" for name in channel.learnable)}
    models = [
        (None, True),
        (Gaussian(), scale_only),
        (BernoulliGaussian(min(0.3, n / (8 * d))), scale_only),
    ]
    results = [first, *(run(*model) for model in models[1:])]
    predictions, folds = np.empty((len(models), n)), np.arange(n) % _FOLDS
    for (k, model), fold in itertools.product(enumerate(models), range(_FOLDS)):
        held_out = folds == fold
        predictions[k, held_out] = _expected_readings(run(*model, ~held_out), design)[held_out]
    blends = np.array([(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)]) / 10
    failed = np.array([result.status == Status.DIVERGED for result in results])
    errors = np.square(blends @ predictions - y).mean(axis=1) + 1e-300
    errors = np.where(blends @ failed > failed.all(), np.inf, errors)
    # Near-equal blends are averaged by their likelihood, since their order is partly chance.
    odds = (errors.min() / errors) ** (n / 2)
    shares = np.where((shares := odds @ blends / odds.sum()) > 0.01, shares, 0)
    used = np.flatnonzero(shares)
    return [Fit(design, y, results[k]) for k in used], (shares[used] / shares.sum()).tolist()
