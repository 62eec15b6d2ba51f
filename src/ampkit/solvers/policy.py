"""What the user asked of a run: when it stops, how it is damped, and what it learns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ampkit.channels import Channel
from ampkit.compute.tree import evolve
from ampkit.priors import Prior

MAX_ITER = 500  # for each solver, unless the user sets a budget
_LEAST_TO_RETRY = 100  # iterations: fewer are a wish for a quick look


@dataclass(frozen=True)
class Policy:
    max_iter: int  # of one run
    tol: float
    damping: float | None  # None raises it when the iterates ask
    # Finished problems idle in the state until they are this share of it. With 1, shapes are fixed.
    drop_share: float = 0.0
    budget: float = math.inf  # iterations for all the runs on a problem together
    is_thorough: bool = False  # whether a sampler or another model may follow message passing

    def within(self, budget: float) -> "Policy":
        return replace(self, max_iter=int(min(self.max_iter, budget)), budget=budget)

    @property
    def is_adaptive(self) -> bool:
        """Whether the run may depart from the textbook iteration."""
        return self.damping is None

    @property
    def retries(self) -> bool:
        """A user who sets the damping or a small budget wants that run, not another."""
        return self.is_adaptive and self.tol > 0 and self.max_iter >= _LEAST_TO_RETRY


@dataclass(frozen=True)
class Learned:
    """The parameters that are fitted, by names such as "prior.rho"."""

    names: frozenset[str]

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    def noise(self) -> bool:
        return "channel.var" in self.names

    def any_of(self, prior: Prior) -> bool:
        return any(f"prior.{name}" in self.names for name in prior.learnable)

    def scale_of(self, prior: Prior) -> bool:
        return any(f"prior.{name}" in self.names for name in prior.scale_parameters)

    def only(self, owner: str, values: dict[str, Any]) -> dict[str, Any]:
        """Those of a model's new parameter values that are not held."""
        return {name: value for name, value in values.items() if f"{owner}.{name}" in self.names}

    def values(self, owner: str, model: Prior | Channel) -> dict[str, Any]:
        return self.only(owner, {name: getattr(model, name) for name in model.learnable})

    def per_problem(self, owner: str, given: Sequence[Any], model: Any) -> tuple[Any, ...]:
        """Each problem's given model, with the learned values in `model`. Held ones stay exact."""
        if not (learned := self.values(owner, model)):
            return tuple(given)

        def each(value: Any) -> Any:
            if isinstance(value, tuple):
                return zip(*map(each, value), strict=True)
            return np.ravel(value).tolist() * (len(given) // np.size(value))

        columns = zip(given, *map(each, learned.values()), strict=True)
        return tuple(evolve(one, **dict(zip(learned, own, strict=True))) for one, *own in columns)
