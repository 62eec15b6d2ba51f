"""Operators known only by their products."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute.matrix import by_parts
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.types import Array, Shape
from ampkit.layout import grid
from ampkit.operators.base import Operator
from ampkit.operators.norms import Norms


class FromFunctions(Operator):
    """A linear function `forward` on arrays of `input_shape`, and its conjugate transpose.

    The output shape, and whether the operator is complex, are found by one call. `dtype` is that
    of the arrays that `forward` is given. The pair is checked for being adjoint before it is used
    in a solver.
    """

    def __init__(
        self,
        forward: Callable[[Array], Array],
        adjoint: Callable[[Array], Array],
        input_shape: int | Shape,
        dtype: Any = float,
    ) -> None:
        if not (callable(forward) and callable(adjoint)):
            raise TypeError(
                f"forward and adjoint must be functions, found {forward!r} and {adjoint!r}"
            )
        input_shape = checks.shape("input_shape", input_shape)
        trial = np.atleast_1d(checks.array("forward(x)", forward(np.ones(input_shape, dtype))))
        found = checks.floating(
            np.empty(0, np.result_type(dtype, 1j if np.iscomplexobj(trial) else 1))
        )
        super().__init__(trial.shape, input_shape, found.dtype)
        self._functions = {"forward": forward, "adjoint": adjoint}

    def _call(self, name: str, values: Array, given: Shape, made: Shape) -> Array:
        if values.dtype.kind == "c" and self.dtype.kind != "c":
            return by_parts(lambda part: self._call(name, part, given, made), values)
        dtype = np.promote_types(values.dtype, self.dtype)
        results = np.empty((len(values), *grid(made)), dtype)
        for result, one in zip(results, values, strict=True):
            image = np.asarray(self._functions[name](one.reshape(given).astype(dtype)))  # on a copy
            if image.size != math.prod(made) or (np.iscomplexobj(image) and dtype.kind != "c"):
                raise ValueError(
                    f"{name} must return {dtype} {made}, found {image.dtype} {image.shape}"
                )
            result[:] = image.reshape(result.shape)
        return results

    def forward(self, x: Array) -> Array:
        return self._call("forward", x, self.input_shape, self.output_shape)

    def adjoint(self, z: Array) -> Array:
        return self._call("adjoint", z, self.output_shape, self.input_shape)

    @cached_property
    def _norms(self) -> Norms:
        check_adjoint(self)
        return super()._norms


def check_adjoint(A: Operator) -> None:
    """Raise ValueError unless <A x, z> = <x, A^H z> for random x and z."""
    rng = probe_generator()
    x = normal(rng, (1, *grid(A.input_shape)), A.dtype)
    image = checks.finite("A @ x", A.forward(x))
    size = math.sqrt(np.mean(np.abs(image, dtype=float) ** 2))
    # With z near A x a wrong scale stands out, and the random part shows any other fault.
    for z in (image / (size or 1), normal(rng, image.shape, A.dtype)):
        one, other = (
            np.sum(a * b.conj(), dtype=complex) for a, b in [(image, z), (x, A.adjoint(z))]
        )
        if not abs(one - other) <= 1e-3 * max(abs(one), size * image.size**0.5):
            raise ValueError(
                "A's adjoint must be the conjugate transpose of its forward map, but <A x, z> = "
                f"{one:.6g} and <x, A^H z> = {other:.6g}. An inverse transform is the adjoint only "
                "with norm='ortho'"
            )
