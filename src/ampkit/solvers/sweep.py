"""The one sweep: each block of rows in turn sends x a message, and x is denoised after each.

With one block this is the textbook iteration. With several, later blocks already see what earlier
ones found, which nearly halves the passes and leaves the fixed points alone. Updates in turn
are also the idea of Manoel, Krzakala, Tramel and Zdeborová, "Swept approximate message passing for
sparse estimation".
"""

from dataclasses import dataclass
from typing import Self

from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Operand
from ampkit.operators import Operator
from ampkit.solvers.calibration import calibrate
from ampkit.solvers.denoising.factor import PriorFactor
from ampkit.solvers.interface import Observer, Outcome, Solver, Start
from ampkit.solvers.iterate import iterate
from ampkit.solvers.measurement.factor import MeasurementFactor
from ampkit.solvers.policy import Learned, Policy
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.start.first import first_state
from ampkit.solvers.state import Estimate, Problem, State


@dataclass(frozen=True)
class MessagePassing(Solver):
    prior: PriorFactor
    measurement: MeasurementFactor

    @property
    def operator(self) -> Operator:
        return self.measurement.operator

    @property
    def learned(self) -> Learned:
        return self.measurement.learned

    @property
    def first_damping(self) -> float:
        return self.measurement.first_damping

    def select(self, problems: Array) -> Self:
        return evolve(self, measurement=self.measurement.select(problems))

    def init(self, problem: Problem, start: Start) -> tuple[State, Array | None]:
        return first_state(self.prior, self.measurement, problem, start)

    def advance(self, state: State, damping: Operand | None) -> tuple[State, Residuals]:
        """All of a step that is a pure function of arrays."""
        state, averages = self.prior.before_pass(state), []
        denoised, measured = state.denoised, state.measured
        for block, following in enumerate((*self.measurement.blocks[1:], None)):
            measured, sums = self.measurement.update(measured, block, denoised, damping)
            denoised = self.prior.posterior(denoised, measured, damping, following)
            averages.append(sums)
        measured, residuals = self.measurement.learn(State(denoised, measured), averages)
        return self.prior.learn(State(denoised, measured), residuals), residuals

    def step(self, state: State, damping: Operand | None) -> tuple[State, Residuals]:
        new, residuals = self.advance(state, damping)
        return self.prior.conclude(state, new), residuals

    def estimate(self, state: State) -> Estimate:
        return self.prior.estimate(state)

    def run(self, state: State, policy: Policy, observe: Observer | None) -> Outcome:
        return iterate(self, state, policy, observe)

    def solve(
        self, problem: Problem, start: Start, policy: Policy, observe: Observer | None
    ) -> Outcome:
        state, overlap = self.init(problem, start)
        return self.calibrated(problem, self.run(state, policy, observe), overlap)

    def calibrated(self, problem: Problem, outcome: Outcome, overlap: Array | None) -> Outcome:
        return calibrate(self.prior, self.measurement, problem, outcome, overlap)
