"""Recognise a matrix that a cheap solver can take, and restate the call for the plan to see it."""

from dataclasses import replace

from ampkit.operators.algebra.deflated import deflation
from ampkit.operators.algebra.orthogonal import has_orthogonal_sums, orthogonal
from ampkit.operators.properties import MOST_CORRELATION
from ampkit.priors.base import SingleLayer
from ampkit.recovery.plan.choice import FEWEST_FOR_GAMP
from ampkit.recovery.problem import Prepared, prepare
from ampkit.recovery.transforms.base import Transform
from ampkit.recovery.transforms.factors import Factors


def routed(prepared: Prepared, solver: str) -> tuple[Prepared, list[Transform]]:
    """The problem to solve, and the transforms that led to it."""
    call, A = prepared.call, prepared.operator
    is_known = A.has_orthogonal_columns or A.has_orthogonal_rows
    is_plain = A.is_shared and not A.place and not call.covariates
    if solver != "auto" or is_known or not is_plain or not isinstance(call.prior, SingleLayer):
        return prepared, []
    # A mask, weights or another channel would single out rows, which both routes mix.
    is_white = call.channel.is_linear and call.observed is None and call.weights is None
    if not is_white or min(A.shape) < FEWEST_FOR_GAMP:
        return prepared, []
    if not A.suits_gamp or has_orthogonal_sums(A):
        # VAMP on columns starts from no noise, and learns it only if readings are to spare.
        by_columns = not prepared.learned.noise or A.shape[0] >= 2 * A.shape[1]
        if found := orthogonal(A, by_columns):
            return prepare(replace(call, A=found)), []
    is_flat = len(A.input_shape) == len(A.output_shape) == 1
    is_too_wide = not A.suits_gamp and A.correlation > MOST_CORRELATION
    if is_flat and is_too_wide and (shrunk := deflation(A, prepared.problem.power.dtype)):
        factors = Factors(call, shrunk)
        return prepare(factors.call), [factors]
    return prepared, []
