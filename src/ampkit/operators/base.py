"""The interface of a linear operator, and the operators that its own methods make."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast, overload

import numpy as np

from ampkit import checks
from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.jit.fusion import Formula, fuse
from ampkit.compute.linalg.matrix import by_parts
from ampkit.compute.process import memory
from ampkit.compute.types import Array, Operand
from ampkit.layout import check_chain, from_grid, grid, to_grid
from ampkit.operators.factorisation import (
    ConjugateGradients,
    Eigenbasis,
    Factorisation,
    from_matrix,
)
from ampkit.operators.properties import Norms, OperatorProperties, suit_one_variance

_MOST_ENTRIES_TO_FORM = 2**22


class Operator(OperatorProperties):
    """A linear map between arrays of shape `input_shape` and `output_shape`.

    Users write `A @ x` and `A.H @ y`. A subclass gives `forward` and `adjoint`. Those and the other
    methods are for solvers: they take and return arrays of shape (batch, rows, columns), and
    variances that broadcast against those.

    Parameters
    ----------
    output_shape, input_shape
        The shapes of A x and of x.
    dtype
        The type of the matrix's entries.

    Examples
    --------
    >>> import numpy as np
    >>> from ampkit import operators
    >>> class Reverse(operators.Operator):
    ...     def forward(self, x):
    ...         return x[..., ::-1].copy()
    ...
    ...     adjoint = forward
    >>> Reverse((3,), (3,), float) @ np.array([1.0, 2.0, 3.0])
    array([3., 2., 1.])
    """

    __array_ufunc__ = None
    # Whether `sweep_columns` takes one pass and `sweep` two.
    by_columns = False
    # The device that holds it, or None for the host.
    place: device.Place | None = None

    def select(self, problems: Any) -> "Operator":
        """The operator for these problems of a batch."""
        return self

    def distinct_magnitudes(self, complex_signal: bool) -> int:
        """How many entries of |A x| copy no other; 0 if they hide more than the global phase."""
        return 0 if complex_signal and self.dtype.kind != "c" else self.shape[0]

    def real_form(self) -> "Operator":
        """The operator from a real x to the real parts of A x, followed by the imaginary parts."""
        return RealForm(self)

    def evened(self) -> tuple["Operator", Operand]:
        """(B, w) such that A = B diag(sqrt(w)), and B's columns are of much the same norm."""
        norms = self.gather(1.0)
        if np.size(norms) < self.shape[1] or suit_one_variance(norms):
            return self, 1.0
        shares = np.maximum(norms / norms.mean(), 1e-12)
        return self._times_diagonal(shares**-0.5), shares

    def _times_diagonal(self, factors: Array) -> "Operator":
        return self @ Diagonal(factors.reshape(self.input_shape))

    def factorise(self) -> Factorisation:
        """What VAMP needs to solve regularised least squares."""
        if self.has_orthogonal_rows:
            return Eigenbasis(self, np.array([self.gain]), np.array(self.shape[:1]), np.multiply)
        if self.shape[0] * self.shape[1] <= _MOST_ENTRIES_TO_FORM:
            return from_matrix(self, self.to_dense())
        return ConjugateGradients(self)

    def _factorise(self, even: "Operator") -> Factorisation:
        """That of an operator which was made from this one."""
        return even.factorise()

    @cached_property
    def _cache(self) -> dict[tuple[str, bool], Any]:
        return {}

    def factorisation(self, real_form: bool) -> tuple[Factorisation, Operand]:
        """That of this operator or its real form, once `evened`, and its w. It is cached."""
        if (key := ("factorisation", real_form)) not in self._cache:
            even, shares = (self.real_form() if real_form else self).evened()
            self._cache[key] = self._factorise(even), shares
        return self._cache[key]  # type: ignore[no-any-return]

    def dense_form(self, real_form: bool, problems: Any = ...) -> Array:
        """The matrix of these problems or its real form, in double precision. It is cached."""
        if (key := ("matrix", real_form)) not in self._cache:
            matrix = (self.real_form() if real_form else self).to_dense()
            self._cache[key] = matrix.astype(np.result_type(matrix, float), copy=False)
        return cast(Array, self._cache[key])

    def entries(self, rows: Any, columns: Any) -> Array:
        """The entries at two slices, or at a slice and increasing indices."""
        wanted = np.arange(self.shape[1])[columns]
        if len(np.arange(self.shape[0])[rows]) < len(wanted):
            return Operator.entries(self.H, columns, rows).conj().T
        units = np.zeros((len(wanted), self.shape[1]), self.dtype)
        units[np.arange(len(wanted)), wanted] = 1
        images = self.forward(units.reshape(-1, *grid(self.input_shape)))
        return cast(Array, device.fetch(images).reshape(len(wanted), -1).T[rows])

    def moved(self, place: device.Place | None) -> "Operator":
        """The same map on a device, or on the host for None."""
        return self if place == self.place else self._moved(place)

    def _moved(self, place: device.Place | None) -> "Operator":
        raise device.NeedsHost(f"has a {type(self).__name__}")

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_cache"}

    def sweep(self, x: Array, formula: Formula, *args: Any) -> tuple[Operand, ...]:
        """(A^H s, s, *rest), where (s, *rest) = formula(A x, *args): a solver's one pass."""
        results = fuse(formula, self.forward(x), *args)
        return self.adjoint(results[0]), *results

    def sweep_columns(self, z: Array, formula: Formula, *args: Any) -> tuple[Operand, ...]:
        """(A x, x, *rest), where (x, *rest) = formula(A^H z, *args)."""
        return self.H.sweep(z, formula, *args)

    def pool(self, var: Operand) -> Operand:
        """As much of the variances of x as `spread` needs. This may end a fused formula."""
        return var

    def blocks(self, at_least: int) -> list["Operator"]:
        """Operators that give consecutive parts of the flattened output, to be visited in turn.

        There are as many as pay for their overhead, and `at_least` so many where that is possible.
        """
        return [self]

    @cached_property
    def H(self) -> "Operator":
        """The conjugate transpose.

        Returns
        -------
        Operator
            The map from `output_shape` to `input_shape`. No entries are copied.
        """
        return Adjoint(self)

    @overload
    def __matmul__(self, x: "Operator") -> "Operator": ...
    @overload
    def __matmul__(self, x: Any) -> Array: ...
    def __matmul__(self, x: Any) -> Any:
        """Apply the operator.

        Parameters
        ----------
        x
            An array of `input_shape`, which may have a last axis for a batch, or an operator.

        Returns
        -------
        array or Operator
            A x, on this operator's device or else on x's. For an operator, the composition.

        Examples
        --------
        >>> import numpy as np
        >>> from ampkit import operators
        >>> A = operators.Dense([[1.0, 2.0], [0.0, 1.0]])
        >>> A @ np.ones(2)
        array([3., 1.])
        >>> (A.H @ A).to_dense()
        array([[1., 2.],
               [2., 5.]])
        """
        if isinstance(x, Operator):
            return Product(self, x)
        values = checks.data("x", x)
        home, values = self.place or device.place(values), device.put(self.place, values)
        values = values.astype(np.result_type(values, np.finfo(self.dtype).dtype), copy=False)
        values, batched = to_grid("x", checks.floating(values), self.input_shape)
        if self.place is None:
            needed = len(values) * self.shape[0] * values.dtype.itemsize
            memory.require(needed, "This product", memory.LESS_AT_ONCE)
        z = from_grid(self.forward(values), self.output_shape, batched)
        return device.unwrapped(device.put(home, z))

    def __mul__(self, factor: Any) -> "Operator":
        """Scale the operator.

        Parameters
        ----------
        factor
            A real or complex number.

        Returns
        -------
        Operator
            factor * A. No entries are copied.
        """
        return Scaled(self, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Operator":
        return self * (1 / checks.number("an operator's divisor", divisor))

    def __neg__(self) -> "Operator":
        return self * -1

    def to_dense(self) -> Array:
        """The matrix that maps the flattened input to the flattened output.

        Returns
        -------
        ndarray
            A new array of shape `shape`, on the host.
        """
        if self.shape[0] < self.shape[1]:
            return Operator.to_dense(self.H).conj().T
        needed = self.shape[1] * (self.shape[1] + 2 * self.shape[0]) * self.dtype.itemsize
        memory.require(needed, f"The dense form of {self}", "use A @ x and A.H @ y instead")
        identity = np.eye(self.shape[1], dtype=self.dtype).reshape(-1, *grid(self.input_shape))
        return device.fetch(self.forward(identity)).reshape(self.shape[::-1]).T

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.input_shape} -> {self.output_shape}, {self.dtype}>"


class Adjoint(Operator):
    """A.H."""

    def __init__(self, original: Operator) -> None:
        super().__init__(original.input_shape, original.output_shape, original.dtype)
        self.H, self.place = original, original.place
        self.is_diagonal = original.is_diagonal
        self.has_orthogonal_columns = original.has_orthogonal_rows or original.is_diagonal

    def forward(self, x: Array) -> Array:
        return self.H.adjoint(x)

    def adjoint(self, z: Array) -> Array:
        return self.H.forward(z)

    @property
    def gain(self) -> float:
        return self.H.gain * self.shape[1] / self.shape[0]

    def spread(self, var: Operand) -> Operand:
        return self.H.gather(var)

    def gather(self, precision: Operand) -> Operand:
        return self.H.spread(precision)

    def _moved(self, place: device.Place | None) -> Operator:
        return self.H.moved(place).H


class Scaled(Operator):
    """factor * A."""

    def __init__(self, original: Operator, factor: Any) -> None:
        self.original, self.factor = original, checks.number("an operator's factor", factor)
        dtype, self.place = np.result_type(original.dtype, self.factor), original.place
        super().__init__(original.output_shape, original.input_shape, dtype)
        self.has_orthogonal_columns = original.has_orthogonal_columns
        self.has_orthogonal_rows = original.has_orthogonal_rows
        self.is_diagonal = original.is_diagonal

    def forward(self, x: Array) -> Array:
        return self.original.forward(x) * self.factor

    def adjoint(self, z: Array) -> Array:
        return self.original.adjoint(z) * self.factor.conjugate()

    @property
    def gain(self) -> float:
        return self.original.gain * abs(self.factor) ** 2

    @property
    def suits_gamp(self) -> Operand:
        return self.original.suits_gamp

    def spread(self, var: Operand) -> Operand:
        return self.original.spread(var) * abs(self.factor) ** 2

    def gather(self, precision: Operand) -> Operand:
        return self.original.gather(precision) * abs(self.factor) ** 2

    def blocks(self, at_least: int) -> list[Operator]:
        return [Scaled(block, self.factor) for block in self.original.blocks(at_least)]

    def distinct_magnitudes(self, complex_signal: bool) -> int:
        return self.original.distinct_magnitudes(complex_signal)

    def _moved(self, place: device.Place | None) -> Operator:
        return Scaled(self.original.moved(place), self.factor)


class Product(Operator):
    """outer @ inner."""

    def __init__(self, outer: Operator, inner: Operator) -> None:
        check_chain(repr(outer), outer.input_shape, repr(inner), inner.output_shape)
        dtype = np.result_type(outer.dtype, inner.dtype)
        super().__init__(outer.output_shape, inner.input_shape, dtype)
        self.outer, self.inner = outer.moved(None), inner.moved(None)
        self.has_orthogonal_rows = outer.has_orthogonal_rows and inner.has_orthogonal_rows

    def forward(self, x: Array) -> Array:
        return self.outer.forward(self.inner.forward(x).reshape(-1, *grid(self.outer.input_shape)))

    def adjoint(self, z: Array) -> Array:
        return self.inner.adjoint(self.outer.adjoint(z).reshape(-1, *grid(self.inner.output_shape)))

    @cached_property
    def _norms(self) -> Norms:
        probed, exact = super()._norms, self.inner.has_orthogonal_rows
        return replace(probed, gain=self.outer.gain * self.inner.gain) if exact else probed


class Diagonal(Operator):
    """Multiplies an array, entry by entry, by `values` of the same shape.

    Parameters
    ----------
    values
        The diagonal, shaped like x.

    Examples
    --------
    >>> import numpy as np
    >>> from ampkit import operators
    >>> operators.Diagonal([1.0, 2.0]) @ np.array([3.0, 4.0])
    array([3., 8.])
    """

    has_orthogonal_columns = is_diagonal = True

    def __init__(self, values: Any) -> None:
        values = checks.floating(checks.array("values", values))
        values = np.atleast_1d(checks.finite("values", values))
        super().__init__(values.shape, values.shape, values.dtype)
        self.values = values.reshape(1, *grid(values.shape))
        self._squares = ew.abs2(self.values)
        rounding = 8 * ew.epsilon(values) * self._squares.max()
        self.has_orthogonal_rows = bool(np.ptp(self._squares) <= rounding)

    def forward(self, x: Array) -> Array:
        return cast(Array, x * self.values)

    def adjoint(self, z: Array) -> Array:
        return cast(Array, z * self.values.conj())

    @cached_property
    def gain(self) -> float:
        return float(self._squares.mean(dtype=float))

    def spread(self, var: Operand) -> Operand:
        return var * self._squares

    def gather(self, precision: Operand) -> Operand:
        return precision * self._squares


class RealForm(Operator):
    """From a real x to the real parts of A x, followed by the imaginary parts."""

    def __init__(self, original: Operator) -> None:
        real = np.finfo(original.dtype).dtype
        super().__init__((2 * original.shape[0],), original.input_shape, real)
        self.original, self.place = original, original.place

    def forward(self, x: Array) -> Array:
        if ew.is_complex(x):
            return by_parts(self.forward, x)
        z = self.original.forward(x).reshape(len(x), 1, -1)
        return np.concatenate([z.real, z.imag], axis=2)

    def adjoint(self, z: Array) -> Array:
        if ew.is_complex(z):
            return by_parts(self.adjoint, z)
        half = self.original.shape[0]
        z = (z[..., :half] + 1j * z[..., half:]).reshape(-1, *grid(self.original.output_shape))
        return self.original.adjoint(z).real.copy()

    @property
    def gain(self) -> float:
        return self.original.gain / 2

    def spread(self, var: Operand) -> Operand:
        return self.gain * ew.average(var)

    def gather(self, precision: Operand) -> Operand:
        return self.original.gather(ew.average(precision))
