"""Choose a solver for the matrix, and hand the problems that it fails on to the next."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ampkit import doubts
from ampkit.compute import elementwise as ew
from ampkit.compute import fusion, threads
from ampkit.compute.device import NeedsHost
from ampkit.compute.matrix import MOST_LANES
from ampkit.compute.tree import interleave, take
from ampkit.compute.types import Array
from ampkit.observers import Observer
from ampkit.operators import Operator
from ampkit.operators.convert import sparse_if_possible
from ampkit.operators.norms import MOST_CORRELATION
from ampkit.preparation import Prepared
from ampkit.solvers import ep, gamp, latent, loop, resident, rows, vamp
from ampkit.solvers.loop import Outcome
from ampkit.solvers.state import Estimate, Exchange, Solver
from ampkit.solvers.status import Status

# (solver, problems) -> (first state, the spectral start's overlap)
Start = Callable[[Solver, Array], tuple[Any, Array | None]]

_PHASELESS_BLOCKS = 4
_MOST_EP_WORK = 2e10  # min(n, d)^2 max(n, d): about a third of a second an iteration
_MOST_EP_ENTRIES = 2**25
_FEWEST_FOR_GAMP = 100  # rows or columns
_FEWEST_FOR_TALL_GAMP = 24  # columns, in a stack
_MOST_ENTRIES_OF_CHEAP_STACK = 2**20
_GAMP_ITERATIONS_IN_STACK = 40  # after which EP finishes the stragglers sooner
_DROP_SHARE = 0.15  # dropping problems from a stack copies about as much as this share computes
_ROWS_PER_COLUMN = 6  # that GAMP needs under a prior over rows
_ITERATIONS_BEFORE_FALLING_BACK = 100
_WORTH_RETRYING = [
    Status.MAX_ITER,
    Status.DIVERGED,
    Status.MODEL_MISMATCH,
    Status.UNSUITABLE_MATRIX,
]


def _network_candidates(prepared: Prepared) -> tuple[list[str], str]:
    A, layers = prepared.operator, prepared.prior.parts[1]
    if prepared.joint is not None:
        return ["gamp"], "the prior is a network"
    work = latent.work(A, layers)
    is_cheap = work < latent.CHEAP_WORK
    if any(layer.W.correlation > MOST_CORRELATION for layer in layers):
        if work > _MOST_EP_WORK:
            return ["gamp"], "the network's latent and noisy layers are too large for EP"
        return ["ep"], "the network's weights do not look independent"
    if is_cheap and layers[0].W.shape[1] < _FEWEST_FOR_GAMP:
        return ["ep"], "the latent is too small for the averages that GAMP takes"
    if A.suits_gamp:
        return ["gamp", "ep"][: 1 + is_cheap], "the network's weights and A look independent"
    return ["ep"] if is_cheap else ["vamp", "gamp"], "A's entries do not look independent"


def _stack_candidates(prepared: Prepared, patient: bool) -> tuple[list[str], str]:
    A, (n, d) = prepared.operator, prepared.operator.shape
    robust = "vamp" if prepared.channel.is_symmetric else "ep"
    if min(n, d) < _FEWEST_FOR_GAMP:
        is_cheap = len(prepared.unit) * n * d <= _MOST_ENTRIES_OF_CHEAP_STACK
        # Twice as many rows as columns leave GAMP the margin that its averages need.
        if is_cheap or d < _FEWEST_FOR_TALL_GAMP or n < 2 * d:
            return [robust], "the problems are too small for the averages that GAMP takes"
    # The few matrices that do not suit GAMP are known, and are handed on.
    if np.mean(A.suits_gamp) >= (0.5 if patient else 1):
        return ["gamp", robust], "the matrices' entries look independent"
    return [robust], "the matrices' entries do not look independent"


def _repays_sharing(A: Operator, batch: int, work: float) -> bool:
    """Whether VAMP's one factorisation should replace EP's, made for each problem and step."""
    return batch * work > _MOST_EP_WORK and not (A.has_twin_columns or A.is_spiky)


def _candidates(prepared: Prepared, patient: bool) -> tuple[list[str], str]:
    """Solvers to try in turn, and the reason for the first."""
    A, (n, d) = prepared.operator, prepared.operator.shape
    if not A.is_shared:
        return _stack_candidates(prepared, patient)
    if prepared.prior.parts[1]:
        return _network_candidates(prepared)
    if A.has_orthogonal_columns:
        return ["vamp"], "A has orthogonal columns"
    work = min(n, d) * n * d * (4 if A.dtype.kind == "c" else 1)
    if prepared.joint is not None:
        work *= len(prepared.unit)
    affordable = work <= _MOST_EP_WORK and n * d <= _MOST_EP_ENTRIES
    # A phaseless reading can be less certain than its belief, which VAMP's average makes up for.
    exact = affordable and not prepared.channel.is_symmetric
    robust = ["ep" if exact else "vamp"]
    if affordable and min(n, d) < _FEWEST_FOR_GAMP:
        names, reason = robust, "the problem is too small for the averages that GAMP takes"
    elif prepared.joint is not None and min(n, d) < _ROWS_PER_COLUMN * len(prepared.unit):
        names = ["vamp", "ep"][: 1 + exact] if A.suits_gamp else robust
        reason = "y has too many columns for the averages that GAMP takes"
    elif A.has_orthogonal_rows:
        names, reason = ["vamp", "ep"][: 1 + exact], "A has orthogonal rows"
    elif A.suits_gamp:
        names, reason = ["gamp", robust[0]], "A's entries look independent"
    else:
        names, reason = robust, "A's entries do not look independent"
        if not affordable and A.correlation < 2:
            names = ["vamp", "gamp"]
        elif exact and prepared.joint is None and _repays_sharing(A, len(prepared.unit), work):
            names, reason = ["vamp", "ep"], f"{reason}, and the problems can share a factorisation"
    return names, reason


def build_solver(prepared: Prepared, name: str, automatic: bool) -> Solver:
    A, layered = prepared.operator, bool(prepared.prior.parts[1])
    if layered and name != "gamp" and prepared.joint is not None:
        raise ValueError(f"solver must be 'gamp' for a Network over rows, found {name!r}")
    if layered and name == "ep":
        A = sparse_if_possible(A)  # which knows the variance that each pixel sends to its row
    exchanges: dict[str, Exchange] = {"gamp": gamp.exchange, "ep": ep.exchange}
    exchanges["vamp"] = (
        vamp.exchange_diagonal if A.has_orthogonal_columns else vamp.exchange_factorised
    )
    solves = exchanges[name] in (ep.exchange, vamp.exchange_factorised)
    blocks: list[Operator] = [A]
    if automatic and not solves:
        # Phase retrieval oscillates unless it is damped or, better, split into blocks.
        if prepared.channel.is_symmetric:
            blocks = A.blocks(_PHASELESS_BLOCKS)
        elif not layered:  # every block would cross the layers again
            # A pass by columns is a kernel's. For BLAS, blocks of rows are better in any order.
            by_blas = prepared.joint is not None or len(prepared.unit) > MOST_LANES
            blocks = [A] if A.by_columns and not by_blas else A.blocks(1)
    return Solver(name, A, tuple(blocks), exchanges[name], prepared.learn, automatic, solves)


def observe_some(
    observe: Observer, problems: Array, iteration: int, running: Array, estimate: Estimate
) -> None:
    observe(iteration, problems[running], estimate)


def _improve(old: Outcome, problems: Array, new: Outcome, joint: bool) -> tuple[Outcome, bool]:
    """The old outcome with those of the retried problems that did better, and whether any did."""
    old_mse, new_mse = (np.ravel(ew.average(o.estimate.signal.var)) for o in (old, new))
    if joint:
        old_mse, new_mse = (np.full_like(mse, mse.mean()) for mse in (old_mse, new_mse))
    usable = np.isin(new.status, [Status.MAX_ITER, Status.MODEL_MISMATCH])
    fit_better = (
        usable & (new.residual < 0.7 * old.residual[problems]) & (new_mse < old_mse[problems])
    )
    better = (new.status == Status.CONVERGED) | fit_better
    if not better.any():
        return old, False
    replaced = problems[better]
    rest = np.setdiff1d(np.arange(len(old.status)), replaced)
    parts = [(replaced, take(new.estimate, better))] + [(rest, take(old.estimate, rest))] * bool(
        len(rest)
    )
    merged = {
        name: getattr(old, name).copy()
        for name in ("status", "iterations", "residual", "remaining")
    }
    for name, values in merged.items():
        values[replaced] = getattr(new, name)[better]
    length = merged["iterations"].max() + 1
    history = np.full((length, *old.history.shape[1:]), np.nan)
    history[: len(old.history)] = old.history[:length]
    history[..., replaced] = np.nan
    history[: len(new.history), :, replaced] = new.history[:length, :, better]
    return Outcome(interleave(parts), history=history, **merged), True


def _is_patient(settings: loop.Settings) -> bool:
    """A user who sets the damping or a small budget wants that run, not another."""
    ample = settings.max_iter >= _ITERATIONS_BEFORE_FALLING_BACK
    return settings.damping is None and settings.tol > 0 and ample


def solve(
    prepared: Prepared, name: str, settings: loop.Settings, start: Start, observe: Observer | None
) -> tuple[Outcome, str, str]:
    """The outcome, the solvers that it came from, and why they ran."""
    automatic, joint = settings.damping is None, prepared.rows()
    run: Callable[..., Outcome] = loop.run if joint is None else partial(rows.run, joint)
    run = resident.run if prepared.operator.place else run
    if is_stack := not prepared.operator.is_shared:
        settings = replace(settings, drop_share=max(settings.drop_share, _DROP_SHARE))

    def attempt(name: str, problems: Array) -> Outcome:
        if name == "ep" and prepared.operator.place:
            raise NeedsHost("factorises with LAPACK")
        solver = build_solver(prepared, name, automatic).select(problems)
        watch = partial(observe_some, observe, problems) if observe else None
        if name == "ep" and prepared.prior.parts[1]:
            return latent.run(
                solver,
                prepared.some(problems),
                lambda some: start(solver, problems[some])[0],
                settings,
                watch,
                _is_patient(settings),
            )
        state, overlap = start(solver, problems)
        budget = settings
        if name == "gamp" and names[1:] == ["ep"] and is_stack and _is_patient(settings):
            budget = replace(settings, max_iter=_GAMP_ITERATIONS_IN_STACK)
        outcome = run(solver, state, budget, watch)
        outcome = doubts.weigh(solver, prepared.some(problems), outcome, overlap)
        if joint:  # the columns stand or fall together
            outcome.status[:] = max(outcome.status, key=list(Status).index)
        return outcome

    names, reason = (
        _candidates(prepared, _is_patient(settings))
        if name == "auto"
        else ([name], "it was asked for")
    )
    n, d = prepared.operator.shape
    # On small matrices BLAS's threads only wake, spin and starve the kernels.
    is_small = is_stack and min(n, d) < _FEWEST_FOR_GAMP
    blas = threads.single_threaded_blas if is_small else nullcontext()
    with blas, fusion.for_batch(len(prepared.unit) * max(n, d) * prepared.batched):
        return try_in_turn(prepared, settings, attempt, names, reason)


def try_in_turn(
    prepared: Prepared,
    settings: loop.Settings,
    attempt: Callable[[str, Array], Outcome],
    names: list[str],
    reason: str,
) -> tuple[Outcome, str, str]:
    """Run the first solver, and each of the others on the problems that have failed so far."""
    (first, *others), joint = names, prepared.joint
    outcome, used = attempt(first, np.arange(len(prepared.unit))), [first]
    for following in others if _is_patient(settings) else []:
        failed = np.flatnonzero(np.isin(outcome.status, _WORTH_RETRYING))
        if len(failed):
            outcome, improved = _improve(outcome, failed, attempt(following, failed), bool(joint))
            reason += f"; {first.upper()} did not converge, " + (
                f"so {following.upper()} ran" if improved else f"nor did {following.upper()}"
            )
            if improved:
                used = [following] if len(failed) == len(outcome.status) else [*used, following]
    return outcome, "+".join(used), reason
