"""The problems of a stack are a batch, though their axis comes first and not last."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute import device
from ampkit.compute.types import Array
from ampkit.operators import Stack
from ampkit.priors import Entrywise, Prior
from ampkit.results import History, Iterate, Result, SpectralResult, StackResult


class Stacking:
    """Carries arrays between the shape (k, size) or (k, size, uses) and the columns of a batch."""

    def __init__(self, A: Stack, y: Any, mask: Any, prior: Any = None) -> None:
        if isinstance(prior, Prior) and not isinstance(prior, Entrywise):
            raise ValueError(f"a Stack needs a prior on single entries, found {prior}")
        y, self.stack = checks.array("y", device.fetch(y)), A
        if y.shape[:2] != A.output_shape or y.ndim > 3:
            raise ValueError(
                f"y must have shape {A.output_shape}, or that plus a last axis for a batch, "
                f"found {y.shape}"
            )
        self.shape = (len(y), *y.shape[2:])  # of the problems
        if mask is not None:
            mask = self._filled("mask", checks.flags("mask", mask, "y was observed"), y.shape[1])
        checks.finite("y", y if mask is None else np.where(mask, y, 0))
        self.operator = A.members(*y.shape[2:])
        self.y, self.mask = _columns(y), None if mask is None else _columns(mask)

    def _filled(self, name: str, values: Array, size: int) -> Array:
        """`values` for every problem, if they are given for each or for each matrix."""
        shape = (self.shape[0], size, *self.shape[1:])
        if values.shape not in (shape, shape[:2]):
            raise ValueError(f"{name} must have shape {shape}, found {values.shape}")
        return values if values.shape == shape else np.broadcast_to(values[..., None], shape)

    def start(self, init: Any) -> Any:
        if isinstance(init, str):
            return init
        if isinstance(init, Result):
            x, errors = self.start(init.x), np.ravel(init.predicted_mse)
            errors = np.repeat(errors, x.shape[1] // len(errors))
            return replace(init, x=x, predicted_mse=errors)
        guess = checks.finite("init", checks.array("init", init))
        return _columns(self._filled("init", guess, self.stack.input_shape[1]))

    def _signal(self, columns: Array) -> Array:
        return np.moveaxis(columns.T.reshape(*self.shape, -1), -1, 1)

    def _each(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], *self.shape)

    def watched(self, callback: Callable[[Iterate], object]) -> Callable[[Iterate], object]:
        def watch(now: Iterate) -> object:
            x = self._signal(now.x)
            return callback(Iterate(now.iteration, x, self._each(now.predicted_mse), (x,)))

        return watch

    def result(self, fit: Result) -> Result:
        fields = vars(fit).copy()
        fields |= {n: self._signal(fields[n]) for n in ("x", "var", "debiased", "debiased_var")}
        fields |= {n: self._each(fields[n]) for n in ("predicted_mse", "status", "iterations")}
        fields["history"] = History(*map(self._each, vars(fit.history).values()))
        fields["layers"], fields["layer_var"] = (fields["x"],), (fields["var"],)
        return StackResult(**fields)

    def spectral_result(self, found: SpectralResult) -> SpectralResult:
        return SpectralResult(
            self._signal(found.x), self._each(found.overlap), self._each(found.eigenvalue)
        )


def _columns(values: Array) -> Array:
    return np.moveaxis(values, 1, -1).reshape(-1, values.shape[1]).T
