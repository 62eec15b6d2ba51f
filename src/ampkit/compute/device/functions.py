"""The NumPy functions that solvers call, in terms of the array API standard."""

import operator
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ampkit.compute.device.array import (
    FUNCTIONS,
    DeviceArray,
    Place,
    fetch,
    in_compiled_call,
    kind_of,
    place_of,
)
from ampkit.compute.types import Array

_MOST_ENTRIES_TO_WIDEN = 2**24  # at once


def _direct(name: str) -> Callable[..., Any]:
    """For a function of one array that the standard spells as NumPy does."""

    def call(x: DeviceArray, *args: Any, **options: Any) -> Any:
        result = operator.attrgetter(name)(x.place.xp)(x.data, *args, **options)
        if isinstance(result, tuple):
            return tuple(DeviceArray(part, x.place) for part in result)
        return DeviceArray(result, x.place)

    return call


def _reduction(name: str) -> Callable[..., Any]:
    def call(x: DeviceArray, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
        if name in ("sum", "mean") and x.dtype.kind == "b":
            x = x.astype(int if name == "sum" else float)
        result = _direct(name)(x, axis=axis, keepdims=keepdims)
        per_problem = axis is None or (axis == (1, 2) and x.ndim == 3)
        return fetch(result) if per_problem and not in_compiled_call.get() else result

    return call


def _promoted(*values: Any) -> np.dtype[Any]:
    kinds = (kind_of(value) if type(value) is DeviceArray else value for value in values)
    return np.result_type(*(kind() if kind is float or kind is complex else kind for kind in kinds))


def _result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(v.dtype if type(v) is DeviceArray else v for v in values))


def _where(condition: Any, yes: Any, no: Any) -> DeviceArray:
    place, dtype = place_of((condition, yes, no)), _promoted(yes, no)
    if not any(isinstance(kind_of(value), np.dtype) for value in (yes, no)):
        dtype = np.result_type(dtype.type(0).item(), np.float32)  # so as to widen nothing later
    sides = (place.native(value, dtype) for value in (yes, no))
    return DeviceArray(place.xp.where(place.native(condition, bool), *sides), place)


def _concatenate(arrays: Any, axis: int = 0) -> DeviceArray:
    place, dtype = place_of(arrays), _promoted(*arrays)
    return DeviceArray(place.xp.concat([place.native(a, dtype) for a in arrays], axis=axis), place)


def _rounds_products(place: Place) -> bool:
    """Whether the user has let the library round single precision to TF32, with its ten bits."""
    if place.library == "torch" and place.device.type == "cuda":
        return bool(sys.modules["torch"].backends.cuda.matmul.fp32_precision == "tf32")
    return place.library == "cupy" and os.environ.get("CUPY_TF32", "0") not in ("", "0")


def _product(place: Place, left: Any, right: Any, dtype: Any) -> DeviceArray:
    multiply, factors = place.xp.matmul, (place.native(left, dtype), place.native(right, dtype))
    if place.is_jax:  # whose default on a GPU is TF32
        return DeviceArray(multiply(*factors, precision="highest"), place)
    if place.library == "torch" and factors[0].device.type in ("cpu", "cuda", "mps", "xpu"):
        with sys.modules["torch"].autocast(factors[0].device.type, enabled=False):
            return DeviceArray(multiply(*factors), place)
    return DeviceArray(multiply(*factors), place)


def _matmul(left: Any, right: Any) -> Any:
    """In full precision whatever the library's settings, and without a whole copy of a factor."""
    place, dtype = place_of((left, right)), _result_type(left, right)
    # The setting is the whole process's, so it is avoided and not changed.
    exact = np.result_type(dtype, float) if _rounds_products(place) else dtype
    to_widen = max(factor.size * (factor.dtype != exact) for factor in (left, right))
    if place.is_jax or to_widen <= _MOST_ENTRIES_TO_WIDEN or right.ndim < 2:
        return _product(place, left, right, exact).astype(dtype)
    inner = left.shape[-1]
    step = max(1, inner * _MOST_ENTRIES_TO_WIDEN // to_widen)
    parts = (slice(start, start + step) for start in range(0, inner, step))
    products = (_product(place, left[..., part], right[..., part, :], exact) for part in parts)
    return sum(products, next(products)).astype(dtype)


def _full(place: Place, shape: Any, fill_value: Any, dtype: Any = None, **_: Any) -> Any:
    return np.broadcast_to(place.array(fill_value, dtype), shape)


def _zeros(place: Place, shape: Any, dtype: Any = float) -> Any:
    return _full(place, shape, 0, dtype)


def _quantile(x: DeviceArray, level: float, axis: Any, keepdims: bool) -> Array:
    """For each problem."""
    ordered = _direct("sort")(x.reshape(len(x), 1, -1))
    below, part = divmod(level * (ordered.shape[2] - 1), 1)
    pair = ordered[..., int(below) : int(below) + 2]
    return fetch(pair[..., :1] * (1 - part) + pair[..., -1:] * part)


def _swapaxes(x: DeviceArray, first: int, second: int) -> Any:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return _transpose(x, order)


def _transpose(x: DeviceArray, axes: Any = None) -> Any:
    return _direct("permute_dims")(x, tuple(axes or range(x.ndim)[::-1]))


def _fourier(name: str) -> Callable[..., Any]:
    def call(x: DeviceArray, s: Any, axes: Any, norm: str = "backward") -> Any:
        x = x if name == "rfftn" else x.astype(np.result_type(x.dtype, 1j))
        return _direct(f"fft.{name}")(x, s=tuple(s), axes=tuple(axes), norm=norm)

    return call


for _name in ("moveaxis", "linalg.eigh", "linalg.svd"):
    FUNCTIONS[operator.attrgetter(_name)(np)] = _direct(_name)
for _name in ("all", "any", "max", "mean", "min", "std", "sum", "var"):
    FUNCTIONS[getattr(np, _name)] = _reduction(_name)
for _name in ("fftn", "ifftn", "rfftn", "irfftn"):
    FUNCTIONS[getattr(np.fft, _name)] = _fourier(_name)

FUNCTIONS |= {
    np.broadcast_to: lambda x, shape: _direct("broadcast_to")(x, tuple(shape)),
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.concatenate: _concatenate,
    np.count_nonzero: lambda x: (x != 0).sum(),
    np.fmax: lambda a, b: np.where((a > b) | np.isnan(b), a, b),
    np.full: _full,
    np.imag: lambda x: _direct("imag")(x) if x.dtype.kind == "c" else np.zeros_like(x),
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.matmul: _matmul,
    np.median: lambda x, axis, keepdims: _quantile(x, 0.5, axis, keepdims),
    np.ndim: lambda x: x.ndim,
    np.ptp: lambda x: x.max() - x.min(),
    np.quantile: _quantile,
    np.ravel: lambda x: x.reshape(-1),
    np.real: lambda x: _direct("real")(x) if x.dtype.kind == "c" else x,
    np.reshape: lambda x, shape: x.reshape(shape),
    np.result_type: _result_type,
    np.roll: lambda x, shift, axis: _direct("roll")(x, shift, axis=axis),
    np.shape: lambda x: x.shape,
    np.size: lambda x: x.size,
    np.swapaxes: _swapaxes,
    np.take: lambda x, indices, axis: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    np.transpose: _transpose,
    np.vdot: lambda a, b: (a.conj() * b).sum(),
    np.where: _where,
    np.zeros: _zeros,
    np.zeros_like: lambda x: _zeros(x.place, x.shape, x.dtype),
}
