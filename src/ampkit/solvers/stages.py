"""One run in two stages: a cheap method comes near the answer, and an accurate one finishes."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ampkit.compute.tree import choose, evolve, take
from ampkit.compute.types import Array
from ampkit.solvers.interface import Observer, Outcome, Start
from ampkit.solvers.measurement.active import Crowded
from ampkit.solvers.measurement.factor import MeasurementFactor
from ampkit.solvers.policy import Policy
from ampkit.solvers.state import Estimate, Problem, State
from ampkit.solvers.sweep import MessagePassing

_MOST_ROUGH_STEPS = 60
_GAIN = 0.85  # a step should bring the error or the residual down to this share of its least
_PATIENCE = 2  # steps that do not
_ENOUGH = 1e-6  # of the first error: what single precision can be trusted with
_NEARLY_BEST, _BLOWUP = 1.2, 5  # times the least residual


@dataclass(frozen=True)
class Finished(Outcome):
    method: str  # of the last stage


@dataclass(frozen=True)
class _Resumable(Estimate):
    state: State


@dataclass(frozen=True)
class _FirstStage(MessagePassing):
    """The loop returns each problem's best estimate, and this one brings its state along."""

    def estimate(self, state: State) -> Estimate:
        plain = super().estimate(state)
        return _Resumable(plain.beliefs, plain.prior, plain.channel, state)


@dataclass(frozen=True)
class TwoStages(MessagePassing):
    """`measurement` stands for A and its channel. The stages bring their own methods."""

    first: Callable[[], MeasurementFactor]  # built here, so that its memory is soon freed
    # Named methods, given the first one's state and whether it stayed stable. Each takes over from
    # that state if the one before finds the posterior too dense.
    finishers: Callable[[State, bool], Iterable[tuple[str, MeasurementFactor]]]

    def solve(
        self, problem: Problem, start: Start, policy: Policy, observe: Observer | None
    ) -> Outcome:
        solver: MessagePassing = _FirstStage(self.prior, self.first())
        state, overlap = solver.init(problem, start)
        state, is_stable, before, history = _while_gaining(solver, state, policy, observe)
        done = len(history) - 1
        del solver
        rest = replace(policy, max_iter=policy.max_iter - done)

        def watch(iteration: int, running: Array, estimate: Estimate) -> None:
            if observe and iteration:
                observe(done + iteration, running, estimate)

        for name, measurement in self.finishers(state, is_stable):
            solver = MessagePassing(self.prior, measurement)
            messages = tuple(map(measurement.method.resumed, state.measured.messages))
            resumed = State(state.denoised, evolve(state.measured, messages=messages))
            with suppress(Crowded):
                outcome = _joined(before, history, solver.run(resumed, rest, observe and watch))
                return Finished(**vars(solver.calibrated(problem, outcome, overlap)), method=name)
        raise AssertionError("the last method never gives up")


def _joined(before: Array, earlier: Array, outcome: Outcome) -> Outcome:
    """The outcome, after each problem's steps `before` it and their history."""
    iterations = before + outcome.iterations
    history = np.full((iterations.max() + 1, *earlier.shape[1:]), np.nan)
    for k, (first, second) in enumerate(zip(before, outcome.iterations, strict=True)):
        history[: first + 1, :, k] = earlier[: first + 1, :, k]
        history[first + 1 : first + second + 1, :, k] = outcome.history[1 : second + 1, :, k]
    return evolve(outcome, iterations=iterations, spent=iterations, history=history)


def _while_gaining(
    solver: MessagePassing, state: State, policy: Policy, observe: Observer | None
) -> tuple[State, bool, Array, Array]:
    """Each problem's best state, whether all were stable, their steps, and the history.

    A first stage need not settle: one that crawls or oscillates has done what it can.
    """
    one_step, batch = Policy(1, 0.0, 0.0), len(state.denoised.outgoing.x)
    least, idle, steps = np.full((2, batch), np.inf), np.zeros(batch), np.zeros(batch, int)
    best, is_stable = state, True
    history: list[Array] = []
    if observe:
        observe(0, np.arange(batch), solver.estimate(state))
    for step in range(1, min(_MOST_ROUGH_STEPS, (policy.max_iter + 1) // 2) + 1):
        if not (running := idle < _PATIENCE).any():
            break
        outcome: Any = solver.run(state, one_step, None)
        history += list(outcome.history[bool(history) :])
        state, now = outcome.estimate.state, np.array([outcome.history[1, 0], outcome.residual])
        idle = np.where(running & (now < _GAIN * least).any(axis=0), 0, idle + 1)
        idle[now[0] < _ENOUGH * history[0][0]] = _PATIENCE
        least, steps = np.fmin(least, now), steps + running
        is_best = running & (now[1] < _NEARLY_BEST * least[1])
        best = choose(is_best[:, None, None], state, best)
        is_stable &= bool(np.all((now[1] < _BLOWUP * least[1])[running]))
        if observe:
            observe(step, np.flatnonzero(running), take(solver.estimate(state), running))
    return best, is_stable, steps, np.array(history)
