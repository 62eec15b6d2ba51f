"""Carry out a plan: hand the problems that one solver fails on to the next."""

from contextlib import nullcontext

import numpy as np

from ampkit.compute.jit import fusion
from ampkit.compute.process import threads
from ampkit.compute.tree import interleave, take
from ampkit.compute.types import Array
from ampkit.priors import Entrywise, Structured
from ampkit.recovery.plan import Attempt, Plan
from ampkit.recovery.problem import Prepared
from ampkit.solvers.calibration.misfit import no_worse_than_zero, with_residuals_tested
from ampkit.solvers.interface import ENDINGS, Observer, Outcome, Start
from ampkit.solvers.policy import Policy
from ampkit.solvers.sampling.refinement import with_other_modes
from ampkit.solvers.state import Estimate
from ampkit.solvers.status import Status

_WORTH_RETRYING = [
    Status.MAX_ITER,
    Status.DIVERGED,
    Status.MODEL_MISMATCH,
    Status.UNSUITABLE_MATRIX,
]


def _improve(old: Outcome, problems: Array, new: Outcome) -> tuple[Outcome, bool]:
    """The old outcome with those of the retried problems that did better, and whether any did."""
    old_mse, new_mse = old.estimate.mse(), new.estimate.mse()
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
    merged = {name: getattr(old, name).copy() for name in ENDINGS}
    for name, values in merged.items():
        values[replaced] = getattr(new, name)[better]
    length = merged["iterations"].max() + 1
    history = np.full((length, *old.history.shape[1:]), np.nan)
    history[: len(old.history)] = old.history[:length]
    history[..., replaced] = np.nan
    history[: len(new.history), :, replaced] = new.history[:length, :, better]
    return Outcome(interleave(parts), history=history, **merged), True


def _after_message_passing(
    policy: Policy, prepared: Prepared, outcome: Outcome, used: list[str]
) -> Outcome:
    """Look for other modes, and test the residuals. GAMP runs only where A mixes x at random."""
    A, problem, learned = prepared.operator, prepared.problem, prepared.learned
    prior, by_gamp = prepared.call.prior, used == ["gamp"]
    # A user who sets the damping or a small budget wants that run.
    if not (policy.retries and isinstance(prior, Entrywise | Structured)):
        return outcome
    if (
        policy.is_thorough
        and isinstance(prior, Entrywise)
        and not (by_gamp or A.has_orthogonal_columns)
    ):
        outcome = with_other_modes(A, problem, learned, outcome, "ep" not in used)
    if not problem.channel.is_linear:
        return outcome
    is_modelled = learned.scale_of(problem.prior.parts[0]) and A.is_shared and not by_gamp
    outcome = no_worse_than_zero(
        A, problem, outcome, (outcome.status != Status.CONVERGED) | is_modelled
    )
    return with_residuals_tested(A, problem, outcome, by_gamp) if learned.noise else outcome


def carry_out(
    plan: Plan, prepared: Prepared, start: Start, observe: Observer | None
) -> tuple[Outcome, str, str]:
    """The outcome, the solvers that it came from, and why they ran."""
    (first, *others), reason, batch = plan.attempts, plan.reason, prepared.problem.batch

    def run(attempt: Attempt, problems: Array, budget: float) -> Outcome:
        def watch(iteration: int, running: Array, estimate: Estimate) -> None:
            if observe:
                observe(iteration, problems[running], estimate)

        solver, policy = attempt.solver().select(problems), attempt.policy.within(budget)
        return solver.solve(
            prepared.some(problems), take(start, problems), policy, observe and watch
        )

    as_a_whole = prepared.batched or prepared.problem.channel.is_costly
    blas = threads.single_threaded_blas if plan.is_small else nullcontext()
    with blas, fusion.for_batch(batch * max(prepared.operator.shape) * as_a_whole):
        outcome = run(first, np.arange(batch), first.policy.budget)
        used = [first.finisher(outcome)]
        spent = outcome.spent.astype(float)
        for attempt in others:
            left = attempt.policy.budget - spent
            failed = np.flatnonzero(np.isin(outcome.status, _WORTH_RETRYING) & (left > 0))
            if not len(failed):
                break
            retried = run(attempt, failed, left[failed].min())
            name = attempt.finisher(retried)
            spent[failed] += retried.spent
            outcome, improved = _improve(outcome, failed, retried)
            ending = f"so {name.upper()} ran" if improved else f"nor did {name.upper()}"
            reason += f"; {first.name.upper()} did not converge, {ending}"
            if improved:
                used = [name] if len(failed) == batch else [*used, name]
    outcome = _after_message_passing(plan.attempts[-1].policy, prepared, outcome, used)
    reason += "; columns are coherent, so supports were sampled" * bool(outcome.sampled)
    return outcome, "+".join(used), reason
