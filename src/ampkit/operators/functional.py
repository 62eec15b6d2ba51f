"""Operators known only by their products."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute.linalg.matrix import by_parts
from ampkit.compute.process import memory
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.stored.storage import in_memory
from ampkit.compute.types import Array, Shape
from ampkit.layout import grid
from ampkit.operators import defects
from ampkit.operators.base import Operator
from ampkit.operators.properties import Norms
from ampkit.operators.real_linear import RealLinear


def require_vectors(shape: Shape, dtype: Any) -> None:
    """Room for a function's argument or result, and for our copy of it."""
    needed = 2 * math.prod(shape) * np.dtype(dtype).itemsize
    memory.require(needed, f"A product with {math.prod(shape)} entries", memory.LESS_AT_ONCE)


class FromFunctions(Operator):
    """A linear function and its conjugate transpose.

    The output shape, and whether the operator is complex, are found by one call. The pair is
    checked for being adjoint before it is used in a solver.

    The pair may be linear over the reals only. If `adjoint` returns real values, x is real. If
    not, the operator's input is the real and imaginary parts of x, along a new first axis.

    Parameters
    ----------
    forward
        The function x -> A x, of one array.
    adjoint
        The function z -> A^H z.
    input_shape
        The shape of x.
    dtype
        The type of x.

    Examples
    --------
    >>> import numpy as np
    >>> from ampkit import operators
    >>> A = operators.FromFunctions(np.cumsum, lambda z: np.cumsum(z[::-1])[::-1], 3)
    >>> A @ np.ones(3)
    array([1., 2., 3.])
    """

    # Not on every instance, whose attributes are part of a saved sweep's fingerprint.
    real_linear: RealLinear | None = None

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
        require_vectors(input_shape, dtype)
        trial = np.atleast_1d(checks.array("forward(x)", forward(np.ones(input_shape, dtype))))
        given = checks.floating_type(dtype)
        found = np.result_type(given, 1j if np.iscomplexobj(trial) else 1)
        pair = None
        if found.kind == "c":
            pair = RealLinear.detect(forward, adjoint, input_shape, given)
        if pair:
            self.real_linear = pair
            forward, adjoint, input_shape = pair.forward, pair.adjoint, pair.input_shape
            found = found if pair.has_complex_z else np.finfo(found).dtype
        super().__init__(trial.shape, input_shape, found)
        self._functions = {"forward": forward, "adjoint": adjoint}

    def of_real_signal(self) -> "FromFunctions":
        """Without the columns for the imaginary part of x, if there are any."""
        if not (self.real_linear and self.real_linear.has_complex_x):
            return self
        pair = replace(self.real_linear, has_complex_x=False)
        return FromFunctions(pair.of_real, pair.to_real, pair.shape, np.finfo(self.dtype).dtype)

    def _call(self, name: str, values: Array, given: Shape, made: Shape) -> Array:
        if values.dtype.kind == "c" and self.dtype.kind != "c":
            return by_parts(lambda part: self._call(name, part, given, made), values)
        dtype = np.promote_types(values.dtype, self.dtype)
        results = np.empty((len(values), *grid(made)), dtype)
        for result, one in zip(results, values, strict=True):
            image = self._functions[name](one.reshape(given).astype(dtype))  # on a copy
            image = in_memory(f"what {name} returns", image)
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

    @cached_property
    def _largest_cosine(self) -> float:
        return defects.probed_cosine(self)

    @cached_property
    def _terms(self) -> float:
        n = self.shape[0]
        rows = self.entries(slice(n // 6, n, 1 + n // 3), slice(None))
        return min(self.shape) / max(defects.kurtosis(rows, self._norms.columns), 1)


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
