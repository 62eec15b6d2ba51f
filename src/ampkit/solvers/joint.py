"""Matrix-valued AMP: the q columns are a batch for the factors, and one problem for the loop."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from ampkit.compute.tree import map_leaves, static
from ampkit.compute.types import Array, Operand, Shape
from ampkit.solvers.interface import ENDINGS, Observer, Outcome, Start
from ampkit.solvers.policy import Policy
from ampkit.solvers.state import Estimate, Problem, State, by_column
from ampkit.solvers.status import Status
from ampkit.solvers.sweep import MessagePassing


@dataclass(frozen=True)
class _Joint(Estimate):
    columns: Estimate = static()


def _merged(values: Operand, shape: Shape) -> Array:
    if np.shape(values) != shape:
        values = np.full(shape, values)
    return cast(Array, values.reshape(1, -1, shape[2]))


class JointMessagePassing(MessagePassing):
    def estimate(self, state: State) -> Estimate:
        columns = super().estimate(state)
        beliefs = tuple(map_leaves(partial(_merged, shape=b.x.shape), b) for b in columns.beliefs)
        return _Joint(beliefs, columns.prior, map_leaves(np.mean, columns.channel), columns)

    def run(self, state: State, policy: Policy, observe: Observer | None) -> Outcome:
        q = len(state.denoised.outgoing.x)

        def watch(iteration: int, _: Array, joint: Any) -> None:
            if observe:
                observe(iteration, np.arange(q), joint.columns)

        outcome: Any = super().run(state, policy, watch)
        repeated: dict[str, Any] = {
            n: np.repeat(getattr(outcome, n), q, axis=-1) for n in (*ENDINGS, "history")
        }
        # The steps of the whole are shared out as the columns' own errors are.
        errors = by_column(outcome.estimate.columns.signal.var, q) + 1e-300
        repeated["remaining"] *= errors / errors.mean()
        return Outcome(outcome.estimate.columns, **repeated)

    def solve(
        self, problem: Problem, start: Start, policy: Policy, observe: Observer | None
    ) -> Outcome:
        outcome = super().solve(problem, start, policy, observe)
        outcome.status[:] = max(outcome.status, key=list(Status).index)  # all stand or fall
        return outcome
