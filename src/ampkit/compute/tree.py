"""The arrays nested in tuples and dataclasses, such as a solver's state.

A field holds values per problem, along a first axis that has length 1 if all problems share them,
unless it is marked as `static`.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_NUMERIC = (np.ndarray, np.inexact, float, complex)


def static(**options: Any) -> Any:
    """A dataclass field that is the same for every problem, and that solvers leave as it is.

    Parameters
    ----------
    **options
        Those of `dataclasses.field`, such as `default`.

    Returns
    -------
    dataclasses.Field
    """
    return dataclasses.field(metadata={"static": True}, **options)


@functools.cache
def per_problem_fields(kind: type) -> tuple[str, ...]:
    return tuple(each.name for each in dataclasses.fields(kind) if "static" not in each.metadata)


def evolve[T](instance: T, **changes: Any) -> T:
    """A copy of a dataclass with some fields changed, without running its validation again."""
    copy = object.__new__(type(instance))
    copy.__dict__.update(instance.__dict__, **changes)
    return copy


def as_tuple(models: Any) -> tuple[Any, ...]:
    """A result's priors or channels, of which it has one unless it is a batch."""
    return models if isinstance(models, tuple) else (models,)


def _is_on_device(value: Any) -> bool:
    return hasattr(value, "__array_function__") and not isinstance(value, np.ndarray)


def _is_leaf(value: Any) -> bool:
    return isinstance(value, _NUMERIC) or hasattr(type(value), "__array_function__")


def map_leaves[T](function: Callable[..., Any], tree: T, *others: T) -> T:
    """Apply `function` to each array or floating-point number, across trees of one structure."""
    result: Any = tree
    if _is_leaf(tree):
        result = function(tree, *others)
    elif isinstance(tree, tuple):
        result = tuple(map_leaves(function, *items) for items in zip(tree, *others, strict=True))
    elif hasattr(tree, "__dataclass_fields__"):
        kind: Any = type(tree)
        changes = {
            name: map_leaves(function, getattr(tree, name), *(getattr(o, name) for o in others))
            for name in per_problem_fields(kind)
        }
        result = evolve(tree, **changes)
    return result  # type: ignore[no-any-return]


def choose[T](condition: Any, yes: T, no: T) -> T:
    """For each problem, its part of one tree or of the other."""
    if not _is_on_device(condition) and (condition.all() or not condition.any()):
        return yes if condition.all() else no
    return map_leaves(lambda a, b: np.where(condition, a, b), yes, no)


def take[T](tree: T, problems: Any) -> T:
    """Select problems from a tree whose arrays have a leading batch axis (1 when shared)."""
    if type(problems) is np.ndarray and problems.dtype == bool and len(problems) > 256:
        problems = np.flatnonzero(problems)  # once, rather than for each array
    return map_leaves(lambda a: a[problems] if np.ndim(a) and len(a) > 1 else a, tree)


def interleave[T](parts: list[tuple[Any, T]]) -> T:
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


def flatten(tree: Any, leaves: list[Any]) -> Any:
    """A hashable plan of the tree, static fields and operators included, for a compiled call.

    Its numbers go to `leaves`, so that no program embeds them.
    """
    return _flatten(tree, leaves, {})


def unflatten(plan: Any, leaves: Iterator[Any]) -> Any:
    return _build(plan, leaves, [])


def _flatten(tree: Any, leaves: list[Any], seen: dict[int, int]) -> Any:
    if isinstance(tree, np.number) or _is_leaf(tree):
        leaves.append(tree)
        return None
    kind = type(tree)
    if kind in (tuple, list):
        return kind, tuple([_flatten(item, leaves, seen) for item in tree])
    if kind is dict:
        return dict, tuple([(key, _flatten(item, leaves, seen)) for key, item in tree.items()])
    if kind is functools.partial:
        return kind, tree.func, _flatten(tree.args, leaves, seen)
    is_record = hasattr(kind, "__dataclass_fields__")
    if not (is_record or kind.__module__.startswith("ampkit")) or isinstance(tree, enum.Enum):
        return "constant", tree
    if not is_record:  # an operator and its factorisation refer to each other
        if id(tree) in seen:
            return "again", seen[id(tree)]
        seen[id(tree)] = len(seen)
    return "object", kind, _flatten(dict(sorted(vars(tree).items())), leaves, seen)


def _build(plan: Any, leaves: Iterator[Any], made: list[Any]) -> Any:
    match plan:
        case None:
            return next(leaves)
        case "constant", value:
            return value
        case "again", index:
            return made[index]
        case "object", kind, fields:
            instance = object.__new__(kind)
            if not hasattr(kind, "__dataclass_fields__"):
                made.append(instance)
            vars(instance).update(_build(fields, leaves, made))
            return instance
        case _, function, args:
            return functools.partial(function, *_build(args, leaves, made))
    kind, items = plan
    if kind is dict:
        return {key: _build(item, leaves, made) for key, item in items}
    return kind(_build(item, leaves, made) for item in items)
