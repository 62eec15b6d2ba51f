"""Checks on the entrywise functions that users supply."""

import inspect
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute.types import Array


def check_function(name: str, function: Any, arguments: tuple[str, ...]) -> None:
    expected = f"{name} must be a function of ({', '.join(arguments)})"
    # A ufunc would take a further argument for its output.
    if not callable(function) or (
        isinstance(function, np.ufunc) and function.nin != len(arguments)
    ):
        raise TypeError(f"{expected}, found {function!r}")
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise TypeError(f"{expected}, found one of {inspect.signature(function)}") from None
    except ValueError:  # compiled functions need not have a signature
        pass


def returned(name: str, values: Any, argument: Array) -> Array:
    """What a user's entrywise function gave for this argument, checked."""
    values = checks.array(f"the result of {name}", values)
    if values.shape not in ((), argument.shape):
        raise ValueError(
            f"{name} must return an array of its argument's shape {argument.shape}, "
            f"found {values.shape}"
        )
    if np.iscomplexobj(values) and not np.iscomplexobj(argument):
        raise ValueError(f"{name} must return real values for a real model, found complex ones")
    if not (good := np.broadcast_to(np.isfinite(values), argument.shape)).all():
        raise ValueError(f"{name} must be finite, but is not at {argument[~good][0]:g}")
    return np.broadcast_to(values.astype(np.result_type(argument), copy=False), argument.shape)
