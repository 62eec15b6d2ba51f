"""Follow a recursion to its fixed point, and gather the paths for several values of delta."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute.types import Array
from ampkit.solvers.status import ConvergenceWarning
from ampkit.theory.recursions import EXACT

_MAX_ITER = 20_000
_TOLERANCE = 1e-8  # on the relative distance to the fixed point


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Entry t describes iterate t of ``recover(..., learn=False, damping=0)``; 0 is the start.

    If delta was an array, its axes come last in every field.
    """

    mse: Array
    overlap: Array  # squared correlation of the iterate with the signal
    layer_mse: Array  # by iteration and layer, latent first; the last column is mse
    block_mse: Array  # by iteration and column block of a coupling; their mean is mse
    converged: Any  # whether the last entry is the fixed point
    claimed_mse: Array = None  # the solver's own estimate of mse, wrong under a wrong model
    error_covariance: Array = None  # under a prior over rows: by iteration, the q x q E[e e^H]

    def __post_init__(self) -> None:
        if self.claimed_mse is None:
            object.__setattr__(self, "claimed_mse", self.mse)


def settle(tables: Iterator[Array], power: float, max_iter: int | None) -> tuple[Array, Array]:
    """Errors by iteration, block, layer and delta, and whether the last are fixed points."""
    steps = _MAX_ITER if max_iter is None else checks.count("max_iter", max_iter, least=0)
    path = [next(tables)]
    converged, change = np.zeros(path[0].shape[-1], bool), 0.0
    while len(path) <= steps and not (max_iter is None and converged.all()):
        old, new = path[-1], next(tables)
        path.append(new)
        previous, change = change, (np.abs(new - old) / (new + EXACT**2 * power)).max(axis=(0, 1))
        # Near a threshold the steps are tiny for a long time: extrapolate those still to come.
        converged |= (change * previous < _TOLERANCE * (previous - change)) | (change <= 1e-12)
        converged |= np.maximum(old[:, -1], new[:, -1]).max(axis=0) < EXACT * power
    return np.array(path), converged


def side_by_side(runs: list[tuple[Array, Array]], deltas: Array) -> tuple[Array, Any]:
    """Paths with delta's axes last, and which settled. One that ends early keeps its last value."""
    times = np.arange(max(len(path) for path, _ in runs))
    joined = np.concatenate([path.take(times, axis=0, mode="clip") for path, _ in runs], axis=-1)
    converged = np.concatenate([converged for _, converged in runs]).reshape(deltas.shape)
    return joined.reshape(joined.shape[:-1] + deltas.shape), (
        converged if deltas.ndim else converged.item()
    )


def warn_if_unsettled(converged: Any, deltas: Array, advice: str, stacklevel: int) -> None:
    if not np.all(converged):
        warnings.warn(
            f"State evolution has not settled in {_MAX_ITER} steps: delta = "
            f"{deltas.flat[np.argmin(converged)]:g} is next to a threshold. {advice}",
            ConvergenceWarning,
            stacklevel=stacklevel + 1,
        )
