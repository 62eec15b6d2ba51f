"""GVAMP's way across an operator, which presumes only that its singular vectors are generic."""

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.fusion import fuse
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.operators.base import grid
from ampkit.solvers.residuals import consult
from ampkit.solvers.state import Belief, Link, Readings

# The denoiser can end up less sure than its input. Its own say is then small, never negative.
_LEAST_PRIOR_SHARE = 1e-4


def _rows(
    z: Array, memory: Array, y: Array, observed: Array, channel: Channel, *scalars: Array
) -> tuple[Array, ...]:
    gain, spread, var, unit = scalars
    p = z * gain - memory * spread
    residual, curvature, *averages = consult(p, channel, y, observed, var, unit)
    return p, residual, ew.average(curvature), *averages


def _extrinsic(p: Array, residual: Array, precision: Array, boost: Array) -> tuple[Array]:
    return (p * precision + residual * boost,)


def _channel_message(
    z: Array, spread: Array, link: Link, channel: Channel, readings: Readings, slack: Array
) -> tuple[Array, Array, tuple[Array, ...]]:
    """The channel's new (field, precision) on z, and its residual averages.

    `spread` is the variance of z once the channel's last message is taken out of it.
    """
    var = spread + slack
    unit, gain = var + channel.var, 1 + spread * link.memory_precision
    p, residual, curvature, *averages = fuse(
        _rows, z, link.memory, readings.y, readings.observed, channel, gain, spread, var, unit
    )
    boost = 1 / ew.maximum(1 - var * curvature, 4 * ew.epsilon(z))
    precision = curvature * boost
    return fuse(_extrinsic, p, residual, precision, boost)[0], precision, (unit, *averages)


def exchange_diagonal(
    block: Operator, belief: Belief, link: Link, channel: Channel, readings: Readings, slack: Array
) -> tuple[Link, tuple[Array, ...]]:
    """If A^H A is diagonal there is nothing to solve, and each entry of x gets an exact message."""
    z_var = ew.average(block.spread(belief.var))
    # The share of what is known of z that did not come from this block.
    outside = ew.maximum(1 - link.memory_precision * z_var, 1e3 * ew.epsilon(belief.x))
    z = block.forward(belief.x)
    memory, precision, averages = _channel_message(
        z, z_var / outside, link, channel, readings, slack
    )
    return Link(block.adjoint(memory), block.gather(precision), memory, precision), averages


def exchange_factorised(
    A: Operator, belief: Belief, link: Link, channel: Channel, readings: Readings, slack: Array
) -> tuple[Link, tuple[Array, ...]]:
    """Solve least squares to carry the prior's message to z, then the channel's back to x."""
    # A real x under a complex A has twice the equations, each with half the variance.
    folds = 2 if A.dtype.kind == "c" and not ew.is_complex(belief.x) else 1
    factors = A.factorisation(real_form=folds == 2)
    n, d = factors.operator.shape

    def solve(memory: Array, z_precision: Array) -> Array:
        residual = memory - z_precision * z
        if folds == 2:
            parts = np.concatenate([residual.real, residual.imag], axis=1) * 2
            residual = parts.reshape(-1, *grid(factors.operator.output_shape))
        return factors.solve(residual, x_precision, folds * z_precision)

    var, heard = ew.average(belief.var) + 0.01 * slack / A.gain, ew.average(belief.precision)
    x_precision = ew.maximum(1 - var * heard, _LEAST_PRIOR_SHARE) / var
    r = belief.x + (heard * belief.x - belief.field) / x_precision
    z = A.forward(r)

    traces = factors.traces(x_precision, folds * link.memory_precision)
    spread = folds * traces.spread / (traces.free + max(n - d, 0))
    fitted = z + A.forward(solve(link.memory, link.memory_precision))
    memory, z_precision, averages = _channel_message(fitted, spread, link, channel, readings, slack)
    z_precision = ew.maximum(z_precision, 0.0)

    traces = factors.traces(x_precision, folds * z_precision)
    boost = x_precision / (traces.free + max(d - n, 0))
    precision = folds * z_precision * traces.spread * boost
    field = precision * r + solve(memory, z_precision) * (boost * d)
    return Link(field, precision, memory, z_precision), averages
