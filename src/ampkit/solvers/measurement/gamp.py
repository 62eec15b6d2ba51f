"""GAMP, which presumes that the entries of A are independent.

Rangan, "Generalized approximate message passing for estimation with random linear mixing".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.jit.fusion import Formula, fuse
from ampkit.compute.types import Array, Operand
from ampkit.layers import Layer
from ampkit.operators import Operator
from ampkit.operators.matrices.lookahead import Lookahead
from ampkit.operators.matrices.random_sparse import RandomSparse
from ampkit.solvers.damping import mix
from ampkit.solvers.measurement import edges
from ampkit.solvers.measurement.factor import MeasurementFactor, Method
from ampkit.solvers.residuals import Averages, output_step
from ampkit.solvers.state import Belief, Measured, Message, Readings, total_field, total_precision


@dataclass(frozen=True)
class GampMessage(Message):
    residual: Array

    signed = ("field", "residual")


def _rows(
    z: Operand, residual: Operand, spread: Operand, respond: Formula, *args: Any
) -> tuple[Operand, ...]:
    return respond(z - spread * residual, *args)


def _field(back: Operand, x: Operand, precision: Operand) -> tuple[Operand]:
    return (back + precision * x,)


def _cross(
    W: Operator, x: Array, spread: Operand, last: GampMessage, respond: Formula, *args: Any
) -> tuple[GampMessage, list[Operand]]:
    """Ask whatever follows W for (residual, curvature, *rest), and send the answer back to x."""
    back, residual, curvature, *rest = W.sweep(x, _rows, last.residual, spread, respond, *args)
    precision = W.gather(curvature)
    return GampMessage(fuse(_field, back, x, precision)[0], precision, residual), rest


class Gamp(Method):
    assumes_independent_entries = pools_variances = True
    price_per_entry = 0.002  # it is chosen for speed, and a needlessly rich prior would slow it

    def first(self, field: Array, precision: Operand, z_field: Array, z_precision: Operand) -> Any:
        return GampMessage(field, precision, z_field)

    def silent(self, A: Operator, like: Array, dtype: Any) -> Any:
        if isinstance(A, RandomSparse):
            return edges.silent(A, len(like), dtype)
        return super().silent(A, like, dtype)

    def cross(
        self,
        A: Operator,
        belief: Belief,
        last: Any,
        channel: Channel,
        readings: Readings,
        slack: Operand,
    ) -> tuple[Message, Averages]:
        if isinstance(A, RandomSparse) and isinstance(last, edges.EdgeMessage):
            return edges.cross(A, belief, last, channel, readings, slack)
        spread = A.spread(belief.var)
        var = spread + slack
        unit = ew.average(var) + channel.var
        given = (channel, readings.arrays, var, unit)
        message, averages = _cross(A, belief.x, spread, last, output_step, *given)
        return message, (unit, *averages)


def _activate(
    p: Operand, layer: Layer, var: Operand, field: Operand, precision: Operand
) -> tuple[Operand, ...]:
    return layer.posterior(p + layer.offset, var, field, precision)


def through_layer(
    layer: Layer, below: Belief, last: GampMessage, above: Sequence[Operand], floor: Operand
) -> tuple[GampMessage, list[Operand]]:
    """Given (field, precision) on a layer's output: the message to its input, and the output's
    mean and variance.
    """
    spread = layer.W.spread(below.var)
    return _cross(layer.W, below.x, spread, last, _activate, layer, spread + floor, *above)


def _next_x(
    back: Operand, x: Operand, precision: Operand, old: Operand, damping: Operand, *model: Any
) -> tuple[Operand, Operand]:
    (field,), (total, prior) = _field(back, x, precision), model
    field = field if damping is None else mix(field, old, damping)
    return prior.posterior(total_field(field, (), prior.is_complex)[0], total)[0], back


class ColumnOrderFactor(MeasurementFactor):
    """GAMP under an entrywise prior, in one pass over a matrix that is stored by columns."""

    def update(
        self, measured: Any, block: int, denoised: Any, damping: Operand | None
    ) -> tuple[Measured, Averages]:
        A, old, prior = self.blocks[block], measured.messages[block], denoised.prior

        def forecast(x: Array, _: Array, curvature: Operand, *rest: Operand) -> tuple[Any, ...]:
            """What the sweep will make of A^H s, entry by entry."""
            precision = A.gather(curvature)
            mixed = precision if damping is None else mix(precision, old.precision, damping)
            total = total_precision([Message(old.field, mixed)], prior.is_complex)
            return _next_x, x, precision, old.field, damping, total, prior

        return self.crossed(measured, block, Lookahead(A, forecast), denoised.outgoing, damping)
