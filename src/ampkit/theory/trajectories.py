"""The driver of state evolution: it follows any recursion, and gathers the result."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ampkit import checks
from ampkit.compute.types import Array
from ampkit.solvers.status import ConvergenceWarning

EXACT = 1e-14  # an error this far below the signal's power counts as exact recovery
_DIVERGED = 1e30  # times the signal's power
_MAX_ITER = 20_000
_TOLERANCE = 1e-8  # on the relative distance to the fixed point


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Entry t describes iterate t of ``recover(..., learn=False, damping=0)``; 0 is the start.

    If delta was an array, its axes come last in every field.

    Attributes
    ----------
    mse
        The mean squared error per entry.
    overlap
        The squared correlation of the iterate with the signal.
    layer_mse
        By iteration and layer, latent first. The last column is `mse`.
    block_mse
        By iteration and column block of a coupling. Their mean is `mse`.
    converged
        Whether the last entry is the fixed point.
    claimed_mse
        The solver's own estimate of `mse`, which is wrong under a wrong model.
    error_covariance
        Under a prior over rows, the q x q E[e e^H] by iteration. Otherwise None.
    """

    mse: Array
    overlap: Array
    layer_mse: Array
    block_mse: Array
    converged: Any
    claimed_mse: Array
    error_covariance: Array | None = None


class State(NamedTuple):
    """One iterate. The last axis of each array runs over the values of delta."""

    errors: Array  # by column block and layer, latent first
    claims: Array | None = None  # the solver's estimates of them, unless it is Bayes-optimal
    overlap: Array | None = None  # likewise
    covariance: Array | None = None  # q x q, between coupled columns


@dataclass(frozen=True)
class Recursion:
    """A state evolution, as the driver sees it."""

    states: Callable[[Array], Iterator[State]]  # for a vector of deltas, from the start, unending
    deltas: Array
    power: float  # of the signal
    is_vectorised: bool = False  # whether `states` takes more than one delta
    is_optimal: bool = True  # if not, steps cost ten times as much, and have two digits fewer
    finish: Callable[[Trajectory], Trajectory] = lambda trajectory: trajectory


def first[T](steps: Iterator[T], max_iter: int) -> Iterator[T]:
    """Iterates 0 to `max_iter`."""
    return islice(steps, checks.count("max_iter", max_iter, least=0) + 1)


def _progress(old: State, new: State, exact: float) -> tuple[Array, Array]:
    """For each delta: the largest relative change in a step, and the error that is left."""
    step, left = np.abs(new.errors - old.errors), new.errors[:, -1].max(axis=0)
    if old.claims is None or new.claims is None:
        change = step / (new.errors + EXACT * exact)
        return change.max(axis=(0, 1)), np.maximum(left, old.errors[:, -1].max(axis=0))
    # A claim can grow without end while the error rests, as under a low soft threshold.
    before = old.errors / (old.errors + np.abs(old.claims) + exact)
    after = new.errors / (new.errors + np.abs(new.claims) + exact)
    return np.maximum(step / (new.errors + exact), np.abs(after - before)).max(axis=(0, 1)), left


def _follow(recursion: Recursion, deltas: Array, max_iter: int | None) -> tuple[list[State], Array]:
    """The states until they settle, diverge or run out, and whether the last are fixed points."""
    limit = _MAX_ITER // (1 if recursion.is_optimal else 10) if max_iter is None else max_iter
    tolerance, exact = _TOLERANCE * (1 if recursion.is_optimal else 100), EXACT * recursion.power
    path: list[State] = []
    settled, change = np.zeros(len(deltas), bool), np.zeros(len(deltas))
    for state in first(recursion.states(deltas), limit):
        # No posterior mean does worse than the prior's mean.
        if not (recursion.is_optimal or state.errors[:, -1].max() < _DIVERGED * recursion.power):
            endless = np.full_like(state.errors, np.inf)
            lost = State(endless, endless, np.zeros(len(deltas)))
            count = 1 if max_iter is None else limit + 1 - len(path)
            return path + [lost] * count, np.zeros_like(settled)
        if path:
            previous, (change, left) = change, _progress(path[-1], state, exact)
            # Near a threshold the steps are tiny for a long time: extrapolate those still to come.
            settled |= change * previous < tolerance * (previous - change)
            settled |= (change <= 1e-4 * tolerance) | (left < exact)
        path.append(state)
        if max_iter is None and settled.all():
            break
    return path, settled


def drive(recursion: Recursion, max_iter: int | None) -> Trajectory:
    """Follow a recursion for `max_iter` steps, or else to its fixed point, at each delta."""
    deltas = recursion.deltas
    parts = deltas.reshape(1 if recursion.is_vectorised else deltas.size, -1)
    paths, flags = zip(*(_follow(recursion, part, max_iter) for part in parts), strict=True)
    times = np.arange(max(map(len, paths)))

    def gathered(name: str) -> Array | None:
        """With delta's axes last. A path that ends early keeps its last value."""
        if getattr(paths[0][0], name) is None:
            return None
        each = (np.array([getattr(state, name) for state in path]) for path in paths)
        joined = np.concatenate([values.take(times, 0, mode="clip") for values in each], axis=-1)
        return joined.reshape(joined.shape[:-1] + deltas.shape)

    errors, claims, overlap, covariance = map(gathered, State._fields)
    assert errors is not None
    mse, settled = errors[:, :, -1].mean(axis=1), np.concatenate(flags).reshape(deltas.shape)
    if max_iter is None and (slow := deltas[~settled & ~np.isinf(mse[-1])]).size:
        warnings.warn(
            f"State evolution has not settled in {len(times) - 1} steps: delta = {slow[0]:g} "
            "is next to a threshold, or the iteration oscillates. A larger max_iter goes further, "
            "and under the true model theory.fixed_points gives the limit.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return Trajectory(
        mse=mse,
        overlap=np.maximum(1 - mse / recursion.power, 0) if overlap is None else overlap,
        layer_mse=errors.mean(axis=1),
        block_mse=errors[:, :, -1],
        converged=settled if deltas.ndim else settled.item(),
        claimed_mse=mse if claims is None else claims[:, 0, -1],
        error_covariance=covariance,
    )
