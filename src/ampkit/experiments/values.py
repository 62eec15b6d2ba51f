"""Values as strict JSON, from which they come back with the types they had."""

import math
from typing import Any

import numpy as np

from ampkit.solvers.status import Status


def encode(value: Any) -> Any:
    """JSON's own types stand for themselves; any other is an object {type's name: content}."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind is complex:
        return {"complex": [encode(value.real), encode(value.imag)]}
    if kind is list:
        return [encode(item) for item in value]
    if kind is tuple:
        return {"tuple": encode(list(value))}
    if kind is dict:
        return {"dict": [encode(list(pair)) for pair in value.items()]}
    if kind is Status:
        return {"status": value.value}
    if (kind is np.ndarray or isinstance(value, np.generic)) and _is_plain(value.dtype):
        shape = list(value.shape) if kind is np.ndarray else None
        return {"numpy": [value.dtype.str, shape, encode(np.ravel(value).tolist())]}
    raise TypeError(
        "a saved value must be None, a number, text, a NumPy array, or a list, tuple or dict "
        f"of those, found {kind.__name__}"
    )


def _is_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuUO" or dtype.char in "efdFD"


def _numpy(content: list[Any]) -> Any:
    dtype, shape, items = content
    flat = np.fromiter(items, object) if np.dtype(dtype).kind == "O" else np.array(items, dtype)
    return flat[0] if shape is None else flat.reshape(shape)


_BUILDERS: dict[str, Any] = {
    "float": float,
    "complex": lambda parts: complex(*parts),
    "tuple": tuple,
    "dict": dict,
    "status": Status,
    "numpy": _numpy,
}


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if isinstance(data, dict):
        ((name, content),) = data.items()
        return _BUILDERS[name](decode(content))
    return data
