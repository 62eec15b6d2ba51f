"""What a solver is given, and what it carries from one iteration to the next.

Every array has shape (batch, rows, columns), or broadcasts against that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.jit.fusion import fuse
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators import Operator
from ampkit.priors import Prior
from ampkit.solvers.policy import Learned


@dataclass(frozen=True)
class Readings:
    """Measurements. `observed` is 1 or 0, and `weights` are positive. None stands for all 1."""

    y: Array
    observed: Array | None
    weights: Array | None = None

    @property
    def arrays(self) -> tuple[Array | None, ...]:
        """As a fused formula takes them."""
        return self.y, self.observed, self.weights

    def channel(self, shared: Channel) -> Channel:
        """With each reading's own noise."""
        return shared if self.weights is None else shared.weighted(self.weights)

    def seen(self, values: Operand) -> Operand:
        """0 where nothing was observed."""
        return values if self.observed is None else values * self.observed

    def split(self, blocks: tuple[Operator, ...]) -> tuple["Readings", ...]:
        def part(start: int, block: Operator, values: Array) -> Array:
            flat = values.reshape(len(values), -1)[:, start : start + block.shape[0]]
            return device.contiguous(flat).reshape(-1, *grid(block.output_shape))

        parts, start = [], 0
        for block in blocks:
            parts.append(map_leaves(partial(part, start, block), self))
            start += block.shape[0]
        return tuple(parts)


@dataclass(frozen=True)
class Problem:
    """Checked data and a model, in units where nothing overflows."""

    readings: Readings
    prior: Prior  # under a prior over rows or images, the entrywise one that a run starts from
    channel: Channel
    power: Operand  # of z
    count: Operand  # of observed measurements
    z_dtype: np.dtype[Any]
    unit: Array  # the user's x is unit times the solver's
    covariates: int = 0  # how many of the last entries of x have no prior

    @property
    def batch(self) -> int:
        return len(self.readings.y)


@dataclass(frozen=True)
class Message:
    """A Gaussian message, which stands for field/precision = x + N(0, 1/precision)."""

    field: Array
    precision: Operand

    signed: ClassVar[tuple[str, ...]] = ("field",)  # what changes sign with x

    def rotated(self, phase: Operand) -> Self:
        """The message on phase * x."""
        return evolve(self, **{name: getattr(self, name) * phase for name in self.signed})


@dataclass(frozen=True)
class Belief:
    """The posterior of one layer's values, and the message (field, precision) from y's side."""

    x: Array
    var: Operand
    field: Array
    precision: Operand

    def rotated(self, phase: Operand) -> Self:
        return evolve(self, x=self.x * phase, field=self.field * phase)


@dataclass(frozen=True)
class Estimate:
    """A belief for the latent and for each layer's output, and the fitted model behind them."""

    beliefs: tuple[Belief, ...]
    prior: Prior
    channel: Channel

    @property
    def signal(self) -> Belief:
        return self.beliefs[-1]

    def with_signal(self, signal: Belief) -> Self:
        return evolve(self, beliefs=(*self.beliefs[:-1], signal))

    def mse(self) -> Array:
        """For each problem."""
        return np.ravel(ew.average(self.signal.var))

    def phase(self) -> Operand:
        """The factor that settles a free global sign or phase."""
        return upright_phase(self.signal.x)

    def priors(self, given: Sequence[Prior], learned: Learned, factor: Array) -> tuple[Prior, ...]:
        """Each problem's given prior with what was learned, as that of factor * x."""
        fitted = self.prior.parts[0].scaled(factor)
        latents = learned.per_problem("prior", [each.parts[0] for each in given], fitted)
        return tuple(each.with_latent(latent) for each, latent in zip(given, latents, strict=True))


@dataclass(frozen=True)
class PriorState:
    """What every prior factor holds. Each adds what it needs."""

    prior: Prior
    beliefs: tuple[Belief, ...]

    @property
    def outgoing(self) -> Belief:
        """What the measurement factor is told of x."""
        return self.beliefs[-1]


@dataclass(frozen=True)
class Pace:
    """How the learned noise last moved."""

    speed: Operand  # with the step's sign
    assumed: Operand  # the variance of the readings about their prediction


@dataclass(frozen=True)
class Measured:
    """What every measurement factor holds."""

    messages: tuple[Any, ...]  # the last from each block of rows to x, of the method's own type
    readings: tuple[Readings, ...]
    channel: Channel
    floor: Operand  # the least variance that is granted to z
    excess: Operand  # variance of z beyond what the model accounts for, as measured
    power: Operand  # of z, as y suggests it
    observed: Operand  # the share of the rows
    z_dtype: np.dtype[Any]
    pace: Pace

    def with_message(self, block: int, message: Any) -> Self:
        return evolve(self, messages=(*self.messages[:block], message, *self.messages[block + 1 :]))


@dataclass(frozen=True)
class State:
    denoised: Any  # the prior factor's `PriorState`
    measured: Any  # the measurement factor's `Measured`

    @property
    def floor(self) -> Operand:
        return self.measured.floor


def total_field(first: Operand, rest: tuple[Operand, ...], is_complex: bool) -> tuple[Operand]:
    field = sum(rest, first)
    return (2 * field.real if ew.is_complex(field) and not is_complex else field,)


def total_precision(messages: Sequence[Message], is_complex: bool) -> Operand:
    precision = sum((each.precision for each in messages[1:]), messages[0].precision)
    if ew.is_complex(messages[0].field) and not is_complex:
        precision = 2 * precision  # all of a complex message bears on the one real part
    # At finite size the channel's curvature can average to less than zero.
    return ew.maximum(precision, 0.0)


def total_message(messages: Sequence[Message], is_complex: bool) -> tuple[Array, Operand]:
    """The (field, precision) that these messages send to a real or complex x together."""
    rest = tuple(each.field for each in messages[1:])
    (field,) = fuse(total_field, messages[0].field, rest, is_complex)
    return field, total_precision(messages, is_complex)


def is_folded(A: Operator, x: Array) -> bool:
    """A real x under a complex A has twice the equations, each with half the variance."""
    return A.dtype.kind == "c" and not ew.is_complex(x)


def mean_power(prior: Prior) -> Operand:
    """E|x|^2 for each problem, though the prior may differ from entry to entry."""
    return ew.average(prior.power)


def upright_phase(x: Array) -> Operand:
    """For each problem, the global sign or phase that makes the sum of x real and non-negative."""
    total = ew.average(x)
    return np.where(total == 0, 1, np.sign(total).conjugate())


def rounding_error(like: Operand) -> float:
    """The relative variance that rounding leaves in a product, in this precision."""
    return (32 * ew.epsilon(like)) ** 2


def by_column(values: Operand, columns: int) -> Array:
    """The mean over each column, as a vector in double precision."""
    if np.ndim(values):
        values = values.sum(axis=(1, 2), dtype=float) / values[0].size
    return np.full(columns, values, float)
