"""Symbols that record a formula's arithmetic as straight-line scalar code.

Only full-size arrays become symbols. What a formula computes from parameters alone is evaluated
by NumPy and enters the code as an input, so one kernel serves every parameter value. Complex
values are recorded as pairs of reals and inputs keep their precision, so the loop vectorises.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ampkit.compute.elementwise import is_complex
from ampkit.compute.types import Array


class Trace:
    """The code and the inputs of one evaluation of a formula. Also its symbols' namespace."""

    def __init__(self, grid: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.grid = grid
        self.dtype = dtype
        self.lines: list[str] = []
        self.functions = ""  # the source of what the lines call
        self._names = map("t{}".format, itertools.count())
        self.arrays: list[Array] = []
        self.scalars: list[Array] = []

    def emit(self, template: str, *operands: Array) -> "Real":
        expression = template.format(*map(self.name_of, operands))
        name = next(self._names)
        self.lines.append(f"{name} = {expression}")
        return Real(self, name)

    def load(self, array: Array) -> Array:
        """The symbol for an array's entry."""
        if array.shape[2] != self.grid[2]:
            array = np.broadcast_to(array, (*array.shape[:2], self.grid[2]))
        dtype = np.result_type(self.dtype, 1j) if is_complex(array) else self.dtype
        entry = f"row{len(self.arrays)}[column]"
        self.arrays.append(np.ascontiguousarray(array, dtype))
        if is_complex(array):
            return Complex(self, self.emit(f"{entry}.real"), self.emit(f"{entry}.imag"))
        return self.emit(entry)

    def name_of(self, value: Array) -> str:
        if type(value) is Real:
            return value.name
        if type(value) is np.ndarray and value.ndim and value.size > len(value):
            return self.name_of(self.load(value))
        self.scalars.append(value)
        return f"scalar{len(self.scalars) - 1}"

    def fresh(self, count: int) -> tuple["Real", ...]:
        return tuple(Real(self, next(self._names)) for _ in range(count))

    def join(self, values: Sequence[Array]) -> str:
        return "".join(f"{self.name_of(value)}, " for value in values)

    def define(self, function: Callable[..., Sequence[Array]], arity: int) -> str:
        """Record a function of reals, and return a template for calls to it."""
        outer, self.lines, parameters = self.lines, [], self.fresh(arity)
        results = self.join(function(*parameters))
        body = [line for line in self.lines if "[column]" not in line]
        self.lines = outer + [line for line in self.lines if "[column]" in line]
        text = "\n    ".join([*body, f"return {results}"])
        own = {line.partition(" ")[0] for line in body} | {p.name for p in parameters}
        captured = ", ".join(sorted(set(re.findall(r"\b(?:t|scalar)\d+", text)) - own))
        call = f"step_{parameters[0].name}({{}}{captured})"
        self.functions += f"@inline\ndef {call.format(self.join(parameters))}:\n    {text}\n"
        return call

    def exp(self, x: Array) -> "Real":
        return self.emit("exp({})", x)

    def log(self, x: Array) -> "Real":
        return self.emit("log({})", x)

    def sqrt(self, x: Array) -> "Real":
        return self.emit("sqrt({})", x)

    def maximum(self, a: Array, b: Array) -> "Real":
        return self.emit("select({0} < {1}, {1}, {0})", a, b)

    def minimum(self, a: Array, b: Array) -> "Real":
        return self.emit("select({0} > {1}, {1}, {0})", a, b)

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        if is_complex(yes) or is_complex(no):
            real = self.where(condition, yes.real, no.real)
            return Complex(self, real, self.where(condition, yes.imag, no.imag))
        return self.emit("select({}, {}, {})", condition, yes, no)


class Symbol:
    """Refuses NumPy's functions and Python's branches, so that such formulas run uncompiled."""

    __array_ufunc__ = None
    trace: Trace

    def __array_namespace__(self) -> Trace:
        return self.trace

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a traced formula has no values")

    __bool__ = __array__

    def __sub__(self: Any, other: Array) -> Array:
        return self + -other

    def __rsub__(self: Any, other: Array) -> Array:
        return -self + other

    def __truediv__(self: Any, other: Array) -> Array:
        return self * (1 / other)

    def average(self, by_column: bool) -> "Average":
        return Average(self, by_column)


@dataclass
class Average:
    """A result that is to be averaged over each problem, not stored."""

    value: Any
    by_column: bool


def _record(template: str) -> Callable[..., Array]:
    return lambda self, *others: self.trace.emit(template, self, *others)


class Real(Symbol):
    imag = 0.0

    def __init__(self, trace: Trace, name: str) -> None:
        self.trace = trace
        self.name = name
        self.dtype = trace.dtype

    @property
    def real(self) -> "Real":
        return self

    def conjugate(self) -> "Real":
        return self

    def fold(
        self, step: Callable[..., Any], state: Sequence[Array], items: Sequence[Sequence[float]]
    ) -> Sequence[Array]:
        """Calls in a row, which LLVM inlines: a loop here would keep the outer one scalar."""
        trace = self.trace
        call = trace.define(step, len(state) + len(items[0]))
        for item in items:
            arguments, state = trace.join([*state, *item]), trace.fresh(len(state))
            trace.lines.append(f"{trace.join(state)}= {call.format(arguments)}")
        return state

    def __add__(self, other: Array) -> Array:
        if is_complex(other):
            return Complex(self.trace, self + other.real, other.imag)
        return self.trace.emit("{} + {}", self, other)

    def __mul__(self, other: Array) -> Array:
        if is_complex(other):
            return Complex(self.trace, self * other.real, self * other.imag)
        return self.trace.emit("{} * {}", self, other)

    def __rtruediv__(self, other: Array) -> Array:
        if is_complex(other):
            return (1 / self) * other
        return self.trace.emit("{} / {}", other, self)

    __radd__ = __add__
    __rmul__ = __mul__
    __neg__ = _record("-{}")
    __abs__ = _record("abs({})")
    __lt__ = _record("{} < {}")
    __gt__ = _record("{} > {}")


class Complex(Symbol):
    def __init__(self, trace: Trace, real: Array, imag: Array) -> None:
        self.trace = trace
        self.real = real
        self.imag = imag
        self.dtype = np.dtype(trace.dtype.char.upper())

    def conjugate(self) -> "Complex":
        return Complex(self.trace, self.real, -self.imag)

    def __neg__(self) -> "Complex":
        return Complex(self.trace, -self.real, -self.imag)

    def __add__(self, other: Array) -> "Complex":
        imag = self.imag + other.imag if is_complex(other) else self.imag
        return Complex(self.trace, self.real + other.real, imag)

    def __mul__(self, other: Array) -> "Complex":
        if not is_complex(other):
            return Complex(self.trace, self.real * other, self.imag * other)
        real = self.real * other.real - self.imag * other.imag
        return Complex(self.trace, real, self.real * other.imag + self.imag * other.real)

    __radd__ = __add__
    __rmul__ = __mul__
