"""The interface of a linear operator."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute import elementwise as ew
from ampkit.compute import memory
from ampkit.compute.fusion import Formula, fuse
from ampkit.compute.types import Array, Shape
from ampkit.operators.factorisation import Eigenbasis


def grid(shape: Shape) -> tuple[int, int]:
    """The (rows, columns) in which solvers hold an array of this shape."""
    return (1, shape[0]) if len(shape) == 1 else (shape[0], math.prod(shape[1:]))


def to_grid(name: str, values: Array, shape: Shape) -> tuple[Array, bool]:
    """A user's array as (batch, rows, columns), and whether it had a trailing batch axis."""
    batched = values.shape != shape
    if batched and values.shape[:-1] != shape:
        raise ValueError(
            f"{name} must have shape {shape}, or that plus a last axis for a batch, "
            f"found {values.shape}"
        )
    stacked = np.moveaxis(values, -1, 0) if batched else values
    return np.ascontiguousarray(stacked).reshape(-1, *grid(shape)), batched


def from_grid(values: Array, shape: Shape, batched: bool) -> Array:
    """The inverse of `to_grid`."""
    return np.moveaxis(values.reshape(-1, *shape), 0, -1) if batched else values.reshape(shape)


def regrid(values: Array, source: Shape, target: Shape) -> Array:
    """Values that broadcast over shape `source`, as they are once that is reshaped to `target`."""
    if source == target or np.shape(values)[1:] in ((), (1, 1)):
        return values
    return np.broadcast_to(values, (len(values), *grid(source))).reshape(-1, *grid(target))


def uneven(norms: Array, terms: float) -> Array | None:
    """Squared norms over their mean, if they vary more than sums of `terms` iid squares do."""
    deviation = norms / norms.mean() - 1
    even = (
        abs(deviation).max() < min(8 / terms**0.5, 0.7) and np.square(deviation).mean() < 4 / terms
    )
    return None if even else 1 + deviation


def excess_correlation(fourth: float, rows: Array, columns: Array) -> float:
    """A probe of sum(sigma^4)/sum(sigma^2)^2, over its value for independent entries.

    `rows` and `columns` are squared norms. One probe's sampling error is discounted.
    """
    # Not dot products: BLAS threads would spin on for 0.1 s, and starve the kernels.
    independent = sum(np.square(norms / norms.sum()).sum() for norms in (rows, columns))
    return float(fourth / independent / (1 + 5 / min(rows.size, columns.size) ** 0.5))


class Operator(ABC):
    """A linear map between arrays of shape `input_shape` and `output_shape`.

    Users write `A @ x` and `A.H @ y`. The other methods are for solvers: they take and return
    arrays of shape (batch, rows, columns), and variances that broadcast against those.
    """

    __array_ufunc__ = None
    # Whether A^H A is diagonal, which makes GVAMP as cheap as GAMP.
    has_orthogonal_columns = False

    def __init__(self, output_shape: Shape, input_shape: Shape, dtype: Any) -> None:
        self.output_shape = output_shape
        self.input_shape = input_shape
        self.shape = (math.prod(output_shape), math.prod(input_shape))
        self.dtype = np.dtype(dtype)

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """A x, as a new array."""

    @abstractmethod
    def adjoint(self, z: Array) -> Array:
        """A^H z, as a new array."""

    @property
    @abstractmethod
    def gain(self) -> float:
        """The mean squared norm of a row."""

    @cached_property
    def correlation(self) -> float:
        """How much wider the spectrum is than with independent entries, which give at most 1."""
        return self._probe_correlation()

    def _probe_correlation(self) -> float:
        real, (inputs, outputs) = (
            np.finfo(self.dtype).dtype,
            map(grid, (self.input_shape, self.output_shape)),
        )
        signs = np.random.default_rng(0).integers(2, size=(1, *inputs), dtype=np.int8) * 2 - 1
        echo = self.adjoint(
            self.forward(signs * real.type(1 / self.gain)).astype(self.dtype, copy=False)
        )
        one = np.ones((1, 1, 1), real)
        rows = np.broadcast_to(self.spread(one), (1, *outputs))
        columns = np.broadcast_to(self.gather(one), (1, *inputs))
        return excess_correlation(float(ew.abs2(echo).sum()) / self.shape[0] ** 2, rows, columns)

    def distinct_magnitudes(self, complex_signal: bool) -> int:
        """How many entries of |A x| copy no other; 0 if they hide more than the global phase."""
        return 0 if complex_signal and self.dtype.kind != "c" else self.shape[0]

    def real_form(self) -> "Operator":
        """The operator from a real x to the real parts of A x, followed by the imaginary parts."""
        raise TypeError(f"solver='vamp' cannot take a real prior with this {type(self).__name__}")

    def factorise(self) -> Eigenbasis:
        """What VAMP needs to solve regularised least squares."""
        raise TypeError(f"solver='vamp' cannot factorise this {type(self).__name__}: use 'gamp'")

    @cached_property
    def _factorisations(self) -> dict[bool, Eigenbasis]:
        return {}

    def factorisation(self, real_form: bool) -> Eigenbasis:
        """That of this operator or of its real form, computed once."""
        if real_form not in self._factorisations:
            self._factorisations[real_form] = (self.real_form() if real_form else self).factorise()
        return self._factorisations[real_form]

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_factorisations"}

    def sweep(self, x: Array, formula: Formula, *args: Any) -> tuple[Array, ...]:
        """(A^H s, s, *rest), where (s, *rest) = formula(A x, *args): a solver's one pass."""
        results = fuse(formula, self.forward(x), *args)
        return self.adjoint(results[0]), *results

    def pool(self, var: Array) -> Array:
        """As much of the variances of x as `spread` needs. This may end a fused formula."""
        return var

    def spread(self, var: Array) -> Array:
        """|A|^2 var: the variance of A x if the entries of x are independent."""
        return self.gain * ew.average(var)

    def gather(self, precision: Array) -> Array:
        """(|A|^2)^T precision."""
        return self.gain * self.shape[0] / self.shape[1] * ew.average(precision)

    def blocks(self, at_least: int) -> list["Operator"]:
        """Operators that give consecutive parts of the flattened output, to be visited in turn.

        There are as many as pay for their overhead, and `at_least` so many where that is possible.
        """
        return [self]

    @cached_property
    def H(self) -> "Operator":
        """The conjugate transpose."""
        return _Adjoint(self)

    def __matmul__(self, x: Any) -> Array:
        values = checks.array("x", x)
        values = values.astype(np.result_type(values, np.finfo(self.dtype).dtype), copy=False)
        values, batched = to_grid("x", checks.floating(values), self.input_shape)
        return from_grid(self.forward(values), self.output_shape, batched)

    def to_dense(self) -> Array:
        """A new matrix that maps the flattened input to the flattened output."""
        needed = self.shape[1] * (self.shape[1] + 2 * self.shape[0]) * self.dtype.itemsize
        memory.require(needed, f"The dense form of {self}", "use A @ x and A.H @ y instead")
        identity = np.eye(self.shape[1], dtype=self.dtype).reshape(-1, *grid(self.input_shape))
        return self.forward(identity).reshape(self.shape[::-1]).T

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.input_shape} -> {self.output_shape}, {self.dtype}>"


class _Adjoint(Operator):
    def __init__(self, original: Operator) -> None:
        super().__init__(original.input_shape, original.output_shape, original.dtype)
        self.H = original

    def forward(self, x: Array) -> Array:
        return self.H.adjoint(x)

    def adjoint(self, z: Array) -> Array:
        return self.H.forward(z)

    @property
    def gain(self) -> float:
        return self.H.gain * self.shape[1] / self.shape[0]

    def spread(self, var: Array) -> Array:
        return self.H.gather(var)

    def gather(self, precision: Array) -> Array:
        return self.H.spread(precision)
