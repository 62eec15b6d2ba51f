"""EP on a large matrix, whose cavities come from a band or from an active set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.types import Array, Operand
from ampkit.operators import Operator
from ampkit.solvers.measurement.cavities import Cavities, Sites
from ampkit.solvers.measurement.ep import Ep, EpMessage, moments

_SHRINK, _GROW = 0.5, 1.1  # an entry's step, after Riedmiller and Braun's Rprop


@dataclass(frozen=True)
class PacedMessage(EpMessage):
    move: Operand = 0.0  # of each entry's mean, as last proposed
    pace: Operand = 1.0  # the share of the common step that each entry takes

    signed: ClassVar[Any] = (*EpMessage.signed, "move")


@dataclass(frozen=True)
class StructuredEp(Ep):
    """Among many entries a few always swing between modes, so each has its own damping."""

    cavities: Callable[[Sites], Cavities]  # for one problem

    def solve(self, A: Operator, folded: bool, sites: Sites) -> tuple[Array, ...]:
        each = (self.cavities(Sites(*problem)) for problem in zip(*sites, strict=True))
        return tuple(map(np.array, zip(*each, strict=True)))

    def damp(self, new: Any, old: Any, damping: Operand | None) -> Any:
        if damping is None:
            return PacedMessage(**vars(new))
        move = moments(new)[0] - moments(old)[0]
        has_turned = ew.inner(move, old.move) < 0
        pace = np.where(has_turned, old.pace * _SHRINK, np.minimum(old.pace * _GROW, 1))
        pace = pace.astype(new.precision.dtype)
        mixed = self.mixed(new, old, 1 - (1 - damping) * pace, damping)
        return PacedMessage(**vars(mixed), move=move, pace=pace)
