"""Which methods suit a problem, in the order to try them, and why."""

import numpy as np

from ampkit.operators import Operator
from ampkit.operators.properties import MOST_CORRELATION
from ampkit.recovery.plan import general
from ampkit.recovery.problem import Prepared
from ampkit.solvers.latent.network import work as work_on_latent
from ampkit.solvers.latent.solver import CHEAP_WORK

FEWEST_FOR_GAMP = 100  # rows or columns
_FEWEST_FOR_TALL_GAMP = 24  # columns, in a stack
_MOST_ENTRIES_OF_CHEAP_STACK = 2**20
_ROWS_PER_COLUMN = 6  # that GAMP needs under a prior over rows


def _network_methods(prepared: Prepared) -> tuple[list[str], str]:
    A, layers = prepared.operator, prepared.problem.prior.parts[1]
    if prepared.is_joint:
        return ["gamp"], "the prior is a network"
    work = work_on_latent(A, layers)
    is_cheap = work < CHEAP_WORK
    if any(layer.W.correlation > MOST_CORRELATION for layer in layers):
        if work > general.MOST_EXACT_WORK:
            return ["gamp"], "the network's latent and noisy layers are too large for EP"
        return ["ep"], "the network's weights do not look independent"
    if is_cheap and layers[0].W.shape[1] < FEWEST_FOR_GAMP:
        return ["ep"], "the latent is too small for the averages that GAMP takes"
    if A.suits_gamp:
        return ["gamp", "ep"][: 1 + is_cheap], "the network's weights and A look independent"
    return ["ep"] if is_cheap else ["vamp", "gamp"], "A's entries do not look independent"


def _stack_methods(prepared: Prepared, retries: bool) -> tuple[list[str], str]:
    A, (n, d) = prepared.operator, prepared.operator.shape
    robust = "vamp" if prepared.call.channel.is_symmetric else "ep"
    if min(n, d) < FEWEST_FOR_GAMP:
        is_cheap = prepared.problem.batch * n * d <= _MOST_ENTRIES_OF_CHEAP_STACK
        # Twice as many rows as columns leave GAMP the margin that its averages need.
        if is_cheap or d < _FEWEST_FOR_TALL_GAMP or n < 2 * d:
            return [robust], "the problems are too small for the averages that GAMP takes"
    # The few matrices that do not suit GAMP are known, and are handed on.
    if np.mean(A.suits_gamp) >= (0.5 if retries else 1):
        return ["gamp", robust], "the matrices' entries look independent"
    return [robust], "the matrices' entries do not look independent"


def _repays_sharing(A: Operator, batch: int) -> bool:
    """Whether VAMP's one factorisation should replace EP's, made for each problem and step."""
    is_costly = batch > 1 and batch * general.work(A) > general.MOST_EXACT_WORK
    return is_costly and not (A.has_twin_columns or A.is_spiky)


def methods(prepared: Prepared, retries: bool, is_general: bool) -> tuple[list[str], str]:
    """Methods to try in turn, and the reason for the first. With `is_general`, EP has no limit."""
    A, (n, d) = prepared.operator, prepared.operator.shape
    if not A.is_shared:
        return _stack_methods(prepared, retries)
    if prepared.problem.prior.parts[1]:
        return _network_methods(prepared)
    if A.has_orthogonal_columns:
        return ["vamp"], "A has orthogonal columns"
    affordable = general.is_affordable(A, prepared.problem.batch if prepared.is_joint else 1)
    # A phaseless reading can be less certain than its belief, which VAMP's average makes up for.
    exact = affordable and not prepared.call.channel.is_symmetric
    robust = ["ep" if exact or is_general else "vamp"]
    if affordable and min(n, d) < FEWEST_FOR_GAMP:
        names, reason = robust, "the problem is too small for the averages that GAMP takes"
    elif prepared.is_joint and min(n, d) < _ROWS_PER_COLUMN * prepared.problem.batch:
        names = ["vamp", "ep"][: 1 + exact] if A.suits_gamp else robust
        reason = "y has too many columns for the averages that GAMP takes"
    elif A.has_orthogonal_rows:
        names, reason = ["vamp", "ep"][: 1 + exact], "A has orthogonal rows"
    elif A.suits_gamp:
        names, reason = ["gamp", robust[0]], "A's entries look independent"
    else:
        names, reason = robust, "A's entries do not look independent"
        if not (affordable or is_general) and A.correlation < 2:
            names = ["vamp", "gamp"]
        elif (
            robust == ["ep"]
            and not prepared.is_joint
            and _repays_sharing(A, prepared.problem.batch)
        ):
            names, reason = ["vamp", "ep"], f"{reason}, and the problems can share a factorisation"
    return names, reason


def image_methods(A: Operator, is_white: bool, by_band: bool, name: str) -> tuple[list[str], str]:
    """`by_band` is whether VAMP would keep a variance for each subband."""
    is_orthogonal = A.has_orthogonal_columns or A.has_orthogonal_rows
    names, reason = [name], "it was asked for"
    if name == "auto":
        names = ["gamp", "vamp"] if is_white and not is_orthogonal and A.suits_gamp else ["vamp"]
        reason = "A spreads the image's error into white noise"
    if by_band and names == ["vamp"]:
        reason = "A does not treat all scales alike, so each subband has its own variance"
    elif not is_white:
        reason = "A's aliasing is not white, which only VAMP with Gaussian noise allows for"
    return names, reason
