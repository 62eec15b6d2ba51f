"""Expectation propagation, which is exact across A, with a variance for every entry.

It asks nothing of the matrix, and costs one Cholesky factorisation of the smaller side per
iteration, always in double precision. After Braunstein, Muntoni, Pagnani and Pieropan,
"Compressed sensing reconstruction using expectation propagation".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.linalg.small_matrices import in_chunks, joined
from ampkit.compute.process import memory
from ampkit.compute.types import Array, Operand
from ampkit.operators import Operator
from ampkit.solvers.damping import mix
from ampkit.solvers.measurement.cavities import Sites, cavities
from ampkit.solvers.measurement.factor import Method
from ampkit.solvers.residuals import Averages, output_step
from ampkit.solvers.state import Belief, Message, Readings, is_folded

# Limits on how far a message's precision may be from that of the opposite message.
_LEAST_SHARE, _MOST_SHARE = 1e-7, 1e7
_REACH = 1.5  # how far from x the mean of the prior's message may lie, in sizes of x


@dataclass(frozen=True)
class EpMessage(Message):
    z_mean: Array  # what the other readings say of each z, which the channel has yet to see
    z_var: Operand  # 0 before the first crossing

    signed = ("field", "z_mean")


def moments(message: Message) -> tuple[Array, Operand]:
    var = 1 / (message.precision + ew.tiny(message.precision) ** 0.5)
    return message.field * var, var


def sites(x: Array, var: Operand, field: Array, heard: Operand) -> tuple[Array, Array]:
    """The prior's message (mean, precision) that turns the message (field, heard) into (x, var).

    An entry with two modes would send a negative precision. Its precision is held up,
    enough to keep its mean in range, and the others take on the variance that it cannot express:
    otherwise the iteration grows overconfident.
    """
    pull, size = heard * x - field, ew.average(ew.abs2(x) + var)
    scale = ew.abs2(x) + var + size
    least = np.maximum(
        np.maximum(0.1 / scale, _LEAST_SHARE * heard), np.abs(pull) / (_REACH * np.sqrt(scale))
    )
    expressed = np.minimum(var, 1 / (heard + least))
    room = np.maximum(1 - expressed * heard, 0) * size / (1 + heard * size)
    unexpressed = ew.average((var - expressed) * heard) / (ew.average(room * heard) + 1e-300)
    precision = np.maximum(1 / (expressed + np.minimum(unexpressed, 1) * room) - heard, least)
    precision = np.minimum(precision, np.where(heard > 0, _MOST_SHARE * heard, np.inf))
    return x + pull / precision, precision


def require_room(A: Operator) -> None:
    """For the matrix, three working copies of it, and the factors of its smaller side."""
    entries = 4 * A.shape[0] * A.shape[1] + 2 * min(A.shape) ** 2
    needed = entries * np.result_type(A.dtype, float).itemsize
    memory.require(needed, f"EP on {A}", "use solver='auto', 'gamp' or 'vamp'")


class Ep(Method):
    solves_least_squares = True
    first_damping = 0.3  # it moves every entry at once on exact information, and overshoots

    def first(self, field: Array, precision: Operand, z_field: Array, z_precision: Operand) -> Any:
        return EpMessage(field, precision, z_field, 0 * z_precision)

    def resumed(self, message: Any) -> Any:
        z_mean = message.z_mean + np.zeros_like(message.z_field)
        return EpMessage(message.field, message.precision, z_mean, message.z_var + 0 * z_mean.real)

    def solve(self, A: Operator, folded: bool, sites: Sites) -> tuple[Array, ...]:
        """The `Cavities` of every problem."""

        def some(chunk: slice) -> tuple[Array, ...]:
            return cavities(A.dense_form(folded, chunk), Sites(*(v[chunk] for v in sites)))

        A.dense_form(folded, slice(1))  # a shared matrix is formed once, not by every thread
        return joined(in_chunks(some, len(sites.r), A.shape[0] * A.shape[1]))

    def cross(
        self,
        A: Operator,
        belief: Belief,
        last: EpMessage,
        channel: Channel,
        readings: Readings,
        slack: Operand,
    ) -> tuple[EpMessage, Averages]:
        x, var, field, heard = (
            np.broadcast_to(v, belief.x.shape).astype(np.result_type(v, float))
            for v in (belief.x, belief.var, belief.field, belief.precision)
        )
        r, x_precision = sites(x, np.maximum(var, 1e-3 * slack / A.gain), field, heard)

        p, z_var = last.z_mean, last.z_var
        if not np.any(z_var):
            p, z_var = A.forward(belief.x), A.spread(belief.var)
        wide_var = z_var.astype(float) + slack
        residual, curvature, *_ = output_step(
            p.astype(np.result_type(p, float)), channel, readings.arrays, wide_var, wide_var
        )
        # A reading that may be an outlier has no curvature, and its pull must still end somewhere.
        most = 0.1 / (wide_var + channel.var)
        curvature = np.maximum(
            curvature, np.clip(0.3 * ew.abs2(residual), 10 * _LEAST_SHARE * most, most)
        )
        z_precision = 1 / np.maximum(1 / curvature - wide_var + slack, slack)
        target = p + residual / curvature

        folded = is_folded(A, x)
        means, precisions, z_var = (
            np.broadcast_to(v, target.shape).reshape(len(x), -1)
            for v in (target, z_precision, z_var)
        )
        if folded:  # each complex equation is two real ones, of half the variance
            means, precisions = np.hstack([means.real, means.imag]), 2 * np.tile(precisions, 2)
            z_var = np.tile(z_var, 2) / 2
        on_x = (r, 1 / x_precision, x, var, heard)
        r, x_var, mean, var, heard = (v.reshape(len(x), -1) for v in on_x)
        model = Sites(r, x_var, means, precisions, mean, var, heard, z_var)
        field, precision, p, z_var = self.solve(A, folded, model)
        if folded:
            (real, imag), z_var = np.split(p, 2, axis=1), sum(np.split(z_var, 2, axis=1))
            p = real + 1j * imag
        real_type = slack.dtype
        field, precision = (
            field.reshape(x.shape).astype(belief.x.dtype),
            precision.reshape(x.shape).astype(real_type),
        )
        p, z_var = (
            p.reshape(target.shape).astype(last.z_mean.dtype),
            z_var.reshape(target.shape).astype(real_type),
        )
        unit = ew.average(z_var) + slack + channel.var
        averages = output_step(p, channel, readings.arrays, z_var + slack, unit)[2:]
        return EpMessage(field, precision, p, z_var), (unit, *averages)

    def damp(self, new: Any, old: Any, damping: Operand | None) -> Any:
        return new if damping is None else self.mixed(new, old, damping, damping)

    def mixed(self, new: EpMessage, old: EpMessage, on_x: Operand, on_z: Operand) -> EpMessage:
        """Mix means and variances. Mixing precisions would let one overconfident step linger."""
        mean, var = (mix(a, b, on_x) for a, b in zip(moments(new), moments(old), strict=True))
        z_mean, z_var = mix(new.z_mean, old.z_mean, on_z), mix(new.z_var, old.z_var, on_z)
        return EpMessage(mean / var, 1 / var, z_mean, z_var)
