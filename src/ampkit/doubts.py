"""What a run's own variances leave out: failed assumptions, and what the data cannot tell apart."""

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.operators.base import grid
from ampkit.solvers.loop import Outcome
from ampkit.solvers.starts import Problem
from ampkit.solvers.state import Estimate, Solver
from ampkit.solvers.status import Status

MOST_CORRELATION = 1.1
_FEW = 10  # degrees of freedom


def _spectral_variation(A: Operator) -> float:
    """The squared coefficient of variation of the eigenvalues of A A^H, by one probe."""
    probe = normal(np.random.default_rng(0), (1, *grid(A.output_shape)), A.dtype)
    echo = A.forward(A.adjoint(probe / A.gain))
    sizes = [
        ew.average(ew.inner(a, b)).item() for a, b in [(echo, echo), (probe, probe), (probe, echo)]
    ]
    return float(sizes[0] * sizes[1] / sizes[2] ** 2 - 1)


def _unidentified(solver: Solver, problem: Problem, estimate: Estimate, fitted: Array) -> Array:
    """The least error that may be claimed when the model itself came from the data.

    `fitted` counts the degrees of freedom that x takes from the measurements.
    """
    A, signal, least = solver.operator, estimate.signal, np.zeros_like(problem.power)
    if not solver.learns_scale(estimate.prior.parts[0]):
        return least
    power = problem.power / A.gain
    # A signal too weak to detect is not thereby known to be zero.
    hidden = 1 / (ew.average(signal.precision) * A.shape[1] ** 0.5 + 1 / power)
    least = hidden - ew.average(ew.abs2(signal.x))
    spare = problem.count - fitted
    if "channel.var" in solver.learn and np.any(nearly_exact := spare < _FEW + 0.2 * problem.count):
        # With no measurements to spare, only the spread of A's spectrum tells noise from signal.
        variation = min(_spectral_variation(A), 1.0) * problem.count
        blind = (spare < _FEW) | (nearly_exact & (variation < 2 * _FEW))
        least = np.maximum(least, blind * power * _FEW / np.maximum(variation, 3 * _FEW))
    return least.astype(power.dtype)


def weigh(
    solver: Solver, problem: Problem, outcome: Outcome, start_overlap: Array | None
) -> tuple[Array, Array]:
    """Each problem's final status, and the variances of x that can be defended."""
    A, estimate, status = solver.operator, outcome.estimate, outcome.status.copy()
    signal, power = estimate.signal, problem.power / A.gain
    fitted = A.shape[1] * ew.average(signal.var * signal.precision)
    fitted = fitted * (ew.half_dimension(signal.x) / ew.half_dimension(problem.readings.y))
    shortfall = _unidentified(solver, problem, estimate, fitted) - ew.average(signal.var)
    var = signal.var + np.maximum(shortfall, 0)

    if estimate.channel.is_symmetric:
        lost = (ew.average(var) > 0.1 * power).ravel()
        if start_overlap is not None:
            status[(start_overlap == 0) & lost] = Status.BELOW_THRESHOLD
        distinct = A.distinct_magnitudes(estimate.prior.is_complex)
        if distinct < A.shape[0]:
            status[(distinct < 1.1 * fitted.ravel() + 1) & ~lost] = Status.AMBIGUOUS
    crossed = [layer.W for layer in estimate.prior.parts[1]] + [A] * (solver.name == "gamp")
    if any(W.correlation > MOST_CORRELATION for W in crossed):
        status[:] = Status.UNSUITABLE_MATRIX
    unfounded = np.isin(status, [Status.DIVERGED, Status.UNSUITABLE_MATRIX, Status.AMBIGUOUS])
    if unfounded.any():  # claim no more than was known before
        var = np.where(unfounded[:, None, None], np.maximum(var, power), var)
    return status, var
