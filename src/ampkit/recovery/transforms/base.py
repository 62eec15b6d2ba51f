"""The interface of a transform."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

from ampkit import checks
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Operand
from ampkit.recovery.call import Call, map_arrays
from ampkit.recovery.problem import Prepared
from ampkit.results import History, Iterate, Result, SpectralResult, map_signals
from ampkit.solvers.interface import Outcome

_PER_PROBLEM = ("predicted_mse", "status", "iterations", "overlap", "eigenvalue")


class Transform(ABC):
    call: Call  # as restated
    mse_factor = 1.0  # the user's mean squared error, over that of the restated x

    @abstractmethod
    def inward(self, name: str, values: Array) -> Array:
        """An array shaped like the user's x, as one shaped like the restated x."""

    @abstractmethod
    def outward(self, values: Array, degree: int) -> Array:
        """The reverse, for a signal or, with degree 2, a variance."""

    def each(self, values: Operand) -> Operand:
        """Values per problem, along the last axis, as the user expects them."""
        return values

    def restated(self, call: Call, **changes: Any) -> Call:
        """With these changes, and otherwise with the start and the prior's arrays taken inward."""
        init = call.init
        if isinstance(init, Result):
            init = evolve(
                init, x=self._guess(init.x), predicted_mse=init.predicted_mse / self.mse_factor
            )
        elif not isinstance(init, str):
            init = self._guess(init)
        if "prior" not in changes:
            changes["prior"] = map_arrays(partial(self.inward, "prior"), call.prior)
        return replace(call, init=init, **changes)

    def _guess(self, values: Any) -> Array:
        return self.inward("init", checks.finite("init", checks.array("init", values)))

    def restored[R: (Result, Iterate, SpectralResult)](self, record: R) -> R:
        """A result or an iterate of the restated call, as one of the user's."""
        record = map_signals(record, self.outward)
        fields = {name: self.each(v) for name, v in vars(record).items() if name in _PER_PROBLEM}
        if "predicted_mse" in fields:
            fields["predicted_mse"] = fields["predicted_mse"] * self.mse_factor
        if isinstance(record, Result):
            mse, step, *rest = map(self.each, vars(record.history).values())
            fields["history"] = History(mse * self.mse_factor, step * self.mse_factor, *rest)
        return evolve(record, **fields)

    def result(self, fit: Result, prepared: Prepared, outcome: Outcome) -> Result:
        """As `restored`, for a transform that adds to a result."""
        return self.restored(fit)
