"""Generalised VAMP, which presumes only that the singular vectors of A are generic.

Rangan, Schniter and Fletcher, "Vector approximate message passing", and Schniter, Rangan and
Fletcher, "Vector approximate message passing for the generalized linear model".
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.jit.fusion import fuse
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators import Operator
from ampkit.operators.factorisation import Factorisation
from ampkit.solvers.measurement.factor import Method
from ampkit.solvers.residuals import Averages, output_step
from ampkit.solvers.state import Belief, Message, Readings, is_folded

_LEAST_PRIOR_SHARE = 1e-4


@dataclass(frozen=True)
class VampMessage(Message):
    z_field: Array  # the channel's message on z
    z_precision: Operand
    hint: Operand = 0.0  # where an iterative linear solver ended

    signed = ("field", "z_field")


def _rows(
    z: Operand, z_field: Operand, readings: Any, channel: Channel, pooled: bool, *scalars: Operand
) -> tuple[Operand, ...]:
    gain, spread, var, unit = scalars
    p = z * gain - z_field * spread
    residual, curvature, *averages = output_step(p, channel, readings, var, unit)
    return p, residual, ew.average(curvature) if pooled else curvature, *averages


def _extrinsic(p: Operand, residual: Operand, precision: Operand, boost: Operand) -> tuple[Operand]:
    return (p * precision + residual * boost,)


def channel_message(
    z: Operand,
    spread: Operand,
    last: VampMessage,
    channel: Channel,
    readings: Readings,
    slack: Operand,
    pooled: bool = True,
) -> tuple[Operand, Operand, tuple[Operand, ...]]:
    """The channel's new (field, precision) on z, and its residual averages.

    `spread` is the variance of z once the channel's last message is taken out of it.
    """
    var = spread + slack
    unit, gain = ew.average(var) + channel.var, 1 + spread * last.z_precision
    p, residual, curvature, *averages = fuse(
        _rows, z, last.z_field, readings.arrays, channel, pooled, gain, spread, var, unit
    )
    boost = 1 / ew.maximum(1 - var * curvature, 4 * ew.epsilon(z))
    precision = curvature * boost
    return fuse(_extrinsic, p, residual, precision, boost)[0], precision, (unit, *averages)


class LinearStage:
    """Least squares between the prior's message on x, taken from a belief, and one on z."""

    def __init__(
        self,
        A: Operator,
        belief: Belief,
        slack: Operand,
        factorised: tuple[Factorisation, Operand] | None = None,
    ) -> None:
        self.folds = 1 + is_folded(A, belief.x)
        # One variance serves for x once each entry is scaled by its column's norm.
        self.factors, self.shares = factorised or A.factorisation(real_form=self.folds == 2)
        var = ew.average(belief.var * self.shares) + 0.01 * slack / A.gain
        heard = ew.average(belief.precision / self.shares)
        pull = heard * belief.x - belief.field / self.shares
        # A denoiser less sure than its input says little, but enough to keep r in range.
        size = ew.average((ew.abs2(belief.x) + belief.var) * self.shares)
        least = (
            0.2
            * ew.sqrt(ew.average(ew.abs2(pull / (heard + 1 / var)) * self.shares) / size)
            * (heard + 1 / var)
        )
        self.precision = ew.maximum(ew.maximum(1 - var * heard, _LEAST_PRIOR_SHARE) / var, least)
        self.r = belief.x + pull / self.precision
        self.A = A

    @cached_property
    def z(self) -> Array:
        return self._forward(self.r)

    def _forward(self, x: Array) -> Array:
        return self.A.forward(x)

    def _residual(self, last: VampMessage) -> Array:
        residual: Array = last.z_field - last.z_precision * self.z
        if self.folds == 2:
            parts = np.concatenate([residual.real, residual.imag], axis=1) * 2
            residual = parts.reshape(-1, *grid(self.factors.operator.output_shape))
        return residual

    def solve(self, last: VampMessage) -> tuple[Array, Array]:
        """How far the message on z moves x from r, and a hint."""
        shift, hint = self.factors.solve(
            self._residual(last), self.precision, self.folds * last.z_precision, last.hint
        )
        return shift * self.shares**-0.5, hint

    def spread(self, last: VampMessage) -> Operand:
        """The variance of z without the channel's message."""
        n, d = self.factors.operator.shape
        traces = self.factors.traces(self.precision, self.folds * last.z_precision)
        return self.folds * traces.spread / (traces.free + max(n - d, 0))

    def to_prior(
        self, last: VampMessage, solution: tuple[Array, Array] | None = None
    ) -> VampMessage:
        """With the message to x that the one on z implies."""
        (n, d), z_precision = self.factors.operator.shape, self.folds * last.z_precision
        traces = self.factors.traces(self.precision, z_precision)
        boost = self.shares * (self.precision / (traces.free + max(d - n, 0)))
        precision, (shift, hint) = z_precision * traces.spread * boost, solution or self.solve(last)
        return evolve(
            last, field=precision * self.r + shift * (boost * d), precision=precision, hint=hint
        )


class Vamp(Method):
    """Solve least squares to carry the prior's message to z, then the channel's back to x."""

    solves_least_squares = pools_variances = True

    def first(self, field: Array, precision: Operand, z_field: Array, z_precision: Operand) -> Any:
        return VampMessage(field, precision, z_field, z_precision)

    def cross(
        self,
        A: Operator,
        belief: Belief,
        last: VampMessage,
        channel: Channel,
        readings: Readings,
        slack: Operand,
    ) -> tuple[VampMessage, Averages]:
        stage = LinearStage(A, belief, slack)
        shift, hint = stage.solve(last)
        z, spread = stage.z + A.forward(shift), stage.spread(last)
        z_field, precision, averages = channel_message(z, spread, last, channel, readings, slack)
        heard = evolve(last, z_field=z_field, z_precision=ew.maximum(precision, 0.0), hint=hint)
        return stage.to_prior(heard), averages

    def after_gamp(self, A: Operator, message: Any, belief: Belief) -> Any:
        """With the message on z that leaves that residual."""
        curvature = ew.average(message.precision) / ew.average(A.gather(1.0))
        precision = curvature / ew.maximum(1 - A.gain * ew.average(belief.var) * curvature, 0.01)
        z_field = message.z_field + precision * A.forward(belief.x)
        return evolve(message, z_field=z_field, z_precision=precision)


class DiagonalVamp(Vamp):
    """If A^H A is diagonal there is nothing to solve, and each entry of x gets an exact message."""

    assumes_orthogonal_columns = True
    solves_least_squares = pools_variances = False

    def cross(
        self,
        A: Operator,
        belief: Belief,
        last: VampMessage,
        channel: Channel,
        readings: Readings,
        slack: Operand,
    ) -> tuple[VampMessage, Averages]:
        pooled = not A.is_diagonal  # one variance serves for z only if A mixes the entries
        z_var = ew.average(A.spread(belief.var)) if pooled else A.spread(belief.var)
        # The share of what is known of z that did not come from this A.
        outside = ew.maximum(1 - last.z_precision * z_var, 1e3 * ew.epsilon(belief.x))
        z, spread = A.forward(belief.x), z_var / outside
        if not pooled:  # an entry with two modes says little, but its message stays in range
            scale = ew.abs2(z) + z_var + ew.average(ew.abs2(z) + z_var)
            pull = np.abs(last.z_precision * z - last.z_field)
            spread = np.minimum(spread, 1 / (0.1 / scale + pull / (2 * np.sqrt(scale))))
        z_field, precision, averages = channel_message(
            z, spread, last, channel, readings, slack, pooled
        )
        return VampMessage(A.adjoint(z_field), A.gather(precision), z_field, precision), averages
