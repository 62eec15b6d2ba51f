"""Revise a finished run's belief where the solver's approximation is known to fall short."""

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.linalg.small_matrices import in_chunks, joined
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Operand
from ampkit.operators import Operator
from ampkit.solvers.calibration import beam_search
from ampkit.solvers.denoising.factor import PriorFactor
from ampkit.solvers.measurement.factor import MeasurementFactor
from ampkit.solvers.state import Belief, Estimate, Message, Problem

_MOST_SYMBOLS = 256
_PROBES = 3


def _with_other_strings(A: Operator, problem: Problem, estimate: Estimate) -> Belief:
    """The belief about symbols under Gaussian noise, once other strings have been weighed."""
    signal, readings, (n, d) = estimate.signal, problem.readings, A.shape
    batch, half = len(signal.x), ew.half_dimension(np.empty(0, problem.z_dtype))

    def rows(values: Operand, like: Operand = problem.power) -> Array:
        flat = np.broadcast_to(values, (batch, *(like.shape[1:] or (1, 1)))).reshape(batch, -1)
        return flat.astype(np.result_type(flat, float))

    observed = rows(1 if readings.observed is None else readings.observed, readings.y)
    noise = readings.channel(estimate.channel).var + 1e-9 * problem.power
    noise = rows(noise) if readings.weights is None else rows(noise, readings.y)
    weights = observed * np.sqrt(half / noise)
    prior = estimate.prior.parts[0]
    values = np.hstack([rows(value) for _, value in prior.alphabet])
    like = signal.x if prior.per_entry else problem.power
    chances = np.stack([rows(chance, like) for chance, _ in prior.alphabet], axis=2)
    y, moments = rows(readings.y, readings.y), (rows(v, signal.x) for v in (signal.x, signal.var))
    vectors = (y * weights, half * observed.sum(axis=1), values, chances, *moments)

    def refine(chunk: slice) -> tuple[Array, ...]:
        B = A.dense_form(False, chunk) * weights[chunk, :, None]
        return beam_search.refine(B, *(each[chunk] for each in vectors))

    A.dense_form(False, slice(1))  # a shared matrix is formed once, not by every thread
    x, var = joined(in_chunks(refine, batch, d * max(n, d, beam_search.BEAM)))
    x = x.reshape(signal.x.shape).astype(signal.x.dtype)
    return evolve(signal, x=x, var=var.reshape(x.shape).astype(x.real.dtype))


def _with_unmeasured_entries(
    prior: PriorFactor, A: Operator, problem: Problem, estimate: Estimate
) -> Belief:
    """An entry that no observed row touches keeps its prior, which one pooled variance hides."""
    signal, observed = estimate.signal, problem.readings.observed
    if observed is None:
        seen = A.gather(1.0)
    else:
        rng = probe_generator()
        probes = (normal(rng, (1, *observed.shape[1:]), A.dtype) for _ in range(_PROBES))
        seen = sum(ew.abs2(A.adjoint(observed * probe * A.gain**-0.5)) for probe in probes)
    unmeasured = seen <= (30 * ew.epsilon(signal.x)) ** 2 * ew.average(seen)
    if not np.any(unmeasured):
        return signal
    field, precision = (np.where(unmeasured, 0, v) for v in (signal.field, signal.precision))
    new = prior.denoised(problem, estimate.prior, Message(field, precision))
    x, var = np.where(unmeasured, new.x, signal.x), np.where(unmeasured, new.var, signal.var)
    return Belief(x, var, field, precision)


def revised(
    prior: PriorFactor, measurement: MeasurementFactor, problem: Problem, estimate: Estimate
) -> Estimate:
    """After least squares, under a prior of one layer."""
    A, fitted, signal = measurement.operator, estimate.prior.parts[0], estimate.signal
    is_symbols = fitted.alphabet and estimate.channel.is_linear and not problem.covariates
    if measurement.method.pools_variances:
        signal = _with_unmeasured_entries(prior, A, problem, estimate)
    elif is_symbols and A.shape[1] <= _MOST_SYMBOLS:
        signal = _with_other_strings(A, problem, estimate)
    return estimate.with_signal(signal)
