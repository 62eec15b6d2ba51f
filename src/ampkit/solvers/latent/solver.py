"""Run from several starts, since a network's posterior can have many modes."""

from typing import Any

import numpy as np

from ampkit.compute.precision import narrowed
from ampkit.compute.random import probe_generator
from ampkit.compute.tree import evolve, interleave, map_leaves, take
from ampkit.compute.types import Array, Operand
from ampkit.solvers.calibration.modes import WIDENINGS, Modes
from ampkit.solvers.calibration.verdict import Run
from ampkit.solvers.interface import ENDINGS, Observer, Outcome, Start
from ampkit.solvers.iterate import iterate
from ampkit.solvers.latent.iteration import step
from ampkit.solvers.latent.network import modes_size, work
from ampkit.solvers.latent.start import first_state
from ampkit.solvers.latent.state import LatentState, LatentSteps
from ampkit.solvers.policy import Policy
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.state import Estimate, Problem

CHEAP_WORK = 1e8
_MOST_STARTS, _COSTLY_STARTS = 12, 4
_MOST_ENTRIES = 2**20  # in a layer's modes, over the problems that run together
_SHARE_OF_STEPS = 5  # a start may use max_iter over this


def _one(outcome: Outcome, k: int) -> Outcome:
    rest = take(evolve(outcome, history=None), [k]) if len(outcome.status) > 1 else outcome
    return evolve(rest, history=outcome.history[: outcome.iterations[k] + 1, :, k])


def _gathered(outcomes: list[Outcome], like: Array) -> Outcome:
    """The outcomes as one batch, in the precision of `like`."""
    history = np.full((max(len(each.history) for each in outcomes), 4, len(outcomes)), np.nan)
    for k, each in enumerate(outcomes):
        history[: len(each.history), :, k] = each.history
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in outcomes]) for name in ENDINGS
    }
    estimate = interleave([([k], each.estimate) for k, each in enumerate(outcomes)])
    estimate = map_leaves(lambda values: narrowed(np.asarray(values), like)[()], estimate)
    return Outcome(estimate, history=history, **columns)


def _widened(solver: LatentSteps, problem: Problem, attempt: int) -> Problem:
    """Learning cannot leave a latent prior that is far too narrow, so some restarts do."""
    latent = problem.prior.parts[0]
    if attempt not in WIDENINGS or not solver.learned.scale_of(latent):
        return problem
    return evolve(problem, prior=problem.prior.with_latent(latent.scaled(WIDENINGS[attempt])))


class LatentEp(LatentSteps):
    def init(self, problem: Problem, start: Start) -> tuple[LatentState, None]:
        return first_state(self, problem, start.guess), None

    def step(self, state: LatentState, damping: Operand | None) -> tuple[LatentState, Residuals]:
        return step(self, state, damping)

    def estimate(self, state: LatentState) -> Estimate:
        return state.estimate

    def solve(
        self, problem: Problem, start: Start, policy: Policy, observe: Observer | None
    ) -> Outcome:
        """If the policy allows, problems whose answer is unconfirmed start again elsewhere."""
        A, layers, starts = self.A, problem.prior.parts[1], 1
        if policy.retries:
            starts = _MOST_STARTS if work(A, layers) < CHEAP_WORK else _COSTLY_STARTS
            policy = evolve(policy, max_iter=policy.max_iter // _SHARE_OF_STEPS)

        def first(problems: Array) -> LatentState:
            return self.init(*take((problem, start), problems))[0]

        def search(problems: Array) -> list[Outcome]:
            searches = {index: Modes(policy.tol) for index in problems}
            pending, rng = problems, probe_generator()

            def watch(iteration: int, running: Array, estimate: Estimate) -> None:
                if observe:
                    observe(iteration, pending[running], estimate)

            unconfirmed: set[int] = set()
            for attempt in range(starts):
                left = policy.budget - max(searches[index].spent for index in pending)
                some = _widened(self, take(problem, pending), attempt) if attempt else None
                state = first(pending) if some is None else first_state(self, some, rng=rng)
                outcome = iterate(self, state, policy.within(left), watch)
                for k, index in enumerate(pending):
                    own = take(problem, [index]) if problem.batch > 1 else problem
                    searches[index].runs.append(Run(_one(outcome, k), own, A))
                unconfirmed -= set(pending)
                unconfirmed |= {index for index in pending if not searches[index].is_confirmed}
                pending = pending[
                    [k in unconfirmed and searches[k].spent < policy.budget for k in pending]
                ]
                if not len(pending):
                    break
            return [each.pooled(index not in unconfirmed) for index, each in searches.items()]

        # A callback is shown the whole batch at its first call.
        size = problem.batch if observe else max(1, _MOST_ENTRIES // modes_size(A, layers))
        groups = np.split(np.arange(problem.batch), range(size, problem.batch, size))
        with np.errstate(all="ignore"):  # a run that diverged is still judged
            outcomes = [each for group in groups for each in search(group)]
        return _gathered(outcomes, problem.power)
