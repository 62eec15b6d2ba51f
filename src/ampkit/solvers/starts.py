"""The first state of a solver."""

from dataclasses import dataclass

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.fusion import fuse
from ampkit.compute.tree import evolve, map_leaves, take
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.operators.base import grid
from ampkit.priors import Prior
from ampkit.solvers import spectral
from ampkit.solvers.handover import hand_over
from ampkit.solvers.residuals import consult, measure
from ampkit.solvers.state import Estimate, Link, Readings, Solver, State
from ampkit.solvers.step import denoise


@dataclass(frozen=True)
class Problem:
    """Checked data and a model, in units where nothing overflows."""

    readings: Readings
    prior: Prior
    channel: Channel
    power: Array  # of z
    count: Array  # of observed measurements
    z_dtype: np.dtype[np.generic]


def split_rows(blocks: tuple[Operator, ...], readings: Readings) -> tuple[Readings, ...]:
    def part(values: Array, start: int, block: Operator) -> Array:
        flat = values.reshape(len(values), -1)[:, start : start + block.shape[0]]
        return np.ascontiguousarray(flat).reshape(-1, *grid(block.output_shape))

    parts, start = [], 0
    for block in blocks:
        observed = None if readings.observed is None else part(readings.observed, start, block)
        parts.append(Readings(part(readings.y, start, block), observed))
        start += block.shape[0]
    return tuple(parts)


def _state(solver: Solver, problem: Problem, links: tuple[Link, ...]) -> State:
    x, var, field, precision = denoise(problem.prior, list(links))
    estimate = Estimate(x, var, field, precision, problem.prior, problem.channel)
    rounding = (32 * ew.epsilon(problem.power)) ** 2
    resolution = problem.channel.resolution(problem.count, solver.operator.shape[1])
    floor = problem.power * (rounding + resolution)
    readings = split_rows(solver.blocks, problem.readings)
    return State(estimate, links, readings, floor, np.zeros_like(floor))


def _silent_links(solver: Solver, problem: Problem) -> tuple[Link, ...]:
    def zeros(shape: tuple[int, ...]) -> Array:
        return np.zeros((len(problem.power), *grid(shape)), problem.z_dtype)

    nothing = np.zeros_like(problem.power)
    return tuple(
        Link(zeros(block.input_shape), nothing, zeros(block.output_shape), nothing)
        for block in solver.blocks
    )


def from_prior(solver: Solver, problem: Problem) -> State:
    return _state(solver, problem, _silent_links(solver, problem))


def _misfit(
    z: Array, y: Array, observed: Array, channel: Channel, var: Array, unit: Array
) -> tuple[Array, ...]:
    return consult(channel, y, observed, z, var, unit)[2:]


def from_guess(solver: Solver, problem: Problem, x: Array, least_error: Array) -> State:
    """Start at x, whose error is measured from how well it explains y."""
    state, operator = from_prior(solver, problem), solver.operator
    z, channel = operator.forward(x).astype(problem.z_dtype), problem.channel
    y, observed = problem.readings.y, problem.readings.observed
    var = problem.power + ew.average(ew.abs2(z))
    for _ in range(20):
        unit = var + channel.var
        averages = fuse(_misfit, z, y, observed, channel, var, unit)
        correction = measure([(unit, *averages)], [z[0].size], ew.half_dimension(z)).correction
        var = np.clip(var + correction, state.floor + 0.01 * var, 10 * var)
    error = np.maximum(var / operator.gain, least_error)
    # These messages hold x in place only until each block has spoken once.
    precision = 1 / (error * len(state.links) * (ew.half_dimension(z) / ew.half_dimension(x)))
    field = (x * precision).astype(problem.z_dtype)
    links = tuple(evolve(link, field=field, precision=precision) for link in state.links)
    return evolve(state, links=links, estimate=evolve(state.estimate, x=x, var=error))


def eigenvectors(
    blocks: tuple[Operator, ...], problem: Problem, request: spectral.Request
) -> list[spectral.Eigenvector]:
    readings = split_rows(blocks, problem.readings)
    return [
        spectral.leading_eigenvector(
            blocks, *take((readings, problem.channel), [k]), power.item(), problem.z_dtype, request
        )
        for k, power in enumerate(problem.power)
    ]


def from_spectrum(
    solver: Solver, problem: Problem, request: spectral.Request
) -> tuple[State, Array]:
    """The state, and each problem's predicted squared overlap."""
    found = eigenvectors(solver.blocks, problem, request)
    model = (split_rows(solver.blocks, problem.readings), problem.prior, problem.channel)
    each = [hand_over(one, *take(model, [k])) for k, one in enumerate(found)]

    def stack(*values: Array) -> Array:
        if np.ndim(values[0]) == 0:
            return np.array(values, problem.power.dtype).reshape(-1, 1, 1)
        return np.concatenate(values) if len(values) > 1 else values[0]

    links = map_leaves(stack, *each)
    return _state(solver, problem, links), np.array([one.overlap for one in found])
