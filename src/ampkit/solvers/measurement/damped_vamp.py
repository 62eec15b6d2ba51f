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

# Limits on the share of the prior's new message that is taken.
_LEAST_PACE, _MOST_PACE = 0.2, 0.75


@dataclass(frozen=True)
class DampedMessage(VampMessage):
    z_mean: Operand = 0.0  # what the other readings say of each z, from which EP goes on
    z_var: Operand = 0.0
    r: Operand = 0.0  # the prior's message that it answers
    r_deviation: Operand = 0.0
    move: Operand = 0.0  # of r, as last proposed
    pace: Operand = _MOST_PACE

    signed: ClassVar[Any] = (*VampMessage.signed, "z_mean", "r", "move")


class _EvenStage(LinearStage):
    """It takes its products from the factorised operator, and never reads A itself."""

    def _forward(self, x: Array) -> Array:
        return self._unfolded(self.factors.operator.forward(x * self.shares**0.5))

    def cavity(self, last: VampMessage, solution: tuple[Array, Array]) -> tuple[Array, Operand]:
        """The mean and variance of z without the channel's message."""
        spread, residual = self.spread(last), self._residual(last)
        given = residual, self.precision, self.folds * last.z_precision
        left = self.factors.unexplained(*given, solution[0] * self.shares**0.5, solution[1])
        residual, left = (self._unfolded(v) / self.folds for v in (residual, left))
        shift = (residual - left) / (last.z_precision + ew.tiny(left))
        return self.z + shift - spread * left, spread

    def _unfolded(self, z: Array) -> Array:
        if self.folds == 1:
            return z
        parts = z.reshape(len(z), 2, *grid(self.A.output_shape))
        return parts[:, 0] + 1j * parts[:, 1]


def _relaxed(stage: LinearStage, last: DampedMessage) -> DampedMessage:
    """With the prior's new message, damped by Aitken's rule.

    On correlated columns, damping the message to the prior instead lets VAMP oscillate.
    """
    r, deviation = stage.r, stage.precision**-0.5
    if not np.any(last.r_deviation):
        return evolve(last, r=r, r_deviation=deviation)
    move = (r - last.r) * stage.shares**0.5
    change = last.move - move
    gain = ew.average(ew.inner(last.move, change)) / (ew.average(ew.abs2(change)) + ew.tiny(r))
    pace = np.clip(last.pace * np.where(gain > 0, gain, 1), _LEAST_PACE, _MOST_PACE)
    r, deviation = mix(r, last.r, 1 - pace), mix(deviation, last.r_deviation, 1 - pace)
    return evolve(last, r=r, r_deviation=deviation, move=move, pace=pace)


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
        last = _relaxed(stage, last)
        stage.r, stage.precision = last.r, last.r_deviation**-2
        slack = slack + stage.folds * self.factors.least_shift / stage.precision
        if self.is_white:
            precision = 1 / (channel.var + slack)
            z_field = (readings.y * precision).astype(last.z_field.dtype, copy=False)
            last = evolve(last, z_field=z_field, z_precision=precision)
        solution = stage.solve(last)
        z_mean, spread = stage.cavity(last, solution)
        silent = evolve(last, z_field=0 * last.z_field, z_precision=0 * slack)
        z_field, precision, averages = channel_message(
            z_mean, spread, silent, channel, readings, slack
        )
        heard = evolve(last, hint=solution[1], z_mean=z_mean, z_var=spread)
        if not self.is_white:
            heard = evolve(heard, z_field=z_field, z_precision=ew.maximum(precision, 0.0))
            solution = stage.solve(heard)
        return stage.to_prior(heard, solution), averages
