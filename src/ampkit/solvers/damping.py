"""Damping: a weighted mean of the new message and the old."""

import numpy as np

from ampkit.compute.jit.fusion import fuse
from ampkit.compute.tree import map_leaves
from ampkit.compute.types import Operand


def mix(new: Operand, old: Operand, damping: Operand) -> Operand:
    return new * (1 - damping) + old * damping


def _mixed(new: Operand, old: Operand, damping: Operand) -> tuple[Operand]:
    return (mix(new, old, damping),)


def damp[T](new: T, old: T, damping: Operand | None) -> T:
    """Every array of a message. None is no damping, which spares the pass."""

    def leaf(a: Operand, b: Operand) -> Operand:
        return fuse(_mixed, a, b, damping)[0] if np.ndim(a) else mix(a, b, damping)

    return new if damping is None else map_leaves(leaf, new, old)
