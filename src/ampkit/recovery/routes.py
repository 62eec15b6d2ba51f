"""Recognise a matrix that a cheap solver can take, and restate the call for the plan to see it."""

from dataclasses import replace

from ampkit.compute.jit import compiler
from ampkit.operators import Operator
from ampkit.operators.algebra.deflated import Deflation, deflation
from ampkit.operators.algebra.orthogonal import has_orthogonal_sums, orthogonal
from ampkit.operators.matrices.random_sparse import random_sparse
from ampkit.operators.properties import MOST_CORRELATION
from ampkit.priors.base import SingleLayer
from ampkit.recovery.plan.choice import FEWEST_FOR_GAMP
from ampkit.recovery.plan.general import work
from ampkit.recovery.problem import Prepared, prepare
from ampkit.recovery.transforms.base import Transform
from ampkit.recovery.transforms.factors import Factors

# Of exact EP, as at 1000 x 2000. A smaller graph has short cycles, and EP is then more accurate.
_LEAST_WORK = 2e9


def _orthogonal(A: Operator) -> Operator | None:
    # An orthogonal matrix has the narrowest spectrum, though evening its rows can widen that a bit.
    is_narrow = not A.suits_gamp and A.correlation < 2 * MOST_CORRELATION
    if not (is_narrow or has_orthogonal_sums(A)):
        return None
    return orthogonal(A)


def _random_sparse(prepared: Prepared) -> Operator | None:
    A, problem = prepared.operator, prepared.problem
    is_folded = A.dtype.kind == "c" and not problem.prior.is_complex
    if work(A) < _LEAST_WORK or is_folded:
        return None
    if not ((found := random_sparse(A)) and compiler.is_enabled()):
        return None
    # A mean in both A and x shifts every message alike, from which EM would learn a wrong prior.
    readings, is_learned = problem.readings, prepared.learned.any_of(problem.prior)
    return None if is_learned and found.shows_mean(readings.seen(readings.y)) else found


def _deflation(prepared: Prepared) -> Deflation | None:
    A = prepared.operator
    if A.suits_gamp or A.correlation < MOST_CORRELATION or len(A.input_shape + A.output_shape) > 2:
        return None
    return deflation(A, prepared.problem.power.dtype)


def routed(prepared: Prepared, solver: str) -> tuple[Prepared, list[Transform]]:
    """The problem to solve, and the transforms that led to it. Each route needs Gaussian noise."""
    call, A = prepared.call, prepared.operator
    is_plain = isinstance(call.prior, SingleLayer) and not call.covariates
    is_known = A.has_orthogonal_columns or A.has_orthogonal_rows
    is_eligible = A.is_shared and not A.place and min(A.shape) >= FEWEST_FOR_GAMP
    if solver != "auto" or is_known or not (is_plain and is_eligible and call.channel.is_linear):
        return prepared, []
    # A mask or weights single out rows, which VAMP's one variance and deflation would mix.
    is_white = call.observed is None and call.weights is None
    if found := (_orthogonal(A) if is_white else None) or _random_sparse(prepared):
        return prepare(replace(call, A=found)), []
    if is_white and (shrunk := _deflation(prepared)):
        factors = Factors(call, shrunk)
        return prepare(factors.call), [factors]
    return prepared, []
