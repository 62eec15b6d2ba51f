"""The only place that names solvers. It refuses at once a pairing that cannot work."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ampkit.compute import device
from ampkit.priors import Structured
from ampkit.recovery.plan import assembly, choice, general
from ampkit.recovery.problem import Prepared
from ampkit.solvers.interface import Outcome, Solver
from ampkit.solvers.measurement.aliasing import Aliasing, aliasing
from ampkit.solvers.measurement.ep import require_room
from ampkit.solvers.policy import Policy
from ampkit.solvers.stages import Finished

_GAMP_ITERATIONS_IN_STACK = 40  # after which EP finishes the stragglers sooner
_LEAST_WORK_FOR_THREADS = 1e9  # below this, no product on an active set takes a millisecond
_DROP_SHARE = 0.15  # dropping problems from a stack copies about as much as this share computes


@dataclass(frozen=True)
class Attempt:
    name: str
    solver: Callable[[], Solver]  # built only if it is needed, which may take a factorisation
    policy: Policy

    def finisher(self, outcome: Outcome) -> str:
        """The name of the method that gave its outcome."""
        return outcome.method if isinstance(outcome, Finished) else self.name


@dataclass(frozen=True)
class Plan:
    attempts: list[Attempt]  # each gets the problems on which the earlier ones failed
    reason: str  # for the first
    is_small: bool  # whether BLAS's threads would only wake, spin and starve the kernels


def _check(prepared: Prepared, name: str) -> None:
    prior, is_layered = prepared.call.prior, bool(prepared.problem.prior.parts[1])
    if prepared.operator.place and (prior.rows or prior.image or isinstance(prior, Structured)):
        raise device.NeedsHost(f"has the prior {type(prior).__name__}")
    if prior.image and name == "ep":
        kind = type(prior).__name__
        raise ValueError(f"solver must be 'auto', 'gamp' or 'vamp' under {kind}, found 'ep'")
    if prior.rows and is_layered and name not in ("auto", "gamp"):
        raise ValueError(f"solver must be 'gamp' for a Network over rows, found {name!r}")


def plan(prepared: Prepared, name: str, policy: Policy) -> Plan:
    """`name` is the solver that the user asked for."""
    _check(prepared, name)
    A, prior, problem = prepared.operator, prepared.call.prior, prepared.problem
    is_general, is_asked_for = general.applies(prepared, policy.is_adaptive), name != "auto"
    if prior.image is not None:
        kind = aliasing(A, problem.readings.observed, prior.image.shape)
        is_white = kind is Aliasing.WHITE
        is_orthogonal = A.has_orthogonal_columns or A.has_orthogonal_rows
        by_band = problem.channel.is_linear and not (is_white and is_orthogonal)
        names, reason = choice.image_methods(A, is_white, by_band, name)
    elif name == "auto":
        names, reason = choice.methods(prepared, policy.retries, is_general)
    else:
        names, reason = [name], "it was asked for"

    def solver(name: str) -> Solver:
        if name == "ep" and A.place:
            raise device.NeedsHost("factorises with LAPACK")
        if name == "ep" and not (is_general or problem.prior.parts[1]):
            require_room(A)
        if prior.image is not None:
            return assembly.on_image(prepared, prior.image, kind, by_band, name, policy.is_adaptive)
        if prior.rows is not None:
            return assembly.on_rows(prepared, prior.rows, name, policy.is_adaptive)
        if name == "ep" and problem.prior.parts[1]:
            return assembly.on_latent(prepared, policy.is_adaptive)
        if name == "ep" and is_general:
            return general.solver(prepared, assembly.plain(prepared, name, True), is_asked_for)
        return assembly.plain(prepared, name, policy.is_adaptive)

    if is_stack := not A.is_shared:
        policy = replace(policy, drop_share=max(policy.drop_share, _DROP_SHARE))
    attempts = [Attempt(each, partial(solver, each), policy) for each in names]
    if is_stack and names == ["gamp", "ep"] and policy.retries:
        attempts[0] = replace(attempts[0], policy=policy.within(_GAMP_ITERATIONS_IN_STACK))
    is_small = is_stack and min(A.shape) < choice.FEWEST_FOR_GAMP
    is_small |= is_general and names == ["ep"] and general.work(A) < _LEAST_WORK_FOR_THREADS
    return Plan(attempts if policy.retries else attempts[:1], reason, is_small)
