"""One iteration: each block of rows in turn sends x a message, and x is denoised after each.

With one block this is the textbook iteration. With several, later blocks already see what
earlier ones found, which nearly halves the passes over A and leaves the fixed points alone.
"""

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.fusion import fuse
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array
from ampkit.priors import Prior
from ampkit.solvers.learning import learn_noise, learn_prior
from ampkit.solvers.residuals import Residuals, measure
from ampkit.solvers.state import Estimate, Link, Solver, State


def _denoise(
    first: Array, rest: tuple[Array, ...], precision: Array, prior: Prior, keep_field: bool
) -> tuple[Array, ...]:
    field = sum(rest, first)
    if ew.is_complex(field) and not prior.is_complex:
        field = 2 * field.real
    return *prior.posterior(field, precision), field if keep_field else None


def denoise(prior: Prior, links: list[Link], keep_field: bool = True) -> tuple[Array, ...]:
    """(x, var, field, precision) given every block's message."""
    first, *rest = links
    precision = sum((link.precision for link in rest), first.precision)
    if ew.is_complex(first.field) and not prior.is_complex:
        precision = 2 * precision  # all of a complex message bears on the one real part
    # At finite size the channel's curvature can average to less than zero.
    precision = ew.maximum(precision, 0.0)
    fields = tuple(link.field for link in rest)
    return *fuse(_denoise, first.field, fields, precision, prior, keep_field), precision


def _mix(new: Array, old: Array, damping: Array) -> tuple[Array]:
    return (new * (1 - damping) + old * damping,)


def _damp(new: Link, old: Link, damping: Array) -> Link:
    def mix(a: Array, b: Array) -> Array:
        return (fuse(_mix, a, b, damping) if np.ndim(a) else _mix(a, b, damping))[0]

    return map_leaves(mix, new, old)


def step(solver: Solver, state: State, damping: Array | None) -> tuple[State, Residuals]:
    """The next state, and how well the estimates that went into it explain y."""
    x, var = state.estimate.x, state.estimate.var
    prior, channel = state.estimate.prior, state.estimate.channel
    links, averages, slack = list(state.links), [], state.floor + state.excess
    for index, (block, readings) in enumerate(zip(solver.blocks, state.readings, strict=True)):
        link, sums = solver.exchange(block, x, var, links[index], channel, readings, slack)
        links[index] = link if damping is None else _damp(link, links[index], damping)
        averages.append(sums)
        x, var, field, precision = denoise(prior, links, index == len(links) - 1)
    sizes = [block.shape[0] for block in solver.blocks]
    residuals = measure(averages, sizes, ew.half_dimension(link.memory), state.excess)
    channel, excess = learn_noise(solver, channel, residuals)
    estimate = learn_prior(solver, Estimate(x, var, field, precision, prior, channel))
    return evolve(state, estimate=estimate, links=tuple(links), excess=excess), residuals
