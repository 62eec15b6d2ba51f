"""GAMP or VAMP with a denoiser, for operators whose message on x is the image plus white noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array, Shape
from ampkit.priors.image import ImagePrior, Task
from ampkit.solvers.images.denoising import ImageEstimate, denoise
from ampkit.solvers.learning import learn
from ampkit.solvers.residuals import Residuals, measure
from ampkit.solvers.state import Belief, Solver, State
from ampkit.solvers.step import damp, total_message

_DIMMEST = 0.25  # of the mean precision: dimmer pixels lean on their last estimate
_LEAST_NOISE = 2e-3  # over the error of z
_MEDIAN_OF_SQUARED_NORMAL = 0.4549


@dataclass(frozen=True)
class WhiteState(State):
    unit: Array


def _finest_variance(r: Array, shape: Shape) -> Array:
    """The typical square of the finest details, which in an image are mostly noise."""
    details = r.reshape(-1, *shape)
    for axis, size in enumerate(shape, 1):
        if size > 2:
            details = np.diff(details, 2, axis=axis) * 6**-0.5
    squares = details.real.reshape(len(r), 1, -1)[..., :: 1 + details[0].size // 2**14] ** 2
    median = np.median(squares, axis=2, keepdims=True)
    return ew.average(median * (2 * ew.half_dimension(r) / _MEDIAN_OF_SQUARED_NORMAL))


def _confounds_noise(solver: Solver) -> bool:
    """Whether noise on y is just like white noise on the image."""
    A = solver.operator
    return A.has_orthogonal_rows or (A.has_orthogonal_columns and A.shape[0] == A.shape[1])


def _hear(prior: ImagePrior, task: Task, solver: Solver, state: WhiteState) -> WhiteState:
    basis, old = task.basis, state.estimate.signal.x
    field, precision = total_message(state.links, prior.is_complex)
    # The denoiser is told of no noise too faint for the arithmetic, nor so loud as to mean nothing.
    least = np.maximum(_DIMMEST * ew.average(precision), 1e-3 * solver.operator.gain / state.power)
    held = np.maximum(precision, least)
    r = (field + (held - precision) * old if np.any(held > precision) else field) * (1 / held)
    noise = np.reshape(ew.average(1 / held), (-1, 1)) * np.ones((len(r), len(basis.sizes)))
    found = denoise(prior, task, basis.analyse(r), noise, state.unit)
    divergence = np.clip(basis.overall(found.divergence), 1e-4, None).astype(state.floor.dtype)
    error = ew.average(divergence[:, None, None]) / held
    x = basis.synthesise(found.coefficients).reshape(old.shape)
    estimate = ImageEstimate(
        (Belief(x, error, r * held, held),),
        state.estimate.prior,
        state.estimate.channel,
        found.parameters,
    )
    return evolve(state, estimate=estimate)


def _step(
    prior: ImagePrior, task: Task, solver: Solver, state: WhiteState, damping: Array | None
) -> tuple[WhiteState, Residuals]:
    channel, A, averages = state.estimate.channel, solver.operator, []
    even = A.has_orthogonal_rows or not solver.solves_least_squares
    tempers = (
        even and A.shape[0] < A.shape[1] and len(solver.blocks) == 1 and not channel.is_symmetric
    )
    for k, (block, readings) in enumerate(zip(solver.blocks, state.readings, strict=True)):
        belief, links = state.estimate.signal, state.links
        slack = state.floor + state.excess * (not tempers)
        # Exact readings would make the least-squares stage cancel all of its digits.
        least = _LEAST_NOISE * A.gain * ew.average(belief.var) * solver.solves_least_squares
        noisy = evolve(channel, var=ew.maximum(channel.var, least))
        link, sums = solver.exchange(block, belief, links[k], noisy, readings, slack)
        averages.append(sums)
        half = ew.half_dimension(link.memory)
        if tempers:
            # With few measurements the residuals measure the message's noise, as in D-AMP.
            seen = measure([sums], [block.shape[0]], half, 0 * state.excess)
            trust = seen.assumed / ew.maximum(seen.assumed + seen.correction, 0.02 * seen.assumed)
            link = evolve(map_leaves(partial(np.multiply, trust), link), hint=link.hint)
        link = damp(link, links[k], damping)
        state = _hear(prior, task, solver, evolve(state, links=(*links[:k], link, *links[k + 1 :])))
    sizes = [block.shape[0] for block in solver.blocks]
    residuals = seen if tempers else measure(averages, sizes, half, state.excess)
    if "channel.var" in solver.learn and _confounds_noise(solver):
        belief = state.estimate.signal
        floor = _finest_variance(belief.field / belief.precision, prior.shape)
        extra = A.gain * (floor - ew.average(1 / belief.precision))
        extra = 0.5 * (extra + residuals.correction * tempers)
        channel = evolve(channel, var=ew.maximum(channel.var + extra, 0.3 * channel.var))
        state = evolve(state, estimate=evolve(state.estimate, channel=channel))
    else:
        state = evolve(state, **vars(learn(solver, state, residuals)))
    if "channel.var" in solver.learn:  # an image prior may err on the side of caution
        residuals = evolve(residuals, correction=ew.maximum(residuals.correction, 0.0))
    return state, residuals


def begin(
    prior: ImagePrior, task: Task, solver: Solver, state: State, unit: Array
) -> tuple[WhiteState, Callable[..., tuple[WhiteState, Residuals]]]:
    """The first state, and the step that advances it."""
    belief, channel = state.estimate.signal, state.estimate.channel
    if "channel.var" in solver.learn and not channel.is_symmetric:
        channel = evolve(channel, var=0 * channel.var)
    if channel.is_symmetric:  # denoisers expect an image that is bright, not its negative
        total = ew.average(belief.x)
        phase = np.where(total == 0, 1, np.sign(total).conjugate())
        links = tuple(
            evolve(link, field=link.field * phase, memory=link.memory * phase)
            for link in state.links
        )
        state = evolve(state, links=links)
        belief = evolve(belief, x=belief.x * phase, field=belief.field * phase)
    estimate = ImageEstimate((belief,), state.estimate.prior, channel, np.zeros((1, 1, 1)))
    first = WhiteState(**vars(evolve(state, estimate=estimate)), unit=unit)
    return first, partial(_step, prior, task)
