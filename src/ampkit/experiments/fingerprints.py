"""Digests that are equal in any process, by which a saved sweep knows its settings."""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ampkit.compute.types import Array

VERSION = 2  # of these rules. Files of release 0.1.0 have none.
_BY_NAME = "ampkit:"  # starts the outline of one of our functions, and any digest that holds one
# The modules under which files know the public functions of release 0.1.0. These are labels: they
# stay as they are when a function moves, and later functions need none.
_RELEASED = {
    "contracts": "check_channel check_operator check_prior",
    "files.saved": "load",
    "experiments.sweeps": "sweep",
    "experiments.tables": "load write_csv",
    "files.formats": "read write",
    "general.functions": "identity",
    "metrics": "overlap relative_error",
    "operators.blocks": "hstack vstack",
    "operators.convert": "as_operator",
    "operators.ensembles": "coded_diffraction coupled gaussian haar mcc rademacher",
    "operators.standardized": "standardized",
    "plots": "error_curve iterates phase_diagram",
    "recovery.calls": "recover spectral",
    "theory.evolution": "state_evolution",
    "theory.phases": "fixed_points potential thresholds",
    "theory.scalar": "information mmse",
    "theory.thresholding": "donoho_tanner lasso soft_threshold",
    "theory.times": "covariance",
}


def digest(value: Any) -> str:
    text = repr(_outline(value, ()))
    return _BY_NAME * (f"['{_BY_NAME}" in text) + hashlib.sha256(text.encode()).hexdigest()[:16]


def is_comparable(new: str, version: int | None) -> bool:
    """Whether a file under this `version` of the rules has the same digest for the same value.

    Release 0.1.0 digested the bytecode of an ampkit function in a partial, a default or a list.
    """
    return version is not None or not new.startswith(_BY_NAME)


def _is_ours(function: FunctionType) -> bool:
    """Whether it is of the library. The papers' figures are trials like a user's."""
    module = f"{function.__module__}."
    return module.startswith("ampkit.") and not module.startswith("ampkit.experiments.figures.")


def _imported(function: FunctionType) -> Any:
    """What stands for a function from another module. For ours, it is not where that lies now."""
    module, name = function.__module__, function.__qualname__
    if not _is_ours(function):
        return module, name
    labels = [f"ampkit.{label}" for label, names in _RELEASED.items() if name in names.split()]
    return (module if module in labels else labels[0], name) if labels else function


def holds_bytecode(value: Any) -> bool:
    """If so, its digest differs between minor versions of Python."""
    return f"['{CodeType.__name__}'," in repr(_outline(value, ()))


def ingredients(function: Any) -> dict[str, Any]:
    """A function's code, and each variable that it reads from outside."""
    if not isinstance(function, FunctionType):
        return {"the function": function}
    found = {"the function's code": function.__code__}
    for name, value in _surroundings(function).items():
        # What starts empty is a cache or a log that the trials fill, not a setting.
        if not (isinstance(value, list | dict | set) and not value):
            found[f"the function's variable {name}"] = value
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
            found[name] = _imported(value)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    return found | {name: p.default for name, p in parameters.items() if p.default is not p.empty}


def _outline(value: Any, parents: tuple[int, ...]) -> Any:
    """Nested lists of plain values, free of addresses and of the order of sets."""
    if value is Array:  # an annotation in a trial, and no setting
        return "Any"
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
    if isinstance(value, FunctionType) and _is_ours(value):
        return [_BY_NAME + value.__qualname__, parts]
    unordered = isinstance(value, set | frozenset | Mapping)
    return [type(value).__name__, sorted(parts, key=repr) if unordered else parts]


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names, value.co_varnames
    if isinstance(value, FunctionType) and _is_ours(value):  # its code changes with each release
        cells = value.__closure__ if "<locals>" in value.__qualname__ else None
        return [cell.cell_contents for cell in cells or ()]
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
