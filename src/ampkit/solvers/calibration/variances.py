"""What a run's own variances leave out: a fitted model, an unfinished run, and other modes."""

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.linalg.small_matrices import in_chunks, joined
from ampkit.compute.tree import map_leaves
from ampkit.compute.types import Array, Operand
from ampkit.operators import Operator
from ampkit.solvers.calibration import learned_model
from ampkit.solvers.interface import Outcome
from ampkit.solvers.measurement.factor import MeasurementFactor
from ampkit.solvers.state import Belief, Estimate, Problem, is_folded
from ampkit.solvers.status import Status

_MOST_SWAPS = 2000


def _unexplained(outcome: Outcome, gain: float) -> Operand:
    """The error that an unfinished run's residuals imply, if they far exceed what it claims."""
    noise, claimed = outcome.estimate.channel.var, ew.average(outcome.estimate.signal.var)
    unfinished = (outcome.status != Status.CONVERGED) & np.isfinite(outcome.residual)
    residual = ew.average(np.where(unfinished, outcome.residual, 0)[:, None, None])
    return residual / gain * (residual > 30 * (noise + gain * claimed))


def _nearest_columns(matrix: Array, wanted: Array) -> tuple[Array, ...]:
    """For one matrix or several: the columns' norms and, for each one that is wanted, the other
    column that is most nearly parallel to it and their cosine.
    """
    matrices = np.array(matrix, ndmin=3, copy=None)
    norms = np.linalg.norm(matrices, axis=1)
    norms = np.maximum(norms, 1e-12 * norms.max(axis=1, keepdims=True))
    twin, cosine = np.zeros(norms.shape, int), np.zeros(norms.shape)
    for some in np.array_split(wanted, 1 + len(wanted) // _MOST_SWAPS):
        products = np.abs(matrices[..., some].conj().mT @ matrices) / norms[:, None]
        products[:, np.arange(len(some)), some] = 0
        twin[:, some] = products.argmax(axis=2)
        cosine[:, some] = products.max(axis=2) / norms[:, some]
    return norms, twin, cosine


def may_swap(A: Operator) -> bool:
    """Whether to search A for parallel columns, which takes its dense form."""
    entries = A.shape[0] * A.shape[1]
    return not A.is_shared or entries <= 2**17 or (entries <= 2**25 and bool(A.has_twin_columns))


def swap_variance(A: Operator, signal: Belief) -> Operand:
    """The variance from weight having gone to the wrong one of two nearly parallel columns.

    EP settles on one of the two modes, and does not see the other.
    """
    batch = len(signal.x)
    x, precision = (
        np.broadcast_to(v, signal.x.shape).reshape(batch, -1) for v in (signal.x, signal.precision)
    )
    found = ew.abs2(x) * precision > 4
    found &= found.cumsum(axis=1) <= _MOST_SWAPS

    def nearest(chunk: slice) -> tuple[Array, ...]:
        wanted = np.flatnonzero(found[chunk].any(axis=0))
        return _nearest_columns(A.dense_form(is_folded(A, signal.x), chunk), wanted)

    entries = max(A.shape) * A.shape[1]
    parts = [nearest(slice(None))] if A.is_shared else in_chunks(nearest, batch, entries)
    norms, twin, cosine = joined(parts)
    weight, pair = np.abs(x) * norms, (np.arange(batch)[:, None], twin)
    moved = np.maximum(weight - weight[pair], 0) ** 2 * found
    typical = np.median(precision / norms**2, axis=1, keepdims=True)
    evidence = 0.5 * moved * typical * (1 - cosine**2)
    # The evidence is discounted, since the search for the better mode can itself fail.
    moved *= (cosine > 0.8) / (1 + np.exp(np.minimum(evidence / 2, 700)))
    np.add.at(moved, pair, moved.copy())
    moved = np.minimum(moved / norms**2, ew.abs2(x).max(axis=1, keepdims=True))  # as the prior does
    return moved.reshape(signal.x.shape).astype(signal.x.real.dtype)


def _with_learning(
    measurement: MeasurementFactor, problem: Problem, outcome: Outcome, fitted: Operand
) -> tuple[Operand, Operand]:
    """Each entry's variance, and the least mean of them, if the prior's scale was learned."""
    A, estimate, signal = measurement.operator, outcome.estimate, outcome.estimate.signal
    var, power = signal.var, problem.power / A.gain
    if not measurement.learned.scale_of(estimate.prior.parts[0]):
        return var, 0 * power
    var = var + prior_uncertainty(problem, estimate, power)
    if not measurement.learned.noise:
        return var, 0 * power
    # A variance that rests on few spare readings has the mean of an inverse chi-squared.
    var = var * (1 + 2 / np.maximum(problem.count - fitted, 1)).astype(power.dtype)
    if measurement.method.assumes_independent_entries:  # whose messages are measured, not modelled
        return var, 0 * power
    confounded = ew.average(learned_model.from_noise(A, problem, estimate.channel.var, fitted))
    return var, ew.average(var) + np.minimum(confounded, power).astype(power.dtype)


def prior_uncertainty(problem: Problem, estimate: Estimate, power: Operand) -> Operand:
    """The variance to add to each entry, where the prior was learned."""
    (prior, layers), signal = estimate.prior.parts, estimate.signal
    if layers:
        return 0 * power
    if not (count := problem.covariates):
        return learned_model.from_prior(prior.marginal(), signal, power)
    own = map_leaves(lambda v: np.broadcast_to(v, signal.x.shape)[..., :-count], signal)
    extra = np.broadcast_to(learned_model.from_prior(prior.marginal(), own, power), own.x.shape)
    return np.pad(extra, [(0, 0), (0, 0), (0, count)])


def widened(
    measurement: MeasurementFactor, problem: Problem, outcome: Outcome, fitted: Operand
) -> Operand:
    """The variances, with what was learned and what the run left undone."""
    A, signal = measurement.operator, outcome.estimate.signal
    power = problem.power / A.gain
    var, least = _with_learning(measurement, problem, outcome, fitted)
    remaining = ew.average(outcome.remaining.astype(power.dtype)[:, None, None])
    least = np.maximum(least, _unexplained(outcome, A.gain).astype(power.dtype))
    shortfall = np.maximum(least, remaining) - ew.average(var)
    if np.count_nonzero(shortfall > 0):  # it falls on the entries that are least well seen
        noise = 1 / (signal.precision + 1e-6 / power)
        shares = np.minimum(noise, 10 * ew.average(noise**0.1) ** 10)
        var = var + np.maximum(shortfall, 0) * (shares / ew.average(shares))
    return var
