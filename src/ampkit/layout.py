"""Between users' shapes and the (batch, rows, columns) arrays that solvers hold."""

import math

import numpy as np

from ampkit.compute.device import contiguous
from ampkit.compute.types import Array, Shape


def grid(shape: Shape) -> tuple[int, int]:
    """The (rows, columns) in which solvers hold an array of this shape."""
    return (1, shape[0]) if len(shape) == 1 else (shape[0], math.prod(shape[1:]))


def to_grid(name: str, values: Array, shape: Shape) -> tuple[Array, bool]:
    """A user's array as (batch, rows, columns), and whether it had a trailing batch axis."""
    batched = values.shape != shape
    if batched and values.shape[:-1] != shape:
        raise ValueError(
            f"{name} must have shape {shape}, or that plus a last axis for a batch, "
            f"found {values.shape}"
        )
    stacked = np.moveaxis(values, -1, 0) if batched else values
    return contiguous(stacked).reshape(-1, *grid(shape)), batched


def from_grid(values: Array, shape: Shape, batched: bool) -> Array:
    """The inverse of `to_grid`."""
    return np.moveaxis(values.reshape(-1, *shape), 0, -1) if batched else values.reshape(shape)


def regrid(values: Array, source: Shape, target: Shape) -> Array:
    """Values that broadcast over shape `source`, as they are once that is reshaped to `target`."""
    if source == target or np.shape(values)[1:] in ((), (1, 1)):
        return values
    return np.broadcast_to(values, (len(values), *grid(source))).reshape(-1, *grid(target))


def check_chain(taker: str, taken: Shape, giver: str, given: Shape) -> None:
    """Raise ValueError unless one shape is the other with some axes merged."""
    cuts = [set(np.cumprod(shape).tolist()) - {1} for shape in (taken, given)]
    if math.prod(taken) != math.prod(given) or not (cuts[0] <= cuts[1] or cuts[1] <= cuts[0]):
        raise ValueError(
            f"{taker} takes {math.prod(taken)} entries in shape {taken}, but {giver} gives "
            f"{math.prod(given)} in shape {given}"
        )
