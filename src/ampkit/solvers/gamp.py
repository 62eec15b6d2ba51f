"""GAMP's way across an operator, which presumes independent entries."""

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.solvers.residuals import consult
from ampkit.solvers.state import Link, Readings


def _rows(
    z: Array, memory: Array, y: Array, observed: Array, channel: Channel, *variances: Array
) -> tuple[Array, ...]:
    spread, var, unit = variances
    return consult(channel, y, observed, z - spread * memory, var, unit)


def exchange(
    block: Operator,
    x: Array,
    x_var: Array,
    link: Link,
    channel: Channel,
    readings: Readings,
    slack: Array,
) -> tuple[Link, tuple[Array, ...]]:
    spread = block.spread(x_var)
    var = spread + slack
    unit = ew.average(var) + channel.var
    back, residual, curvature, *averages = block.sweep(
        x, _rows, link.memory, readings.y, readings.observed, channel, spread, var, unit
    )
    precision = block.gather(curvature)
    return Link(back + precision * x, precision, residual), (unit, *averages)
