"""Every rule that changes a run's status or variances after its last step."""

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array
from ampkit.solvers.calibration.assumptions import is_unsuitable, without_runaways
from ampkit.solvers.calibration.revision import revised
from ampkit.solvers.calibration.variances import may_swap, swap_variance, widened
from ampkit.solvers.denoising.factor import PriorFactor
from ampkit.solvers.interface import Outcome
from ampkit.solvers.measurement.factor import MeasurementFactor
from ampkit.solvers.state import Problem
from ampkit.solvers.status import UNFOUNDED, Status


def calibrate(
    prior: PriorFactor,
    measurement: MeasurementFactor,
    problem: Problem,
    outcome: Outcome,
    start_overlap: Array | None,
) -> Outcome:
    """The outcome with each problem's final status, and variances that can be defended."""
    A, method = measurement.operator, measurement.method
    if measurement.is_unsuitable:
        outcome.status[:] = Status.UNSUITABLE_MATRIX
    if measurement.is_adaptive and method.solves_least_squares and prior.is_single_layer:
        outcome = evolve(outcome, estimate=revised(prior, measurement, problem, outcome.estimate))
    outcome = without_runaways(measurement, problem, outcome)
    estimate, status, signal = outcome.estimate, outcome.status.copy(), outcome.estimate.signal
    # The degrees of freedom that x takes from the measurements.
    fitted = A.shape[1] * ew.average(signal.var * signal.precision)
    fitted = fitted * (ew.half_dimension(signal.x) / ew.half_dimension(problem.readings.y))
    var, power = widened(measurement, problem, outcome, fitted), problem.power / A.gain
    is_entrywise = method.solves_least_squares and not method.pools_variances
    if is_entrywise and estimate.prior.parts[0].is_multimodal and may_swap(A):
        var = np.maximum(var, swap_variance(A, signal))
    if estimate.channel.is_symmetric:
        lost = (ew.average(var) > 0.1 * power).ravel()
        if start_overlap is not None:
            status[(start_overlap == 0) & lost] = Status.BELOW_THRESHOLD
            missing = (power - ew.average(ew.abs2(signal.x))) * (status == Status.BELOW_THRESHOLD)[
                :, None, None
            ]
            var = np.maximum(var, missing.astype(power.dtype))
        distinct = A.distinct_magnitudes(estimate.prior.is_complex)
        if distinct < A.shape[0]:
            status[(distinct < 1.1 * fitted.ravel() + 1) & ~lost] = Status.AMBIGUOUS
    unsuitable = is_unsuitable(measurement, problem, estimate)
    status[np.broadcast_to(unsuitable, status.shape)] = Status.UNSUITABLE_MATRIX
    unfounded = np.isin(status, UNFOUNDED)
    if unfounded.any():  # claim no more than was known before
        var = np.where(unfounded[:, None, None], np.maximum(var, power), var)
    return evolve(outcome, estimate=estimate.with_signal(evolve(signal, var=var)), status=status)
