"""Conjugate gradients on a batch, whose problems share each product but stop one by one."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from ampkit.compute import threads
from ampkit.compute.types import Array

_MOST_FOR_ONE_THREAD = 10_000  # entries: OpenBLAS shares out longer dot products


def inner(a: Array, b: Array) -> Array:
    """Re(conj(a) . b) along the last axis, which is kept."""
    # BLAS's threads would spin on afterwards, and starve those of the next product.
    with threads.single_threaded_blas if a.shape[-1] > _MOST_FOR_ONE_THREAD else nullcontext():
        return np.vecdot(a, b).real[..., None]


def _inner(a: Array, b: Array) -> Array:
    return inner(a.reshape(len(a), 1, -1), b.reshape(len(b), 1, -1))


def conjugate_gradients(
    product: Callable[[Array, Array], Array], target: Array, start: Array, rtol: float, steps: int
) -> Array:
    """x with product(x, problems) = target, for positive definite maps. A bad start is ignored."""
    running, size = np.arange(len(target)), _inner(target, target)
    residual = target - product(start, running)
    helps = _inner(residual, residual) < size
    x, residual = np.where(helps, start, 0), np.where(helps, residual, target)
    found, direction, square = x, residual.copy(), _inner(residual, residual)
    for _ in range(steps):
        if not (unfinished := (square > rtol**2 * size).ravel()).all():
            found[running] = x
            carried = (running, size, x, residual, direction, square)
            running, size, x, residual, direction, square = (v[unfinished] for v in carried)
            if not len(running):
                break
        image = product(direction, running)
        length = square / _inner(direction, image)
        x += length * direction
        residual -= length * image
        square, previous = _inner(residual, residual), square
        direction *= square / previous
        direction += residual
    found[running] = x
    return found
