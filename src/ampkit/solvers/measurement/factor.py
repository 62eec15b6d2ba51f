"""The measurements' side of the sweep."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators import Operator
from ampkit.solvers.damping import damp
from ampkit.solvers.learning.noise import Reach, learn_channel, quickened
from ampkit.solvers.policy import Learned
from ampkit.solvers.residuals import Averages, Residuals, measure
from ampkit.solvers.state import Belief, Measured, Pace, Problem, Readings, State, rounding_error


class Method(ABC):
    """An approximation by which messages cross a block of A, to the channel and back.

    Its message to x also holds what it was made from, on the side of z. The next crossing takes
    that back out of A x, so that a reading is not counted twice: this is the Onsager correction.
    """

    assumes_independent_entries: ClassVar[bool] = False
    assumes_orthogonal_columns: ClassVar[bool] = False
    # Whether it solves for x and z jointly, and so allows for correlated columns.
    solves_least_squares: ClassVar[bool] = False
    # Whether one variance stands for many entries, which is blind to local defects of A.
    pools_variances: ClassVar[bool] = False
    first_damping: ClassVar[float] = 0.0
    price_per_entry: ClassVar[float] = 0.0  # see `Fitting`

    @abstractmethod
    def first(self, field: Array, precision: Operand, z_field: Array, z_precision: Operand) -> Any:
        """Its own kind of message, from a start that has these messages on x and on z."""

    @abstractmethod
    def cross(
        self,
        A: Operator,
        belief: Belief,
        last: Any,
        channel: Channel,
        readings: Readings,
        slack: Operand,
    ) -> tuple[Any, Averages]:
        """The new message to x. `slack` is variance of z that the belief does not account for."""

    def damp(self, new: Any, old: Any, damping: Operand | None) -> Any:
        return damp(new, old, damping)

    def can_absorb_noise(self, channel: Channel) -> bool:
        """Whether x could explain y with no noise at all, which is then learned from above."""
        return self.solves_least_squares or (self.assumes_orthogonal_columns and channel.is_linear)

    def noise_reach(self, channel: Channel, noise: Operand, residuals: Residuals) -> Reach:
        if not self.can_absorb_noise(channel):  # Fisher scoring
            return Reach(residuals.assumed, residuals.assumed, (-math.inf, math.inf))
        # Too little noise is taken for signal, so it comes down only in proportion. And the
        # variance of z grows with it, so a full step up would cycle.
        return Reach(noise, 0.5 * residuals.assumed, (-0.7, math.inf))

    def after_gamp(self, A: Operator, message: Any, belief: Belief) -> Any:
        """The message, if the start gave GAMP's residual in place of a message on z."""
        return message

    def resumed(self, message: Any) -> Any:
        """Its own kind of message, from that with which a first stage of VAMP ended."""
        return message

    def silent(self, A: Operator, like: Array, dtype: Any) -> Any:
        """The message that says nothing."""
        shapes = ((len(like), *grid(shape)) for shape in (A.input_shape, A.output_shape))
        field, z_field = (np.zeros(shape, dtype, like=like) for shape in shapes)
        nothing = ew.average(np.zeros((len(like), 1, 1), field.real.dtype))
        return self.first(field, nothing, z_field, nothing)


@dataclass(frozen=True)
class MeasurementFactor:
    """A, split into blocks of rows that share a channel, and the method that crosses each."""

    operator: Operator
    blocks: tuple[Operator, ...]
    method: Method
    learned: Learned
    is_adaptive: bool  # whether the variance of z follows the residuals when the noise is held

    @property
    def first_damping(self) -> float:
        return self.method.first_damping

    @property
    def is_unsuitable(self) -> bool:
        """Whether A is known beforehand to break the factor's assumptions."""
        return False

    def select(self, problems: Array) -> Self:
        if self.operator.is_shared:
            return self
        operator = self.operator.select(problems)
        return evolve(self, operator=operator, blocks=(operator,))

    def init(self, problem: Problem, messages: tuple[Any, ...] = ()) -> Measured:
        (n, d), channel, y = self.operator.shape, problem.channel, problem.readings.y
        floor = rounding_error(problem.power) + channel.resolution(problem.count, d)
        floor = problem.power * floor
        if (
            self.method.can_absorb_noise(channel)
            and self.learned.noise
            and not channel.is_symmetric
        ):
            channel = evolve(channel, var=ew.maximum(channel.var, 0.1 * problem.power))
        messages = messages or tuple(self.method.silent(A, y, problem.z_dtype) for A in self.blocks)
        readings, observed = problem.readings.split(self.blocks), problem.count / n
        variances = (floor, 0 * floor, problem.power)
        return Measured(
            messages,
            readings,
            channel,
            *variances,
            observed,
            problem.z_dtype,
            Pace(0 * floor, 0 * floor),
        )

    def begin(self, state: State, problem: Problem) -> State:
        """The factor's own first state, from that of the plain start."""
        return state

    def update(
        self, measured: Any, block: int, denoised: Any, damping: Operand | None
    ) -> tuple[Measured, Averages]:
        """Renew one block's message."""
        return self.crossed(measured, block, self.blocks[block], denoised.outgoing, damping)

    def crossed(
        self, measured: Measured, block: int, A: Operator, belief: Belief, damping: Operand | None
    ) -> tuple[Measured, Averages]:
        last, slack = measured.messages[block], measured.floor + measured.excess
        readings = measured.readings[block]
        new, averages = self.method.cross(A, belief, last, measured.channel, readings, slack)
        if damping is not None and self.method.can_absorb_noise(
            measured.channel
        ):  # the messages lag behind
            measured = evolve(
                measured, pace=evolve(measured.pace, speed=measured.pace.speed * (1 - damping))
            )
        return measured.with_message(block, self.method.damp(new, last, damping)), averages

    def learn(self, state: State, averages: Sequence[Averages]) -> tuple[Measured, Residuals]:
        """After a pass: fit the channel, and say how well y was explained."""
        residuals = self.residuals(state.measured, averages)
        return self.refitted(state.measured, residuals), residuals

    def residuals(self, measured: Measured, averages: Sequence[Averages]) -> Residuals:
        sizes, half = (
            [A.shape[0] for A in self.blocks],
            1.0 if measured.z_dtype.kind == "c" else 0.5,
        )
        return measure(averages, sizes, half, measured.excess)

    def refitted(
        self, measured: Measured, residuals: Residuals, reach: Reach | None = None
    ) -> Measured:
        noise, pace = measured.channel.var + measured.excess, measured.pace
        if reach is None:
            reach = self.method.noise_reach(measured.channel, noise, residuals)
            if self.learned.noise and self.method.can_absorb_noise(measured.channel):
                reach, residuals, pace = quickened(reach, residuals, noise, pace)
        given = (measured.channel, measured.excess, residuals, reach, measured.observed)
        channel, excess = learn_channel(*given, self.learned, self.is_adaptive)
        return evolve(measured, channel=channel, excess=excess, pace=pace)
