"""VAMP for correlated columns, on a given factorisation, which may be a rough one."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators import Operator
from ampkit.operators.factorisation import Factorisation
from ampkit.solvers.damping import mix
from ampkit.solvers.measurement.vamp import LinearStage, Vamp, VampMessage, channel_message
from ampkit.solvers.residuals import Averages
from ampkit.solvers.state import Belief, Readings

# Of the prior's message. On correlated columns, damping the other one lets VAMP oscillate.
_DAMPING = 0.3


@dataclass(frozen=True)
class DampedMessage(VampMessage):
    z_mean: Operand = 0.0  # what the other readings say of each z, from which EP goes on
    z_var: Operand = 0.0
    r: Operand = 0.0  # the prior's message that it answers
    r_deviation: Operand = 0.0

    signed: ClassVar[Any] = (*VampMessage.signed, "z_mean", "r")


class _EvenStage(LinearStage):
    """It takes its products from the factorised operator, and never reads A itself."""

    def _forward(self, x: Array) -> Array:
        return self._unfolded(self.factors.operator.forward(x * self.shares**0.5))

    def _image(self, shift: Array, hint: Array, last: VampMessage) -> Array:
        precisions = self.precision, self.folds * last.z_precision
        even = shift * self.shares**0.5
        return self._unfolded(self.factors.image(even, self._residual(last), hint, precisions))

    def _unfolded(self, z: Array) -> Array:
        if self.folds == 1:
            return z
        parts = z.reshape(len(z), 2, *grid(self.A.output_shape))
        return parts[:, 0] + 1j * parts[:, 1]


@dataclass(frozen=True)
class DampedVamp(Vamp):
    factors: Factorisation  # of A with even columns, or of its real form
    shares: Operand
    is_white: bool  # such Gaussian noise sends one message whatever it hears, which spares a solve

    def first(self, field: Array, precision: Operand, z_field: Array, z_precision: Operand) -> Any:
        return DampedMessage(field, precision, z_field, z_precision)

    def cross(
        self,
        A: Operator,
        belief: Belief,
        last: Any,
        channel: Channel,
        readings: Readings,
        slack: Operand,
    ) -> tuple[VampMessage, Averages]:
        stage = _EvenStage(A, belief, slack, (self.factors, self.shares))
        deviation = stage.precision**-0.5
        if np.any(last.r_deviation):
            stage.r = mix(stage.r, last.r, _DAMPING)
            deviation = mix(deviation, last.r_deviation, _DAMPING)
            stage.precision = deviation**-2
        last = evolve(last, r=stage.r, r_deviation=deviation)
        if self.is_white:
            precision = 1 / (channel.var + slack)
            z_field = (readings.y * precision).astype(last.z_field.dtype, copy=False)
            last = evolve(last, z_field=z_field, z_precision=precision)
        solution = stage.solve(last)
        z, spread = stage.to_channel(last, solution)
        z_mean = z + spread * (last.z_precision * z - last.z_field)
        z_field, precision, averages = channel_message(z, spread, last, channel, readings, slack)
        heard = evolve(last, hint=solution[1], z_mean=z_mean, z_var=spread)
        if not self.is_white:
            heard = evolve(heard, z_field=z_field, z_precision=ew.maximum(precision, 0.0))
            solution = stage.solve(heard)
        return stage.to_prior(heard, solution), averages
