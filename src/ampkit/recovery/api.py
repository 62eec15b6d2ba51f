"""`recover` and `spectral`."""

import warnings
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.channels import Channel
from ampkit.compute import device
from ampkit.compute.process import memory
from ampkit.compute.process.context import holding
from ampkit.compute.random import FIXED_SEED
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Seed
from ampkit.operators import Operator, Stack, as_operator
from ampkit.operators.algebra.whitening import whitened
from ampkit.operators.properties import MOST_CORRELATION
from ampkit.priors import Prior
from ampkit.recovery.attempts import carry_out
from ampkit.recovery.call import Call, checked_call, real_linear
from ampkit.recovery.observers import observer
from ampkit.recovery.plan import plan
from ampkit.recovery.problem import ARRAYS_TO_START, Prepared, checked_start, prepare
from ampkit.recovery.refits import refitted
from ampkit.recovery.refits.fit import Fit
from ampkit.recovery.result import build_result
from ampkit.recovery.routes import routed
from ampkit.recovery.transforms.base import Transform
from ampkit.recovery.transforms.covariates import Covariates
from ampkit.recovery.transforms.parts import RealParts
from ampkit.recovery.transforms.stacking import Stacking
from ampkit.recovery.transforms.support import Support
from ampkit.results import Iterate, Result, SpectralResult, map_signals
from ampkit.solvers.interface import Outcome, Request
from ampkit.solvers.policy import MAX_ITER, Policy
from ampkit.solvers.start.first import eigenvectors
from ampkit.solvers.start.spectral_law import Preprocess
from ampkit.solvers.state import upright_phase
from ampkit.solvers.status import ADVICE, ConvergenceWarning, Status

_is_quiet = ContextVar("is_quiet", default=False)
_is_plain = ContextVar("is_plain", default=False)


def recover(
    A: Any,
    y: Any,
    prior: Prior | None = None,
    channel: Channel | None = None,
    *,
    mask: Any = None,
    weights: Any = None,
    covariates: Any = None,
    support: Any = None,
    learn: bool | Collection[str] = True,
    solver: str = "auto",
    init: Any = "auto",
    preprocess: Preprocess | None = None,
    damping: float | str = "auto",
    max_iter: int | None = None,
    tol: float = 0.01,
    callback: Callable[[Iterate], object] | None = None,
    progress: bool = False,
    rng: Seed = None,
) -> Result:
    """Estimate x from y ~ channel(A @ x), and predict the error.

    Parameters
    ----------
    A
        An array, a sparse matrix, a SciPy or PyLops LinearOperator, a pair of functions
        (forward, adjoint), or one of `ampkit.operators`, at any scale. It is never changed.
    y
        Shaped like ``A @ x``. One extra last axis is a batch of independent problems or, under
        a prior over rows such as `priors.RowSparse`, the columns of one problem.
    prior
        By default `priors.Flexible`, fitted to the data, complex if A or y is. A parameter that is
        an array shaped like x is side information for each entry, and is held.
    channel
        By default Gaussian noise of unknown level, or `channels.Robust` if y shows outliers.
    mask
        True where y was observed. The other entries of y are ignored, and may be NaN.
    weights
        Shaped like y, or like one problem's. Each reading's noise variance is the channel's over
        its weight, and 0 is the same as masked.
    covariates
        Further columns, such as an intercept, whose coefficients are not shrunk: shaped like one
        problem's y, with a last axis if there are several.
    support
        True where x may be non-zero. The prior describes those entries.
    learn
        True takes the given parameters as starting values, False holds them, and a collection
        such as ``{"prior.rho", "channel.var"}`` learns just those.
    solver
        "gamp", "vamp", "ep", or "auto" for the fastest that suits A, then others if it fails.
    init
        "prior", "spectral", a guess of x, an earlier result, or "auto", which is spectral
        when the channel loses the sign or phase.
    preprocess
        The spectral method's T(m), where m = E[|z|^2 | y]/E|z|^2; by default (m - 1)/(m + 0.05).
    damping
        The weight in [0, 1) on the old messages of the textbook iteration; 0 gives the iterates
        that `state_evolution` describes. "auto" updates x after each block of rows, which is
        faster and steadier, and damps when the iterates oscillate.
    max_iter
        The most iterations in all, whichever solvers and starts share them. By default, 500 for
        each solver that is tried. An iteration takes one pass over A under GAMP, and more under
        the others.
    tol
        Stop when more iterations would change the error by less than this fraction or, on
        noiseless data, when the relative error is below tol**2 (or nearer tol**5, where a
        few large entries could hide others). With 0, run all max_iter
        iterations and return the last.
    callback
        Called with an `Iterate` at the start and after each iteration.
    progress
        Whether to show a progress bar.
    rng
        Seeds the spectral start. By default the seed is fixed, so that calls repeat.

    Returns
    -------
    Result
        The estimate `x`, its variances, and how the run ended.

    Warns
    -----
    ConvergenceWarning
        If a problem did not converge. Its best iterate is returned.

    Examples
    --------
    >>> import ampkit as ak
    >>> A = ak.operators.gaussian(200, 400, rng=0)
    >>> x = ak.priors.BernoulliGaussian(0.1).sample(400, rng=1)
    >>> fit = ak.recover(A, A @ x)
    >>> fit.converged, ak.relative_error(fit.x, x) < 1e-3
    (True, True)
    """
    policy = Policy(
        MAX_ITER if max_iter is None else checks.count("max_iter", max_iter, least=0),
        checks.real("tol", tol, "[0, 1)"),
        _damping(damping),
        budget=np.inf if max_iter is None else max_iter,
        is_thorough=solver == "auto" and not _is_plain.get(),
    )
    checks.choice("solver", solver, ("auto", "gamp", "vamp", "ep"))
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, found {type(callback).__name__}")
    A, y, home = _placed(A, y)
    call = checked_call(A, y, prior, channel, mask=mask, weights=weights, learn=learn, init=init)
    request = Request(preprocess, False, policy.is_adaptive, _seed(rng))

    def deliver(now: Iterate) -> None:
        if callback:
            callback(_delivered(now, home))

    def solve(call: Call, covariates: Any, watch: Callable[[Iterate], None] | None = None) -> Fit:
        restated, transforms = _restated(call, support, covariates)
        run = partial(_solved, transforms, solver, policy, request, watch, progress)
        (result, outcome), obstacle = _wherever_possible(run, restated)
        if obstacle:
            result = evolve(result, reason=f"{result.reason}; it ran on the host, as it {obstacle}")
        return Fit(call, covariates, result, outcome)

    fit = solve(call, covariates, deliver if callback else None)
    if policy.is_thorough and max_iter is None and policy.retries:
        fit = refitted(fit, solve, prior is None, channel is None)
    result = fit.result
    # With tol=0 the user asked for a number of iterations, and got it.
    expected = {Status.CONVERGED, Status.MAX_ITER} if tol == 0 else {Status.CONVERGED}
    _warn(
        np.ravel(result.status) if np.ndim(result.status) else np.asarray(result.status), expected
    )
    return _delivered(result, home)


def _solved(
    transforms: list[Transform],
    solver: str,
    policy: Policy,
    request: Request,
    callback: Callable[[Iterate], None] | None,
    progress: bool,
    call: Call,
) -> tuple[Result, Outcome]:
    def watch(now: Iterate) -> None:
        for transform in reversed(transforms):
            now = transform.restored(now)
        if callback:
            callback(now)

    prepared, own = routed(prepare(call), solver)
    start, chosen = checked_start(prepared, request), plan(prepared, solver, policy)
    with observer(prepared, callback and watch, progress) as observe, memory.recycling():
        outcome, *words = carry_out(chosen, prepared, start, observe)
        result = build_result(prepared, outcome, *words)
    for transform in reversed(transforms + own):
        result = transform.result(result, prepared, outcome)
    return result, outcome


def spectral(
    A: Any,
    y: Any,
    channel: Channel,
    *,
    mask: Any = None,
    preprocess: Preprocess | None = None,
    rng: Seed = None,
) -> SpectralResult:
    """Estimate x by the top eigenvector of A^H diag(T) A, and predict its overlap from y alone.

    Parameters
    ----------
    A, y, channel, mask, preprocess, rng
        As in `recover`.

    Returns
    -------
    SpectralResult
        The estimate `x` at the signal's norm, and its predicted squared `overlap` with the signal.

    Warns
    -----
    ConvergenceWarning
        Below the weak-recovery threshold, where the overlap is 0.

    Examples
    --------
    >>> import ampkit as ak
    >>> A, x = ak.operators.gaussian(800, 100, rng=0), ak.priors.Gaussian().sample(100, rng=1)
    >>> found = ak.spectral(A, abs(A @ x), ak.channels.Magnitude())
    >>> abs(found.overlap - ak.overlap(found.x, x)) < 0.1
    True
    """
    checks.instance("channel", channel, Channel, "channels.Magnitude()")
    A, y, home = _placed(A, y)
    (call, transforms), seed = _restated(checked_call(A, y, None, channel, mask=mask)), _seed(rng)

    def solve(call: Call) -> tuple[SpectralResult, Array]:
        return _top_eigenvectors(prepare(call, ARRAYS_TO_START), preprocess, seed)

    (result, status), _ = _wherever_possible(solve, call)
    _warn(status, {Status.CONVERGED})
    for transform in reversed(transforms):
        result = transform.restored(result)
    return _delivered(result, home)


def _top_eigenvectors(
    prepared: Prepared, preprocess: Preprocess | None, seed: int
) -> tuple[SpectralResult, Array]:
    real = prepared.operator.dtype.kind == "c" and not prepared.problem.prior.is_complex
    white = None if real else whitened(prepared.operator)
    operator = white or prepared.operator
    request = Request(preprocess, operator.has_orthogonal_columns, False, seed, real)
    found = eigenvectors((operator,), prepared.problem, request)
    x = np.concatenate([one.x if white is None else white.signal(one.x) for one in found])
    overlap, eigenvalue = np.array([(one.overlap, one.eigenvalue) for one in found]).T
    status = np.where(overlap > 0, Status.CONVERGED, Status.BELOW_THRESHOLD)
    if not operator.has_orthogonal_columns:
        unsuitable = np.broadcast_to(operator.correlation > MOST_CORRELATION, status.shape)
        status[unsuitable], overlap[unsuitable] = Status.UNSUITABLE_MATRIX, 0
    x = prepared.signal(x * upright_phase(x))
    result = SpectralResult(x, prepared.each(overlap), prepared.each(eigenvalue))
    return result, status if prepared.batched else status[0]


def _placed(A: Any, y: Any) -> tuple[Operator, Array, device.Place | None]:
    """A where it is best solved, y, and the place at which the user expects the result."""
    A = as_operator(A, y := checks.data("y", y))
    home = A.place or device.place(y)
    return A.moved(None) if home and home.is_host_memory else A, y, home


def _restated(
    call: Call, support: Any = None, covariates: Any = None
) -> tuple[Call, list[Transform]]:
    """The plain call that solvers take, and the transforms that led to it."""
    transforms: list[Transform] = []

    def apply(transform: Transform) -> Call:
        transforms.append(transform)
        return transform.call

    if (pair := real_linear(call.A)) and call.prior.is_complex:
        if covariates is not None:
            raise ValueError("covariates need a real x if A is linear over the reals only")
        call, support = apply(RealParts(call, pair)), None if support is None else [support] * 2
    if support is not None:
        call = apply(Support(call, support))
    if covariates is not None:
        call = apply(Covariates(call, covariates))
    if isinstance(call.A, Stack):
        call = apply(Stacking(call, call.A))
    return call, transforms


def _delivered[T](record: T, home: device.Place | None) -> T:
    """With its signals as the user's kind of array, at their place."""
    if home is None:
        return record
    return map_signals(record, lambda values, _: device.unwrapped(device.put(home, values)), True)


@memory.explained("This problem")
def _wherever_possible[T](solve: Callable[[Call], T], call: Call) -> tuple[T, str]:
    """The result on A's device or else on the host, and what prevented the former."""
    try:
        return solve(call), ""
    except device.NeedsHost as obstacle:
        return solve(replace(call, A=call.A.moved(None))), str(obstacle)


def _damping(damping: Any) -> float | None:
    if isinstance(damping, str):
        checks.choice("damping, unless a number,", damping, ("auto",))
        return None
    return checks.real("damping", damping, "[0, 1)")


def _seed(rng: Seed) -> int:
    return FIXED_SEED if rng is None else int(np.random.default_rng(rng).integers(2**63))


def quietly() -> AbstractContextManager[None]:
    """No ConvergenceWarning from this thread. Warning filters would be shared with the others."""
    return holding(_is_quiet, True)


def plainly() -> AbstractContextManager[None]:
    """Message passing alone in this thread, with no sampler or refit, for fits to be compared."""
    return holding(_is_plain, True)


def _warn(status: Array, expected: set[Status]) -> None:
    if _is_quiet.get():
        return
    for kind in sorted(set(map(Status, set(status.ravel().tolist()))) - expected):
        which = ""
        if status.ndim:
            failed = np.flatnonzero(status == kind)
            which = f" on {len(failed)} of {len(status)} problems (first: {failed[0]})"
        warnings.warn(f"No convergence{which}: {ADVICE[kind]}.", ConvergenceWarning, stacklevel=3)
