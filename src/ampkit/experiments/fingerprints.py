"""Digests that are equal in any process, by which a saved sweep knows its settings."""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np


def digest(value: Any) -> str:
    return hashlib.sha256(repr(_outline(value, ())).encode()).hexdigest()[:16]


def ingredients(function: Any) -> dict[str, str]:
    """Digests of a function's code, and of each variable that it reads from outside."""
    if not isinstance(function, FunctionType):
        return {"the function": digest(function)}
    found = {"the function's code": digest(function.__code__)}
    for name, value in _surroundings(function).items():
        # What starts empty is a cache or a log that the trials fill, not a setting.
        if not (isinstance(value, list | dict | set) and not value):
            found[f"the function's variable {name}"] = digest(value)
    return found


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _surroundings(function: FunctionType) -> dict[str, Any]:
    """Globals, enclosing variables and defaults. Code from other modules counts by name alone."""
    code, scope = function.__code__, function.__globals__
    found = {name: scope[name] for name in sorted(set(_names(code)) & scope.keys())}
    for name, value in found.items():
        if isinstance(value, FunctionType) and value.__globals__ is not scope:
            found[name] = value.__module__, value.__qualname__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    return found | {name: p.default for name, p in parameters.items() if p.default is not p.empty}


def _outline(value: Any, parents: tuple[int, ...]) -> Any:
    """Nested lists of plain values, free of addresses and of the order of sets."""
    if isinstance(value, np.generic):
        return repr(value.item())
    if value is None or value is ... or isinstance(value, int | float | complex | str | bytes):
        return repr(value)
    if isinstance(value, ModuleType | type | np.ufunc):
        return value.__name__
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return [value.dtype.str, value.shape, hashlib.sha256(content.data).hexdigest()]
    if id(value) in parents:
        return "itself"
    parts = [_outline(part, (*parents, id(value))) for part in _parts(value)]
    unordered = isinstance(value, set | frozenset | Mapping)
    return [type(value).__name__, sorted(parts, key=repr) if unordered else parts]


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names, value.co_varnames
    if isinstance(value, FunctionType):
        return value.__code__, _surroundings(value)
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if hasattr(type(value), "__array__"):
        array = np.asarray(value)
        return [array.tolist() if array.dtype.hasobject else array]
    return _state(value)


def _state(value: Any) -> list[Any]:
    """An object's printed form, if it has its own, and its public attributes less the cached."""
    kind, text = type(value), repr(value)
    attributes = {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if not name.startswith("_")
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }
    code = [getattr(value, "__wrapped__", None), vars(kind).get("__call__")]
    return ["" if " at 0x" in text else text, attributes, code]
