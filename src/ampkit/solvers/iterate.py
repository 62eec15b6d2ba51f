"""The one loop: it owns stopping, damping, the history, and each problem's status."""

from typing import Any

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.tree import interleave, take
from ampkit.compute.types import Array, Operand
from ampkit.priors import Entrywise
from ampkit.solvers.interface import Observer, Outcome, Solver
from ampkit.solvers.policy import Policy
from ampkit.solvers.progress import Progress, per_problem
from ampkit.solvers.state import Estimate, rounding_error
from ampkit.solvers.status import Status

_NEARLY_BEST = 1.2  # times the least residual: a later iterate within this is preferred
_FEW = 16  # entries
_PATIENCE = 20  # iterations without gain, once the error is below its target


def _is_spread(x: Array) -> Operand:
    """Whether its size comes from many entries that differ, and not from a few or an offset."""
    squares = ew.abs2(x) / ew.average(ew.abs2(x))
    entries, level = x[0].size / ew.average(squares * squares), ew.abs2(ew.average(x))
    entries, level = per_problem(entries, level / ew.average(ew.abs2(x)))
    return (entries > _FEW) & (level < 0.99)


def iterate(solver: Solver, state: Any, policy: Policy, observe: Observer | None = None) -> Outcome:
    """Iterate until each problem has settled, diverged or used up its steps."""
    estimate = solver.estimate(state)
    batch, tol, gain = len(estimate.signal.x), policy.tol, solver.operator.gain
    mse, noise = per_problem(ew.average(estimate.signal.var), estimate.channel.var)
    progress, older_x = Progress(mse), estimate.signal.x
    first_damping = solver.first_damping if policy.damping is None else policy.damping
    running, damping = np.arange(batch), np.full(batch, first_damping)
    status = np.full(batch, Status.MAX_ITER, object)
    iterations, best = np.zeros(batch, int), np.zeros(batch, int)
    residual, remaining, kurtosis = np.full(batch, np.inf), np.zeros(batch), np.ones(batch)
    live = np.ones(batch, bool)  # which of the problems in the state have not ended
    kept, history = {0: (running, estimate)}, [(running, live, progress, damping)]
    rounding = rounding_error(state.floor)
    # Stated noise sets the final error. Otherwise it falls for ever, and tol says where to stop.
    noisy = (noise > 0) & (not solver.learned.noise)
    relative = np.where(noisy, rounding, max(0.25 * tol**4, 20 * rounding))[()]
    target = (relative, 10 * rounding * mse)  # the second is for a signal that is zero
    # What looks like faint noise may be entries far below a few large ones. Then the run goes on
    # for as long as it gains.
    may_hide = solver.learned.noise and estimate.channel.is_linear
    deeper = (
        max(0.25 * tol**10, 20 * rounding)
        if may_hide and isinstance(estimate.prior, Entrywise)
        else 0
    )
    if observe:
        observe(0, running, estimate)

    for iteration in range(1, policy.max_iter + 1):
        old_x, damped = estimate.signal.x, iteration > 1 and ew.any_nonzero(damping)
        with np.errstate(all="ignore"):
            weight = (
                ew.average(damping.astype(state.floor.dtype)[:, None, None]) if damped else None
            )
            state, residuals = solver.step(state, weight)
            estimate = solver.estimate(state)
            progress = progress.after(estimate, old_x, older_x, residuals, gain)
            solved = progress.solved(*target, gain)
            done = solved
            if deeper and ew.any_nonzero(solved):
                done = solved & ((progress.stalled > _PATIENCE) | (iteration == policy.max_iter))
                done = done | progress.solved(deeper, target[1], gain)
                done = done | (solved & _is_spread(estimate.signal.x))
            finished = (done | progress.settled(tol, rounding)) & ~progress.diverged & (tol > 0)
        finished, diverged = finished & live, progress.diverged & live
        history.append((running, live, progress, damping))
        if policy.is_adaptive:
            damping = progress.damping_after(damping)
        older_x = old_x

        # The residual speaks for the estimate that went in, and on trust for the last one.
        fine = ((progress.residual < _NEARLY_BEST * progress.least_residual) | (tol == 0)) & live
        best[running[fine]] = iteration - 1
        if iteration == policy.max_iter:
            best[running[fine & ~diverged]] = iteration
        kept = {t: kept[t] for t in kept.keys() & set(best.tolist())}
        kept[iteration] = (running, estimate)
        active = running[live]
        iterations[active], residual[active] = iteration, take(progress.least_residual, live)
        kurtosis[active] = take(progress.kurtosis, live)
        if observe:
            observe(iteration, active, estimate if live.all() else take(estimate, live))

        ended = finished | diverged
        if ew.any_nonzero(ended):
            with np.errstate(all="ignore"):
                wrong = progress.contradicts_model(estimate.signal, solved)
                remaining[running[finished]] = take(np.nan_to_num(progress.remaining), finished)
            best[running[finished]] = iteration
            status[running[finished]] = Status.CONVERGED
            status[running[finished & wrong]] = Status.MODEL_MISMATCH
            status[running[diverged]] = Status.DIVERGED
            live = live & ~ended
            if not live.any():
                break
            if 1 - live.mean() >= policy.drop_share:
                solver = solver.select(live)
                carried = (state, progress, older_x, running, damping, target, live)
                state, progress, older_x, running, damping, target, live = take(carried, live)
                estimate = solver.estimate(state)

    table = np.full((len(history), 4, batch), np.nan)
    for row, (running, live, progress, damping) in zip(table, history, strict=True):
        for line, values in zip(
            row, (progress.mse, progress.step, progress.misfit, damping), strict=True
        ):
            line[running] = values
        row[:, running[~live]] = np.nan
    endings = (status, iterations, iterations, residual, remaining, kurtosis)
    return Outcome(_assemble(kept, best), *endings, table)


def _assemble(kept: dict[int, tuple[Array, Estimate]], best: Array) -> Estimate:
    """One estimate in which each problem comes from its own best iteration."""
    chosen = [
        (index, best[index] == t, estimate) for t, (index, estimate) in kept.items() if t in best
    ]
    return interleave(
        [
            (index[wanted], take(estimate, wanted) if len(chosen) > 1 else estimate)
            for index, wanted, estimate in chosen
        ]
    )
