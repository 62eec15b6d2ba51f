"""Restart EM from fresh values, and keep the prior that has the most evidence.

EM climbs too slowly to forget a bad start by itself, and never adds a component.
"""

from functools import reduce

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.jit.fusion import fuse
from ampkit.compute.tree import choose, evolve, interleave, map_leaves, take
from ampkit.compute.types import Array, Operand
from ampkit.priors import Entrywise
from ampkit.priors.base import SignalMoments, SingleLayer
from ampkit.solvers.learning.prior import Fitting, em_step
from ampkit.solvers.state import Belief

_NATS_PER_PARAMETER = 2.0
_MOST_ENTRIES = 4096  # by which independent entries are judged
_EM_STEPS = 4
_GOLDEN_RATIO = 0.6180339887498949  # whose multiples cover any layout evenly


def _evidence(r: Operand, noise: Operand, prior: SingleLayer) -> tuple[Operand]:
    return (ew.average(prior.log_density(r, noise)),)


def subsample(prior: SingleLayer, belief: Belief) -> tuple[SingleLayer, Array, Operand]:
    """The prior, the field and a positive precision, for enough entries of each problem."""
    field, precision, size = belief.field, belief.precision, belief.field[0].size
    if isinstance(prior, Entrywise):
        picks = np.arange(min(size, _MOST_ENTRIES))
        if size > _MOST_ENTRIES:
            picks = (picks * _GOLDEN_RATIO % 1 * size).astype(int)

        def picked(values: Operand) -> Operand:
            if np.shape(values)[1:] in ((), (1, 1)):
                return values
            values = np.broadcast_to(values, (len(values), *belief.field.shape[1:]))
            return values.reshape(-1, 1, size)[..., picks]

        prior, field, precision = map_leaves(picked, (prior, field, precision))
    if np.shape(precision)[1:] not in ((), (1, 1)):
        precision = np.maximum(precision, 1e-10 * ew.average(precision))
    return prior, field, precision


def _restart(fitting: Fitting, whole: SingleLayer, belief: Belief, margin: Operand) -> SingleLayer:
    """Replace the prior by a fresh start if that explains the message clearly better."""
    prior, field, precision = subsample(whole, belief)
    r, noise, count = field / precision, 1 / precision, field[0].size
    # Entries count for as much as the message resolves them.
    weight = 1 / (1 + noise / ew.average(ew.abs2(belief.x) + belief.var))
    excess, typical = ew.abs2(r) - noise, 1 / ew.average(precision)
    # Correlated columns each repeat the same evidence for a mean, which x counts only once.
    mean = (
        ew.average(belief.x)
        if fitting.solves_least_squares
        else ew.average(weight * r) / ew.average(weight)
    )
    power = ew.maximum(ew.average(weight**2 * excess) / ew.average(weight**2), typical / count**0.5)
    largest = ew.average((weight**2 * excess).max(axis=(1, 2), keepdims=True))

    # Far more entries than measurements would turn the chance error in `noise` into evidence.
    slack = 1 + 2 * (2 / fitting.rows) ** 0.5
    stretches = (1 / slack, 1, slack) if count > 3 * fitting.rows else (1,)

    # A few EM steps leave a simple start short of its best by an amount that grows with the count.
    price = _NATS_PER_PARAMETER + fitting.price_per_entry * max(count - 1000, 0)

    def refined(candidate: SingleLayer, steps: int) -> SingleLayer:
        for _ in range(steps):
            candidate = em_step(fitting, candidate, field, precision)
        return candidate

    def merit(candidate: SingleLayer) -> Operand:
        fits = (fuse(_evidence, r, noise * stretch, candidate)[0] for stretch in stretches)
        return count * reduce(np.maximum, fits) - price * candidate.complexity

    # EM also crawls when the message is blurred, so the present prior then gets steps of its own.
    blurred = (typical > 0.2 * power) & (margin == 1) & (not fitting.solves_least_squares)
    if ew.any_nonzero(blurred):
        prior = choose(blurred, refined(prior, 2 * _EM_STEPS), prior)
    winner, best = prior, None
    for values in prior.restarts(SignalMoments(mean, power, typical, largest, count)):
        start = fitting.updated(prior, values)
        # A lone bump starts at its moments, which is where EM would take it.
        start = refined(start, _EM_STEPS if len(start.marginal().landmarks()) > 1 else 0)
        best, score = merit(prior) + margin if best is None else best, merit(start)
        winner, best = choose(score > best, start, winner), np.fmax(score, best)
    return evolve(whole, **fitting.learned.values("prior", winner))


def restart_where_due(
    fitting: Fitting, prior: SingleLayer, belief: Belief, margin: Operand
) -> SingleLayer:
    """`margin` is that by which a fresh start must win, and is infinite where none is due."""
    if not ew.any_nonzero(margin < np.inf) or prior.forgets_start(belief.x[0].size):
        return prior
    due = np.ravel(margin < np.inf)
    if type(belief.x) is not np.ndarray or due.all():
        return _restart(fitting, prior, belief, margin)
    winner = _restart(fitting, *take((prior, belief, margin), due))
    return interleave([(np.flatnonzero(due), winner), (np.flatnonzero(~due), take(prior, ~due))])
