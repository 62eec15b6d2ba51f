"""The covariance of the covariates' coefficients, by linear response.

Solvers keep only variances, and some keep one for all entries. Here the prior and the channel are
replaced by their Gaussian messages, and a few columns of that model's covariance are solved for.
That model holds the variance of z fixed, so the scale of x is allowed for apart.
"""

from typing import cast

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.linalg.krylov import conjugate_gradients
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.solvers.calibration.cavity import Cavity, cavity_of
from ampkit.solvers.measurement.ep import sites
from ampkit.solvers.policy import Learned
from ampkit.solvers.state import Estimate, Problem, is_folded

_MOST_STEPS = 300
_LEAST_GAIN = 2e-4  # of a step, over the variance that a coefficient would have alone


def _linear_response(A: Operator, estimate: Estimate, cavity: Cavity, count: int) -> Array:
    signal, size = estimate.signal, A.shape[1]
    weights = cavity.precision * (1 + is_folded(A, signal.x))
    var, heard = (np.broadcast_to(v, signal.x.shape) for v in (signal.var, signal.precision))
    head = [v[..., :-count] for v in (signal.x, var + ew.tiny(var) ** 0.5, signal.field, heard)]
    diagonal = A.gather(weights) + np.zeros_like(var)
    stiffness = np.concatenate([sites(*head)[1], 1e-6 * diagonal[..., -count:]], axis=2)
    inverse = 1 / (diagonal + stiffness + ew.tiny(var) ** 0.5)

    def product(v: Array, problems: Array) -> Array:
        B = A.select(np.repeat(problems, count))
        z = B.forward(v.reshape(-1, 1, size)) * np.repeat(weights[problems], count, axis=0)
        back = B.adjoint(z).reshape(v.shape)
        return cast(Array, (back if ew.is_complex(v) else back.real) + stiffness[problems] * v)

    scale = inverse[:, 0, -count:, None] ** -0.5  # so that each variance would alone be 1
    targets = np.eye(count, size, size - count, signal.x.dtype) * scale
    options = {"preconditioner": inverse, "least_gain": _LEAST_GAIN}
    columns = conjugate_gradients(product, 0 * targets, targets, _MOST_STEPS, **options) / scale
    block = columns[..., -count:].mT
    return cast(Array, (block + block.conj().mT) / 2)


def _scale_precision(estimate: Estimate, count: int, learned: Learned) -> Array:
    """That of the log of the norm of x, before y is seen."""
    signal = estimate.signal
    if learned.scale_of(estimate.prior.parts[0]) and not estimate.channel.is_scale_free:
        return np.ones(len(signal.x))
    squares, var = (
        np.broadcast_to(v, signal.x.shape)[:, 0, :-count].astype(float)
        for v in (ew.abs2(signal.x), signal.var)
    )
    fourth = (squares**2 + 6 * squares * var + 3 * var**2).sum(axis=1)
    return cast(Array, 4 * (squares + var).sum(axis=1) ** 2 / (fourth + 1e-300))


def _from_scale(
    A: Operator, estimate: Estimate, cavity: Cavity, count: int, precision: Array
) -> Array:
    """Where the channel bends, a larger x and another intercept can explain y almost as well.

    Each reading's score for the log of the scale is regressed on its scores for the coefficients.
    The slopes say how these move with the scale, and what is left is the information about it.
    """
    x = estimate.signal.x
    units = np.eye(count, A.shape[1], A.shape[1] - count, x.dtype)
    columns = np.stack([A.forward(unit + 0 * x).reshape(len(x), -1) for unit in units], axis=2)
    p, var, residual, curvature = (
        np.broadcast_to(v, cavity.mean.shape).reshape(len(x), -1, 1) for v in cavity
    )
    own = p - columns @ x[..., -count:].mT
    score = (ew.inner(residual, own) + var * (ew.abs2(residual) - curvature)).astype(float)
    scores = residual.conj() * columns
    scores = np.dstack([scores.real, -scores.imag][: 1 + ew.is_complex(x)]).astype(float)
    slopes = np.linalg.pinv(scores.mT @ scores, 1e-12, hermitian=True) @ (scores.mT @ score)
    left = ((score - scores @ slopes) * 2 * ew.half_dimension(residual)) ** 2
    if ew.is_complex(x):
        slopes = slopes[:, :count] + 1j * slopes[:, count:]
    return cast(Array, slopes * slopes.conj().mT / (left.sum((1, 2)) + precision)[:, None, None])


def covariance(A: Operator, problem: Problem, estimate: Estimate, learned: Learned) -> Array:
    """Of the last entries of x, in shape (problems, covariates, covariates)."""
    cavity, count = cavity_of(A, problem, estimate), problem.covariates
    errors = _linear_response(A, estimate, cavity, count)
    if estimate.channel.is_additive:
        return errors
    precision = _scale_precision(estimate, count, learned)
    return errors + _from_scale(A, estimate, cavity, count, precision)
