"""Maps over the arrays nested in tuples and dataclasses, such as a solver's state."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def evolve(instance: T, **changes: Any) -> T:
    """A copy of a dataclass with some fields changed, without running its validation again."""
    copy = object.__new__(type(instance))
    copy.__dict__.update(instance.__dict__, **changes)
    return copy


def _is_on_device(value: Any) -> bool:
    return hasattr(value, "__array_function__") and not isinstance(value, np.ndarray)


def map_leaves(function: Callable[..., Any], tree: T, *others: T) -> T:
    """Apply `function` to each array or floating-point number, across trees of one structure."""
    result: Any = tree
    if isinstance(tree, np.ndarray | np.inexact | float | complex):
        result = function(tree, *others)
    elif isinstance(tree, tuple):
        result = tuple(map_leaves(function, *items) for items in zip(tree, *others, strict=True))
    elif hasattr(tree, "__dataclass_fields__"):
        changes = {
            name: map_leaves(function, getattr(tree, name), *(getattr(o, name) for o in others))
            for name in tree.__dataclass_fields__
        }
        result = evolve(tree, **changes)
    elif _is_on_device(tree):
        result = function(tree, *others)
    return result  # type: ignore[no-any-return]


def choose(condition: Any, yes: T, no: T) -> T:
    """For each problem, its part of one tree or of the other."""
    if not _is_on_device(condition) and (condition.all() or not condition.any()):
        return yes if condition.all() else no
    return map_leaves(lambda a, b: np.where(condition, a, b), yes, no)


def take(tree: T, problems: Any) -> T:
    """Select problems from a tree whose arrays have a leading batch axis (1 when shared)."""
    if type(problems) is np.ndarray and problems.dtype == bool and len(problems) > 256:
        problems = np.flatnonzero(problems)  # once, rather than for each array
    return map_leaves(lambda a: a[problems] if np.ndim(a) and len(a) > 1 else a, tree)


def interleave(parts: list[tuple[Any, T]]) -> T:
    """One tree from pairs (problems, their tree) that together cover a batch."""
    if len(parts) == 1:
        return parts[0][1]
    order = np.argsort(np.concatenate([problems for problems, _ in parts]))

    def merge(*arrays: Any) -> Any:
        shape = np.broadcast_shapes((1, 1), *(np.shape(array)[1:] for array in arrays))
        dtype, pairs = np.result_type(*arrays), zip(parts, arrays, strict=True)
        whole = [np.broadcast_to(array, (len(some), *shape)) for (some, _), array in pairs]
        return np.concatenate(whole)[order].astype(dtype, copy=False)

    return map_leaves(merge, *(tree for _, tree in parts))
