"""Tests of a finished fit's residuals, for what a learned noise level would otherwise absorb."""

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators import Operator
from ampkit.solvers.interface import Outcome
from ampkit.solvers.state import Problem, is_folded
from ampkit.solvers.status import Status

_DEVIATIONS = 5  # that a statistic must stray from its value for white noise
_MOST_AUTOCORRELATION = 0.95


def _standardised(A: Operator, problem: Problem, x: Array) -> tuple[Array, Operand]:
    """The residuals at one noise level, and the factor on each row that makes them so."""
    readings = problem.readings
    factors = readings.seen(1.0 if readings.weights is None else readings.weights**0.5)
    return (readings.y - A.forward(x)) * factors, factors


def _has_imaginary_part(A: Operator, x: Array, residuals: Array, factors: Operand) -> Operand:
    """Whether they lean towards i times the columns, most of all where x is large."""
    expected = 0.5 * A.gather(factors**2) * ew.average(ew.abs2(residuals))
    excess = ew.abs2(A.adjoint(residuals * factors).imag) / (expected + ew.tiny(x)) - 1
    sizes = x**2 + ew.average(x**2) * 0.1 + ew.tiny(x) ** 0.25
    spread = np.sqrt(2 * ew.average(sizes**2) / x[0].size)
    return ew.average(sizes * excess) > 2 * _DEVIATIONS * spread + 0.5 * ew.average(sizes)


def _colouring(A: Operator, residuals: Array) -> Array:
    """For each problem, the factor by which autoregressive noise would raise the error."""
    flat = residuals.reshape(len(residuals), -1)
    lagged = ew.inner(flat[:, 1:], flat[:, :-1]).sum(axis=1) / (ew.abs2(flat).sum(axis=1) + 1e-300)
    factors, is_clear = np.ones(len(flat)), lagged > 0.6 * _DEVIATIONS * flat.shape[1] ** -0.5
    if not is_clear.any():
        return factors
    from scipy.signal import lfilter

    white = normal(probe_generator(), (4, flat.shape[1]), residuals.dtype)
    for k in np.flatnonzero(is_clear):
        link = min(lagged[k], _MOST_AUTOCORRELATION)
        noises = (lfilter([(1 - link**2) ** 0.5], [1, -link], white).astype(white.dtype), white)
        seen = [ew.abs2(A.adjoint(v.reshape(-1, *grid(A.output_shape)))).sum() for v in noises]
        factors[k] = max(seen[0] / seen[1], 1)
    return factors


def no_worse_than_zero(A: Operator, problem: Problem, outcome: Outcome, suspects: Array) -> Outcome:
    """Under Gaussian noise, scale down those of the suspects that fit y worse than x = 0 does."""
    if not suspects.any():
        return outcome
    signal = outcome.estimate.signal
    residuals, factors = _standardised(A, problem, signal.x)
    y = problem.readings.y * factors
    z = y - residuals
    best = np.maximum(ew.average(ew.inner(y, z)) / (ew.average(ew.abs2(z)) + ew.tiny(z)), 0)
    if not np.any(
        is_worse := suspects[:, None, None] & (best < 0.5) & (ew.average(ew.abs2(z)) > 0)
    ):
        return outcome
    x = np.where(is_worse, best * signal.x, signal.x)
    signal = evolve(signal, x=x, var=signal.var + ew.abs2(signal.x - x))
    return evolve(outcome, estimate=outcome.estimate.with_signal(signal))


def with_residuals_tested(
    A: Operator, problem: Problem, outcome: Outcome, mixes_rows: bool
) -> Outcome:
    """Under a learned Gaussian noise. If A `mixes_rows` at random, its colour does not matter."""
    signal, status = outcome.estimate.signal, outcome.status.copy()
    folded, may_be_coloured = is_folded(A, signal.x), A.is_shared and not (mixes_rows or A.place)
    if not (folded or may_be_coloured):
        return outcome
    residuals, factors = _standardised(A, problem, signal.x)
    is_noisy = ew.average(ew.abs2(residuals)) < 2 * outcome.estimate.channel.var
    if folded:
        is_wrong = np.ravel(is_noisy & _has_imaginary_part(A, signal.x, residuals, factors))
        status[is_wrong & (status == Status.CONVERGED)] = Status.MODEL_MISMATCH
    if may_be_coloured:
        growth = (_colouring(A, residuals)[:, None, None] - 1) * is_noisy
        # Only the part of the variance that the readings determine is due to noise.
        var = signal.var * (1 + growth * np.minimum(signal.var * signal.precision, 1))
        precision = signal.precision / (1 + growth)
        parts = {"var": var, "precision": precision, "field": signal.field / (1 + growth)}
        if growth.any():
            signal = evolve(
                signal, **{n: v.astype(getattr(signal, n).dtype) for n, v in parts.items()}
            )
    return evolve(outcome, estimate=outcome.estimate.with_signal(signal), status=status)
