"""What a solver is given, and what it carries from one iteration to the next.

Every array has shape (batch, rows, columns), or broadcasts against that.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.priors import Prior


@dataclass(frozen=True)
class Readings:
    """The measurements from one block of rows. `observed` is 1 or 0, or None if all are 1."""

    y: Array
    observed: Array | None


@dataclass(frozen=True)
class Link:
    """The last message (field, precision) that a block of rows sent to x.

    `memory` is what that message was made from, on the side of z. The block takes it back out of
    A x, so as not to hear its own echo: this is the Onsager correction. In GVAMP the memory is
    itself a message, of precision `memory_precision`.
    """

    field: Array
    precision: Array
    memory: Array
    memory_precision: Array = 0.0
    hint: Array = 0.0  # where an iterative linear solver ended


@dataclass(frozen=True)
class Belief:
    """The posterior of one layer's values, and the message (field, precision) from y's side."""

    x: Array
    var: Array
    field: Array
    precision: Array

    def sample(self, most: int) -> tuple[Array, Array]:
        """(field, positive precision) for at most this many entries of each problem."""
        size = self.field[0].size
        # Steps of the golden ratio cover any layout evenly.
        picks = (
            (np.arange(most) * 0.6180339887498949 % 1 * size).astype(int)
            if size > most
            else np.arange(size)
        )
        field = self.field.reshape(-1, 1, size)[..., picks]
        precision = self.precision
        if np.shape(precision)[1:] not in ((), (1, 1)):
            precision = np.broadcast_to(precision, self.field.shape)
            precision = precision.reshape(-1, 1, size)[..., picks]
            precision = np.maximum(precision, 1e-10 * ew.average(precision))
        return field, precision


@dataclass(frozen=True)
class Estimate:
    """A belief for the latent and for each layer's output, and the fitted model behind them."""

    beliefs: tuple[Belief, ...]
    prior: Prior
    channel: Channel

    @property
    def signal(self) -> Belief:
        return self.beliefs[-1]


@dataclass(frozen=True)
class State:
    estimate: Estimate
    links: tuple[Link, ...]  # from each block of A
    layer_links: tuple[Link, ...]  # from each layer to its input
    layer_floors: tuple[Array, ...]  # as `floor`, for each layer
    readings: tuple[Readings, ...]
    floor: Array  # the least variance that is granted to z
    power: Array  # of z, as y suggests it
    observed: Array  # the share of the rows
    contested: tuple[Array, Array]  # the precision when the prior last had rivals, and last step
    excess: Array  # variance of z beyond what the model accounts for, as measured


# (block, belief, link, channel, readings, slack) -> (new link, residual averages)
Exchange = Callable[..., tuple[Link, tuple[Array, ...]]]


@dataclass(frozen=True)
class Solver:
    name: str
    operator: Operator
    blocks: tuple[Operator, ...]
    exchange: Exchange
    learn: frozenset[str]
    reestimates: bool  # whether the variance of z follows the residuals when the noise is held
    solves_least_squares: bool
    damp: Callable[[Link, Link, Array], Link]  # (new, old, weight on the old)
    first_damping: float = 0.0  # unless the user sets it

    def select(self, problems: Array) -> "Solver":
        """The solver for these problems of its batch."""
        if self.operator.is_shared:
            return self
        operator = self.operator.select(problems)
        return replace(self, operator=operator, blocks=(operator,))

    def learns_scale(self, prior: Prior) -> bool:
        return any(f"prior.{name}" in self.learn for name in prior.scale_parameters)

    def learns(self, owner: str, values: dict[str, Any]) -> dict[str, Any]:
        """Those of a model's new parameter values that are not held."""
        return {name: value for name, value in values.items() if f"{owner}.{name}" in self.learn}
