"""Scalar functions and inner loops that generated kernels call. Importing this starts Numba."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

from ampkit.compute.types import Array

Rows = tuple[Array, Array, Array, Array]
Four = tuple[float, float, float, float]


# No flag assumes that values are finite: NaN must reach the solver's checks.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
# Kernels allocate nothing. Reference counts and wrappers would only lengthen their compilation.
OPTIONS |= {"_nrt": False, "no_rewrites": True, "no_cfunc_wrapper": True}
_INNER = {**OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
# A formula rounds each product as NumPy does. Fused with a sum, a*a - a*a would not be 0.
EXACT = {**OPTIONS, "fastmath": False}

sqrt = math.sqrt
uint64 = np.uint64


def inline[F: Callable[..., Any]](function: F) -> F:
    return numba.njit(function, **_INNER)  # type: ignore[no-any-return]


def exact[F: Callable[..., Any]](function: F) -> F:
    return numba.njit(function, **{**_INNER, **EXACT})  # type: ignore[no-any-return]


def _pasted[F: Callable[..., Any]](function: F) -> F:
    """Without reference counts, only a function that is pasted into its caller may return views."""
    return numba.njit(function, inline="always", **_INNER)  # type: ignore[no-any-return]


def _summing[F: Callable[..., Any]](function: F) -> F:
    """Sums vectorise only if they may be reordered, which would spoil other formulas."""
    options = {**_INNER, "fastmath": {"contract", "reassoc", "nsz"}}
    return numba.njit(function, **options)  # type: ignore[no-any-return]


def _select(context: Any, condition: Any, yes: Any, no: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return yes(numba.boolean, yes, yes), generate


select = intrinsic(_select)  # an `if` would cost a basic block, and seconds of compilation


def _widen(context: Any, entry: Any, like: Any) -> Any:
    """A stored entry in the float type of `like`. A uint16 holds the bits of a float16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if entry == numba.uint16:
            return builder.fpext(builder.bitcast(args[0], ir.HalfType()), args[1].type)
        return context.cast(builder, args[0], entry, like)

    return like(entry, like), generate


widen = intrinsic(_widen)


def _prefetch(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        # For reading, into the second-level cache, of data.
        builder.call(hint, [builder.inttoptr(args[0], pointer), word(0), word(2), word(1)])

    return numba.void(numba.int64), generate


_prefetch_line = intrinsic(_prefetch)


@inline
def prefetch(address: int, size: int) -> int:
    """Ask for these bytes to be brought into cache, and return their end. Any address is safe."""
    for line in range(address, address + size, 64):
        _prefetch_line(line)
    return address + size


@inline
def _column(rows: Rows, j: int, like: float) -> Four:
    a0, a1, a2, a3 = rows
    return widen(a0[j], like), widen(a1[j], like), widen(a2[j], like), widen(a3[j], like)


def _multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(*args[:2], flags=("contract",))
        return builder.fadd(product, args[2], flags=("contract",))

    return a(a, a, a), generate


multiply_add = intrinsic(_multiply_add)


@_summing
def add(total: float, value: float) -> float:
    return total + value


def _layout(x: Any) -> tuple[Any, Any, int, int]:
    """The float type of a Numba scalar, the integer of its width, its mantissa bits and bias."""
    return (np.float32, np.int32, 23, 127) if x.bitwidth == 32 else (np.float64, np.int64, 52, 1023)


def exp(x: float) -> float:
    """Unlike the C library's, this exp vectorises."""
    return math.exp(x)


def log(x: float) -> float:
    """Unlike the C library's, this log vectorises."""
    return math.log(x)


def _exp(x: Any) -> Any:
    real, integer, bits, bias = _layout(x)
    series = tuple(real(1 / math.factorial(k)) for k in range(7 if bits == 23 else 13, -1, -1))
    limit = real((bias + bits + 2) * math.log(2))  # beyond which the result is 0 or infinite
    ln2_high, ln2_low = real(0.693359375), real(-2.1219444005469057e-4)

    def implementation(x):  # type: ignore[no-untyped-def]
        x = select(x < -limit, -limit, select(x > limit, limit, x))
        power = np.rint(x * real(1.4426950408889634))
        rest = x - power * ln2_high - power * ln2_low
        total = real(0)
        for coefficient in series:
            total = total * rest + coefficient
        # In two factors, since the power of 2 may be out of range where the result is not.
        whole = np.int32(power)
        half = np.int32(whole >> 1)
        total *= integer((half + bias) << bits).view(real)
        return total * integer((np.int32(whole - half) + bias) << bits).view(real)

    return implementation


def _log(x: Any) -> Any:
    real, integer, bits, _ = _layout(x)
    series = tuple(real(2 / k) for k in range(9 if bits == 23 else 21, 0, -2))
    pivot = real(math.sqrt(0.5)).view(integer)
    least, boost = np.finfo(real).smallest_normal, real(2.0**bits)

    def implementation(x):  # type: ignore[no-untyped-def]
        is_subnormal = x < least
        raw = real(select(is_subnormal, x * boost, x)).view(integer)
        power = integer(integer(raw - pivot) >> bits)
        mantissa = integer(raw - (power << bits)).view(real)
        ratio = (mantissa - real(1)) / (mantissa + real(1))
        total = real(0)
        for coefficient in series:
            total = total * (ratio * ratio) + coefficient
        exponent = real(power) - select(is_subnormal, real(bits), real(0))
        value = select(x < real(np.inf), total * ratio + exponent * real(0.6931471805599453), x)
        return select(x > real(0), value, select(x == real(0), real(-np.inf), real(np.nan)))

    return implementation


overload(exp, jit_options=_INNER, strict=False)(_exp)
overload(log, jit_options=_INNER, strict=False)(_log)


@_pasted
def four_rows(entries: Array, stride: int, width: int, first: int, end: int) -> Rows:
    """Rows first, ..., first + 3 of a flat matrix, repeating row end - 1 past the end."""
    last = end - 1
    return (
        entries[first * stride :][:width],
        entries[min(first + 1, last) * stride :][:width],
        entries[min(first + 2, last) * stride :][:width],
        entries[min(first + 3, last) * stride :][:width],
    )


@_summing
def multiply_rows(rows: Rows, x: Array, z: Array) -> None:
    """z[k, m] = rows[k] . x[m], for a tuple x of one or two real vectors."""
    first, second = x[0], x[-1]
    u0 = u1 = u2 = u3 = w0 = w1 = w2 = w3 = z.dtype.type(0)
    for j in range(uint64(len(first))):
        b0, b1, b2, b3 = _column(rows, j, u0)
        u0 += b0 * first[j]
        u1 += b1 * first[j]
        u2 += b2 * first[j]
        u3 += b3 * first[j]
        if len(x) == 2:
            w0 += b0 * second[j]
            w1 += b1 * second[j]
            w2 += b2 * second[j]
            w3 += b3 * second[j]
    firsts, seconds = (u0, u1, u2, u3), (w0, w1, w2, w3)
    for k in range(len(z)):
        z[k, -1] = seconds[k]
        z[k, 0] = firsts[k]


@inline
def _padded(s: Array, column: int) -> Four:
    zero = s.dtype.type(0)
    second = s[1, column] if len(s) > 1 else zero
    third = s[2, column] if len(s) > 2 else zero
    return s[0, column], second, third, s[3, column] if len(s) > 3 else zero


@inline
def return_rows(rows: Rows, s: Array, back: Array) -> None:
    """back[m] += sum over k of rows[k] * s[k, m], while the rows are still in cache."""
    first, second = back[0], back[-1]
    (s0, s1, s2, s3), (t0, t1, t2, t3) = _padded(s, 0), _padded(s, -1)
    for j in range(uint64(len(first))):
        b0, b1, b2, b3 = _column(rows, j, s0)
        first[j] += b0 * s0 + b1 * s1 + b2 * s2 + b3 * s3
        if len(back) == 2:
            second[j] += b0 * t0 + b1 * t1 + b2 * t2 + b3 * t3


@_summing
def multiply_lanes(rows: Rows, x: Array, z: Array) -> None:
    """z[m, k] = rows[k] . x[m], for four real vectors x, which share each load of a row."""
    x0, x1, x2, x3 = x[0], x[1], x[2], x[3]
    t0 = t1 = t2 = t3 = u0 = u1 = u2 = u3 = z.dtype.type(0)
    v0 = v1 = v2 = v3 = w0 = w1 = w2 = w3 = z.dtype.type(0)
    for j in range(uint64(len(x0))):
        b0, b1, b2, b3 = _column(rows, j, t0)
        t, u, v, w = x0[j], x1[j], x2[j], x3[j]
        t0, t1, t2, t3 = t0 + b0 * t, t1 + b1 * t, t2 + b2 * t, t3 + b3 * t
        u0, u1, u2, u3 = u0 + b0 * u, u1 + b1 * u, u2 + b2 * u, u3 + b3 * u
        v0, v1, v2, v3 = v0 + b0 * v, v1 + b1 * v, v2 + b2 * v, v3 + b3 * v
        w0, w1, w2, w3 = w0 + b0 * w, w1 + b1 * w, w2 + b2 * w, w3 + b3 * w
    z[0, 0], z[0, 1], z[0, 2], z[0, 3] = t0, t1, t2, t3
    z[1, 0], z[1, 1], z[1, 2], z[1, 3] = u0, u1, u2, u3
    z[2, 0], z[2, 1], z[2, 2], z[2, 3] = v0, v1, v2, v3
    z[3, 0], z[3, 1], z[3, 2], z[3, 3] = w0, w1, w2, w3


@_summing
def add_moments(rows: Rows, by_row: Array, by_column: Array) -> None:
    """Set the rows' sums of squares and sums, and add to those of the columns."""
    squares, sums, count = by_column[0], by_column[1], by_row.shape[1]
    zero = n0 = n1 = n2 = n3 = t0 = t1 = t2 = t3 = sums.dtype.type(0)
    for j in range(uint64(len(sums))):
        b0, b1, b2, b3 = _column(rows, j, zero)
        b1, b2 = select(count > 1, b1, zero), select(count > 2, b2, zero)
        b3 = select(count > 3, b3, zero)
        q0, q1, q2, q3 = b0 * b0, b1 * b1, b2 * b2, b3 * b3
        squares[j] += q0 + q1 + q2 + q3
        sums[j] += b0 + b1 + b2 + b3
        n0, n1, n2, n3 = n0 + q0, n1 + q1, n2 + q2, n3 + q3
        t0, t1, t2, t3 = t0 + b0, t1 + b1, t2 + b2, t3 + b3
    norms, totals = (n0, n1, n2, n3), (t0, t1, t2, t3)
    for k in range(count):
        by_row[0, k], by_row[1, k] = norms[k], totals[k]


@_pasted
def shifted_rows(rows: Rows, first: int, shift: Array, weight: Array, spare: Array) -> Rows:
    """(rows - shift) * weight in `spare`, for a shift and weight by column or else by row."""
    for k in range(4):
        row, out, at = rows[k], spare[k], min(first + k, len(shift) - 1)
        if shift.shape[1] > 1:
            for j in range(uint64(len(row))):
                out[j] = (widen(row[j], out[j]) - shift[0, j]) * weight[0, j]
        else:
            less, times = shift[at, 0], weight[at, 0]
            for j in range(uint64(len(row))):
                out[j] = (widen(row[j], less) - less) * times
    return spare[0], spare[1], spare[2], spare[3]
