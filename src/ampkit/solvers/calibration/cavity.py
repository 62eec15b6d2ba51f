"""What the other readings say of each z, found again from a finished run's belief about x."""

from typing import NamedTuple

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Operand
from ampkit.operators import Operator
from ampkit.solvers.state import Estimate, Problem, rounding_error

_STEPS = 20
_MOST_SHARPNESS = 1e4  # a reading's precision, over that of the belief about its z


class Cavity(NamedTuple):
    """The mean and variance of each z, and the channel's score there."""

    mean: Array
    var: Array
    residual: Array
    curvature: Array

    @property
    def precision(self) -> Array:
        """That of the Gaussian message which stands in for each reading."""
        curvature = np.maximum(self.curvature, 0)
        return curvature / np.maximum(1 - self.var * curvature, 1 / _MOST_SHARPNESS)  # type: ignore[no-any-return]


def cavity_of(A: Operator, problem: Problem, estimate: Estimate, var: Operand = None) -> Cavity:
    """`var` is that of z, by default as if the errors in x were independent."""
    readings, signal = problem.readings, estimate.signal
    channel, z = readings.channel(estimate.channel), A.forward(signal.x)
    var = (A.spread(signal.var) if var is None else var) + rounding_error(z) * problem.power
    p = z = z.astype(problem.z_dtype)
    for _ in range(1 if channel.is_linear else _STEPS):
        residual, curvature, *_ = channel.score(readings.y, p, var + channel.var)
        p = z - var * readings.seen(residual)
    curvature = readings.seen(curvature) + np.zeros(z.shape, z.real.dtype)
    return Cavity(p, var, readings.seen(residual), curvature)


def site_of(A: Operator, problem: Problem, estimate: Estimate, least: float) -> tuple[Array, Array]:
    """For one problem, the Gaussian (mean, precision) on each z that stands in for its reading.

    No reading is granted a variance below `least`.
    """
    readings, signal = problem.readings, estimate.signal
    channel: Channel = evolve(estimate.channel, var=np.maximum(estimate.channel.var, least))
    if channel.is_linear:
        return readings.y, readings.seen(1 / readings.channel(channel).var)
    # Errors on correlated columns cancel in z. Its variance follows from the degrees of freedom.
    freedom = A.shape[1] / A.shape[0] * ew.average(signal.var * signal.precision)
    estimate, var = evolve(estimate, channel=channel), ew.average(A.spread(signal.var))
    most = var
    for _ in range(_STEPS // 4):
        cavity = cavity_of(A, problem, estimate, var)
        var = min(freedom / ew.average(np.maximum(cavity.curvature, 0)), 2 * most)
    curvature = np.maximum(cavity.curvature, 0.01 * ew.average(abs(cavity.curvature)))
    cavity = cavity._replace(curvature=readings.seen(curvature))
    return cavity.mean + cavity.residual / curvature, cavity.precision
