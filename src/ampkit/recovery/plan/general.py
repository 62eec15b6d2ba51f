"""The solver for a large matrix of which nothing is presumed: the cheapest EP that it allows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ampkit.compute.tree import evolve
from ampkit.operators import Operator
from ampkit.operators.matrices.forming import can_be_formed, formed
from ampkit.operators.matrices.normalised import normalised
from ampkit.recovery.problem import Prepared
from ampkit.solvers.interface import Solver
from ampkit.solvers.measurement.active import ActiveSet, Overflow
from ampkit.solvers.measurement.cavities import BandedModel
from ampkit.solvers.measurement.damped_vamp import DampedVamp
from ampkit.solvers.measurement.factor import MeasurementFactor, Method
from ampkit.solvers.measurement.structured_ep import StructuredEp
from ampkit.solvers.stages import TwoStages
from ampkit.solvers.state import State
from ampkit.solvers.sweep import MessagePassing

# Each is a number of multiplications in one step.
_SMALL_WORK = 2e7  # below this, exact EP from the start is the quickest way
_MOST_WORK_FOR_TWINS = 1e9  # twins that are held apart each claim the other's share
MOST_EXACT_WORK = 2e10  # about a third of a second
_MOST_ACTIVE_WORK = 1e11  # which is in single precision, and follows a warm start
MOST_EXACT_ENTRIES = 2**25


def work(A: Operator) -> float:
    """Of exact EP on a dense matrix."""
    return min(A.shape) ** 2 * max(A.shape) * (4.0 if A.dtype.kind == "c" else 1.0)


def is_affordable(A: Operator, problems: int = 1) -> bool:
    """Whether exact EP is."""
    return problems * work(A) <= MOST_EXACT_WORK and A.shape[0] * A.shape[1] <= MOST_EXACT_ENTRIES


def applies(prepared: Prepared, is_adaptive: bool) -> bool:
    """A user who sets the damping wants the textbook's iteration, which is exact EP."""
    A, call = prepared.operator, prepared.call
    is_entrywise = not (prepared.is_joint or call.prior.image or prepared.problem.prior.parts[1])
    is_plain = is_entrywise and not call.channel.is_symmetric
    if not (is_adaptive and is_plain and work(A) > _SMALL_WORK and can_be_formed(A)):
        return False
    return work(A) > _MOST_WORK_FOR_TWINS or not A.has_twin_columns


def _capacity(matrix: Any) -> int:
    """The most entries that can be active."""
    per_pair = sum(matrix.shape) * (4 if matrix.dtype.kind == "c" else 1)
    return int(min(*matrix.shape, (_MOST_ACTIVE_WORK / per_pair) ** 0.5))


def solver(prepared: Prepared, exact: MessagePassing, insists: bool) -> Solver:
    """What stands in for exact EP. Unless it `insists` on EP, VAMP may finish a dense posterior."""
    A, problem = prepared.operator, prepared.problem
    readings, is_folded = problem.readings, A.dtype.kind == "c" and not problem.prior.is_complex
    is_white = problem.channel.is_linear and readings.observed is readings.weights is None
    matrix = formed(A, is_folded)

    def using(method: Method) -> MeasurementFactor:
        return evolve(exact.measurement, method=method)

    if not isinstance(matrix, np.ndarray):
        model = BandedModel(matrix)
        if model.band.work < min(0.1 * work(A), MOST_EXACT_WORK):
            return MessagePassing(exact.prior, using(StructuredEp(model.cavities)))
    rounded = normalised(A, is_folded)

    def first() -> MeasurementFactor:
        return using(DampedVamp(rounded.factorise(), rounded.shares, is_white))

    def finishers(state: State, is_stable: bool) -> Iterator[tuple[str, MeasurementFactor]]:
        is_multimodal = state.denoised.prior.parts[0].is_multimodal
        suits_vamp = is_stable and not (is_multimodal and A.has_twin_columns)
        overflow = Overflow.GIVE_UP if suits_vamp else Overflow.HOLD_THE_REST
        if insists or is_affordable(A):
            overflow = Overflow.SOLVE_EXACTLY
        yield (
            "ep",
            using(
                StructuredEp(
                    ActiveSet(matrix, rounded, _capacity(matrix), overflow, is_white).cavities
                )
            ),
        )
        yield "vamp", using(DampedVamp(*A.factorisation(is_folded), is_white))

    return TwoStages(exact.prior, exact.measurement, first, finishers)
