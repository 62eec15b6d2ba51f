"""GVAMP's way across an operator whose A^H A is diagonal.

The linear stage then needs no solve: it sends each entry of x its own exact message.
"""

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.fusion import fuse
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.solvers.residuals import consult
from ampkit.solvers.state import Link, Readings


def _rows(
    z: Array, memory: Array, y: Array, observed: Array, channel: Channel, *scalars: Array
) -> tuple[Array, ...]:
    gain, spread, var, unit = scalars
    p = z * gain - memory * spread
    residual, curvature, *averages = consult(channel, y, observed, p, var, unit)
    return p, residual, ew.average(curvature), *averages


def _extrinsic(p: Array, residual: Array, precision: Array, boost: Array) -> tuple[Array]:
    return (p * precision + residual * boost,)


def exchange(
    block: Operator,
    x: Array,
    x_var: Array,
    link: Link,
    channel: Channel,
    readings: Readings,
    slack: Array,
) -> tuple[Link, tuple[Array, ...]]:
    epsilon = ew.epsilon(x)
    z_var = ew.average(block.spread(x_var))
    # The share of what is known of z that did not come from this block.
    outside = ew.maximum(1 - link.memory_precision * z_var, 1e3 * epsilon)
    spread = z_var / outside
    var = spread + slack
    unit = var + channel.var
    gain = 1 + spread * link.memory_precision
    p, residual, curvature, *averages = fuse(
        _rows,
        *(block.forward(x), link.memory, readings.y, readings.observed, channel),
        *(gain, spread, var, unit),
    )
    boost = 1 / ew.maximum(1 - var * curvature, 4 * epsilon)
    precision = curvature * boost
    (memory,) = fuse(_extrinsic, p, residual, precision, boost)
    return Link(block.adjoint(memory), block.gather(precision), memory, precision), (
        unit,
        *averages,
    )
