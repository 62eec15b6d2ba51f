"""What a solver is: a first state, a step, and an estimate to read from the state."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from ampkit.compute.types import Array, Operand
from ampkit.operators import Operator
from ampkit.solvers.policy import Learned, Policy
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.state import Estimate, Problem

# Is given the iteration's number, the problems that still run, and their estimates.
Observer = Callable[[int, Array, Estimate], None]
# An outcome's values per problem.
ENDINGS = ("status", "iterations", "spent", "residual", "remaining", "kurtosis")


@dataclass(frozen=True)
class Request:
    """How to find the spectral estimate."""

    preprocess: Callable[[Array], Array] | None
    unitary: bool  # which theory describes the operator
    rough: bool  # whether a start that is merely good enough will do
    seed: int
    real: bool = False  # whether x is known to be real, which makes each complex row count twice


@dataclass(frozen=True)
class Start:
    """At a guess, at the spectral estimate, or else at the prior's mean."""

    guess: Array | None = None
    error: Operand = 0.0  # the least that the guess may be credited with
    spectral: Request | None = None


@dataclass(frozen=True)
class Posterior:
    """What the sampler found of one problem's flattened x, beyond its moments."""

    draws: Array  # a row for each
    clusters: Array  # labels, which entries share if their columns can stand in for each other


@dataclass(frozen=True)
class Outcome:
    """For each problem, the estimate that is returned and how its run ended."""

    estimate: Estimate
    status: Array
    iterations: Array
    spent: Array  # iterations, with those of any other starts
    residual: Array  # the least variance of z about its prediction that was measured
    remaining: Array  # the squared error that the last steps imply, if the run finished
    kurtosis: Array  # of the last residuals, over that of a Gaussian
    history: Array  # (iteration, [predicted mse, step, misfit, damping], problem)
    sampled: dict[int, Posterior] = field(default_factory=dict, kw_only=True)  # by problem


class Solver(ABC):
    """Settings and operators, but no data. Its states have a `floor`, in the working precision."""

    @property
    @abstractmethod
    def operator(self) -> Operator: ...

    @property
    @abstractmethod
    def learned(self) -> Learned: ...

    @property
    def first_damping(self) -> float:
        """Unless the user sets it."""
        return 0.0

    @abstractmethod
    def init(self, problem: Problem, start: Start) -> tuple[Any, Array | None]:
        """The first state and, if it is spectral, each problem's predicted overlap."""

    @abstractmethod
    def step(self, state: Any, damping: Operand | None) -> tuple[Any, Residuals]:
        """The next state, and how well the estimate that went into it explains y."""

    @abstractmethod
    def estimate(self, state: Any) -> Estimate: ...

    @abstractmethod
    def solve(
        self, problem: Problem, start: Start, policy: Policy, observe: Observer | None
    ) -> Outcome:
        """Start, iterate and calibrate."""

    def select(self, problems: Array) -> Self:
        """The solver for these problems of its batch."""
        return self
