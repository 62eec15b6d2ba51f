"""An array of another library, with NumPy's methods and NumPy's rules for mixing types."""

import functools
import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ampkit.compute.device import admission
from ampkit.compute.types import Array, Operand

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
# True within a compiled call, where nothing may be read by the host.
in_compiled_call = ContextVar("in_compiled_call", default=False)

_RENAMED = {"absolute": "abs", "conjugate": "conj", "power": "pow", "rint": "round"}
_RENAMED |= {"invert": "bitwise_invert"}
# These take a Python number as it is, where an array would cost another launch. Division is left
# out, since PyTorch would multiply by the reciprocal.
_OPERATORS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_NARROWER = {"float64": "float32", "complex128": "complex64", "int64": "int32"}
_DLPACK_CPU = 1


@dataclass(frozen=True)
class Place:
    """A library's array API namespace, and one of its devices."""

    xp: Any
    device: Any

    @functools.cached_property
    def _dtypes(self) -> dict[str, Any]:
        return dict(self.xp.__array_namespace_info__().dtypes(device=self.device))

    @functools.cached_property
    def numpy_dtypes(self) -> dict[Any, np.dtype[Any]]:
        return {own: np.dtype(name) for name, own in self._dtypes.items()}

    @functools.cached_property
    def _own_dtypes(self) -> dict[np.dtype[Any], Any]:
        """The library's nearest to each of NumPy's, whose `name` is too slow to look up by."""
        narrowed = {wide: self._dtypes.get(narrow) for wide, narrow in _NARROWER.items()}
        return {np.dtype(name): own for name, own in (narrowed | self._dtypes).items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return place, (self.native(np.zeros(1, np.float32)),)  # a namespace cannot be pickled

    def __str__(self) -> str:
        return f"{self.library} on {self.device}"

    @functools.cached_property
    def library(self) -> str:
        return str(self.xp.__name__).removeprefix("array_api_compat.")

    @functools.cached_property
    def is_jax(self) -> bool:
        return self.library.startswith("jax")

    @property
    def is_host_memory(self) -> bool:
        """Whether NumPy's kernels can run on such arrays as they lie, and are the faster way."""
        return getattr(self.device, "type", None) == "cpu"

    def nearest(self, dtype: Any) -> np.dtype[Any]:
        """Some devices, and JAX by default, have no double precision."""
        return self.numpy_dtypes[self._own_dtype(dtype)]

    def _own_dtype(self, dtype: Any) -> Any:
        dtype = np.dtype(dtype)
        return self._own_dtypes[dtype if dtype.isnative else dtype.newbyteorder()]

    def native(self, value: Any, dtype: Any = None) -> Any:
        """The library's own array, on this device."""
        if type(value) is DeviceArray:
            own = value.data.dtype if dtype is None else self._own_dtype(dtype)
            same = value.data.dtype == own and not value.is_weak
            return value.data if same else self.xp.astype(value.data, own)
        with np.errstate(over="ignore"):
            value = np.asarray(value, self.nearest(dtype or np.asarray(value).dtype))
        own = self._own_dtype(value.dtype)
        if value.ndim or self.is_jax:
            device = None if self.is_jax and in_compiled_call.get() else self.device
            return self.xp.asarray(value.copy(), dtype=own, device=device)
        # Unlike a copy from the host, this does not wait for the device.
        return self.xp.full((), value.item(), dtype=own, device=self.device)

    def operand(self, value: Any, dtype: np.dtype[Any]) -> Any:
        """As `native`, but a number stays on the host, rounded to the type."""
        if type(value) is DeviceArray or not np.isscalar(value):
            return self.native(value, dtype)
        with np.errstate(over="ignore"):
            return self.nearest(dtype).type(value).item()

    def array(self, value: Any, dtype: Any = None) -> "DeviceArray":
        return DeviceArray(self.native(value, dtype), self)


def is_foreign(value: Any) -> bool:
    """Whether this is an array of the standard, other than NumPy's. PyTorch's do not say so."""
    return (
        not isinstance(value, np.ndarray)
        and hasattr(value, "__dlpack__")
        and hasattr(value, "device")
    )


def _located(value: Any) -> Place:
    import array_api_compat

    return Place(array_api_compat.array_namespace(value), array_api_compat.device(value))


def _standardised(name: str, value: Any) -> "DeviceArray":
    value = admission.readable(name, value)
    place = _located(value)
    if value.dtype not in place.numpy_dtypes:
        dtype = place.nearest(admission.standard_dtype(name, value))
        value = place.xp.astype(value, getattr(place.xp, dtype.name))
    return DeviceArray(value, place)


def wrapped(value: Any, name: str = "an array") -> "DeviceArray":
    return _standardised(name, admission.on_one_device(name, value))


def unwrapped(value: Any) -> Any:
    return value.data if type(value) is DeviceArray else value


def fetch(value: Any, name: str = "an array") -> Array:
    """An array from anywhere, on the host. It may share the original's memory."""
    if type(value) is not DeviceArray:
        return fetch(_standardised(name, value)) if is_foreign(value) else value
    data = value.data
    if value.place.is_jax:
        admission.refuse_if_traced(name, data)
        return np.asarray(data)[()]
    if value.place.library == "torch":
        return cast(Array, data.numpy(force=True)[()])  # which also carries out a lazy conjugation
    if value.place.library == "cupy":
        return cast(Array, data.get()[()])
    return np.from_dlpack(data, device=None if value.is_on_cpu else "cpu")[()]


def place(value: Any) -> Place | None:
    """Where an array is, or None for the host."""
    if type(value) is DeviceArray:
        return value.place
    return _located(value) if is_foreign(value) else None


def put(place: Place | None, value: Any) -> Any:
    """The array at this place, or on the host for None. It is not copied if already there."""
    if place is None or value is None:
        return fetch(value)
    value = wrapped(value) if is_foreign(value) else value
    if type(value) is DeviceArray and value.place.xp is not place.xp:
        raise ValueError(f"arrays must be of one library, found {value.place} and {place}")
    return value if getattr(value, "place", None) == place else place.array(fetch(value))


def contiguous(values: Array) -> Array:
    """Kernels need it on the host. A device's library sees to it by itself."""
    return values if isinstance(values, DeviceArray) else np.ascontiguousarray(values)


def place_of(values: Any) -> Place:
    return next(value.place for value in values if type(value) is DeviceArray)


def kind_of(value: Any) -> Any:
    """What decides a result's type: a dtype, or the type of a Python number, which gives way."""
    if type(value) is DeviceArray:
        if value.is_weak:
            return complex if value.dtype.kind == "c" else float
        return value.dtype
    return type(value) if type(value) in (float, int, complex) else np.result_type(value)


class NeedsHost(TypeError, AttributeError):
    """Some code does what only a NumPy array can. The message says what."""


def refuse(what: str) -> NoReturn:
    raise NeedsHost(what)


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **options: function(self, *args, **options)


class DeviceArray(NDArrayOperatorsMixin):
    """It is never changed in place: `x *= 2` makes a new array."""

    __slots__ = ("data", "place")

    def __init__(self, data: Any, place: Place) -> None:
        self.data, self.place = data, place

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.place.numpy_dtypes[self.data.dtype]

    @property
    def is_weak(self) -> bool:
        """Whether it stands for a Python number that was passed to a compiled call."""
        return bool(getattr(self.data, "weak_type", False)) and not self.data.shape

    @property
    def is_on_cpu(self) -> bool:
        return bool(self.data.__dlpack_device__()[0] == _DLPACK_CPU)

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    real, imag, T = property(np.real), property(np.imag), property(np.transpose)
    all, any, max, mean, min, sum = map(_method, (np.all, np.any, np.max, np.mean, np.min, np.sum))
    ravel, swapaxes, take = map(_method, (np.ravel, np.swapaxes, np.take))
    transpose = _method(lambda self, *axes: np.transpose(self, axes))
    conj = conjugate = _method(np.conjugate)

    def __reduce__(self) -> tuple[Any, ...]:
        return wrapped, (self.data,)

    def __getattr__(self, name: str) -> NoReturn:
        refuse(f"uses ndarray.{name}")

    def __array_namespace__(self) -> Any:
        return np

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        refuse("calls NumPy or SciPy directly")

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            refuse(f"calls numpy.{function.__name__}")
        if function in (np.full, np.zeros):  # which come here through `like=`
            args = (self.place, *args)
        return FUNCTIONS[function](*args, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc in FUNCTIONS:
            return FUNCTIONS[ufunc](*inputs)
        place, name = self.place, _RENAMED.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or not hasattr(place.xp, name):
            refuse(f"calls {ufunc.__name__}")
        kinds = tuple(map(kind_of, inputs))
        if place.is_jax and not any(isinstance(kind, np.dtype) for kind in kinds):
            return DeviceArray(getattr(place.xp, name)(*map(unwrapped, inputs)), place)
        dtypes = ufunc.resolve_dtypes((*kinds, None))
        if name == "conj" and dtypes[0].kind != "c":
            return self
        if name in _OPERATORS and dtypes[0].kind in "fc" and not place.is_jax:
            return DeviceArray(_OPERATORS[name](*map(place.operand, inputs, dtypes)), place)
        return DeviceArray(getattr(place.xp, name)(*map(place.native, inputs, dtypes)), place)

    def __pow__(self, exponent: Any) -> Any:
        return self * self if type(exponent) is int and exponent == 2 else np.power(self, exponent)

    def __getitem__(self, key: Any) -> "DeviceArray":
        """Slices and at most one list of indices, spelt out as the standard requires."""
        keys, data, xp = list(key) if type(key) is tuple else [key], self.data, self.place.xp
        named = sum(part is not None and part is not ... for part in keys)
        gap = next((k for k, part in enumerate(keys) if part is ...), len(keys))
        keys[gap : gap + 1] = [slice(None)] * (self.ndim - named)
        axes = (k for k, part in enumerate(keys) if part is not None)
        for axis, (k, size) in enumerate(zip(axes, self.shape, strict=True)):
            if type(keys[k]) is slice:
                keys[k] = slice(*keys[k].indices(size))
            elif np.ndim(keys[k]):
                listed = keys[k] if place(keys[k]) else np.arange(size)[keys[k]]
                data, keys[k] = xp.take(data, self.place.native(listed), axis=axis), slice(None)
            else:
                keys[k] = range(size)[keys[k]]
        return DeviceArray(data[tuple(keys)], self.place)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        refuse("changes an array in place")

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def item(self) -> Any:
        if in_compiled_call.get():
            refuse("branches on a value in mid-iteration")
        return fetch(self).item()

    def average(self, by_column: bool) -> Operand:
        """As `elementwise.average` and `column_average`."""
        if by_column:
            return self.mean(axis=1, keepdims=True)
        whole = self.ndim < 3 or len(self) == 1
        return self.mean() if whole else self.mean(axis=(1, 2), keepdims=True)

    def astype(self, dtype: Any, copy: bool = True) -> "DeviceArray":
        return self.place.array(self, dtype)

    def copy(self) -> "DeviceArray":
        return self

    def reshape(self, *shape: Any) -> "DeviceArray":
        shape = tuple(shape[0]) if np.ndim(shape[0]) else shape
        return DeviceArray(self.place.xp.reshape(self.data, shape), self.place)
