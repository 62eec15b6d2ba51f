"""State evolution: the error of each iterate, in the limit of large problems."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.channels import Channel
from ampkit.compute.types import Array
from ampkit.operators import Coupling
from ampkit.priors import Prior
from ampkit.priors.rows import RowPrior
from ampkit.solvers.spectral_law import Preprocess
from ampkit.solvers.status import ConvergenceWarning
from ampkit.theory import recursions
from ampkit.theory.ensembles import Ensemble, Independent, Unitary, as_ensemble
from ampkit.theory.mismatch.recursion import Step, follow, mismatched_gamp
from ampkit.theory.mismatch.stack import Denoiser
from ampkit.theory.recursions import EXACT
from ampkit.theory.responses import ChannelResponse, PriorResponse
from ampkit.theory.row_entry import by_entry, is_isotropic
from ampkit.theory.rows import row_covariances
from ampkit.theory.scalar import information, quadrature_error, report_inaccuracy, spectral_law
from ampkit.theory.stack import Stack

_MAX_ITER = 20_000
_TOLERANCE = 1e-8  # on the relative distance to the fixed point
_INFORMED = 1e-10


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Entry t describes iterate t of ``recover(..., learn=False, damping=0)``; 0 is the start.

    If delta was an array, its axes come last in every field.
    """

    mse: Array
    overlap: Array  # squared correlation of the iterate with the signal
    layer_mse: Array  # by iteration and layer, latent first; the last column is mse
    block_mse: Array  # by iteration and column block of a coupling; their mean is mse
    converged: Any  # whether the last entry is the fixed point
    claimed_mse: Array = None  # the solver's own estimate of mse, wrong under a wrong model
    error_covariance: Array = None  # under a prior over rows: by iteration, the q x q E[e e^H]

    def __post_init__(self) -> None:
        if self.claimed_mse is None:
            object.__setattr__(self, "claimed_mse", self.mse)


def state_evolution(
    prior: Prior,
    channel: Channel,
    delta: Any,
    *,
    assumed_prior: Prior | None = None,
    assumed_channel: Channel | None = None,
    denoiser: Denoiser | None = None,
    ensemble: Ensemble | Coupling | str | None = None,
    solver: str = "auto",
    init: str = "auto",
    preprocess: Preprocess | None = None,
    max_iter: int | None = None,
) -> Trajectory:
    """Predict the error of each iterate, for a matrix whose rows have unit norm on average.

    Parameters
    ----------
    prior, channel
        The true model. The matrix is complex if the prior is. Of a network's weights, only the
        shape and mean square are used.
    delta
        Observed measurements per unknown: a number, or an array for a whole curve.
    assumed_prior, assumed_channel
        The model that GAMP is given, if it is not the true one. Should GAMP diverge, the errors
        end at infinity.
    denoiser
        An entrywise function (r, noise) to use in place of the posterior mean of x, or of a
        network's latent. `noise` is the variance of the Gaussian noise in r.
    ensemble
        "iid" (the default), "unitary", an `ampkit.theory.Ensemble`, or an `operators.Coupling`,
        whose rates are scaled to give delta.
    solver
        "gamp", "vamp", or "auto": GAMP for independent entries, and VAMP otherwise.
    init
        "prior", "spectral", "informed" (next to the truth), or "auto", which is spectral when
        the channel loses the sign or phase.
    preprocess
        The spectral method's T(m), as in `recover`.
    max_iter
        Run exactly this many iterations. By default, run to the fixed point.
    """
    checks.instance("prior", prior, Prior, "priors.Gaussian()")
    checks.instance("channel", channel, Channel, "channels.Gaussian(var=0.01)")
    if any(part is not None for part in (assumed_prior, assumed_channel, denoiser)):
        checks.choice("solver with an assumed model or a denoiser", solver, ("auto", "gamp"))
        if isinstance(ensemble, Coupling) or not isinstance(as_ensemble(ensemble), Independent):
            raise ValueError(
                f"an assumed model or a denoiser needs the iid ensemble, found {ensemble!r}"
            )
        model = (assumed_prior, assumed_channel, denoiser, init, preprocess)
        return _mismatched(
            lambda delta: mismatched_gamp(prior, channel, delta, *model), delta, max_iter
        )
    if prior.rows is not None:
        options = {"ensemble": ensemble, "solver": solver, "init": init, "preprocess": preprocess}
        return _of_rows(prior, prior.rows, channel, delta, max_iter, options)
    coupling = Coupling([[1]], 1)
    if isinstance(ensemble, Coupling):
        coupling, ensemble, solvers = ensemble, Independent(), ["gamp"]
        if prior.parts[1]:
            raise ValueError("a coupling needs an entrywise prior, found a Network")
    else:
        ensemble = as_ensemble(ensemble)
        solvers = ["gamp", "vamp"] if isinstance(ensemble, Independent) else ["vamp"]
    if prior.parts[1] and (solver == "vamp" or "gamp" not in solvers):
        raise ValueError("a Network has a state evolution only for GAMP on an iid matrix")
    if checks.choice("solver for this ensemble", solver, ["auto", *solvers]) == "auto":
        solver = solvers[0]
    checks.choice("init", init, ("auto", "prior", "spectral", "informed"))
    if init == "auto":
        init = "spectral" if channel.is_symmetric else "prior"
    if preprocess is not None and init != "spectral":
        raise ValueError("preprocess applies only to a spectral start: pass init='spectral' too")

    if init == "spectral" and (
        coupling.profile.size > 1 or not isinstance(ensemble, Independent | Unitary)
    ):
        raise ValueError("the spectral start has a theory only for iid and unitary ensembles")
    deltas, stack = ensemble.checked(delta), Stack(prior)
    psi: Callable[[Array], Array] = np.vectorize(
        partial(information, channel, power=stack.power, is_complex=prior.is_complex), [float]
    )
    # Tables repay their making if they are read for many values of delta at once.
    together = deltas.size > 2 and not stack.stages
    if together:
        stack.mmse = PriorResponse.of(stack.latent).mmse
        psi = ChannelResponse(channel, stack.power, prior.is_complex).information
    else:
        stack.mmse = np.vectorize(stack.mmse, [float])

    def start(delta: float) -> float:
        """The precision of the first message to x."""
        if init != "spectral":
            return 1 / (_INFORMED * stack.power) if init == "informed" else 0.0
        rows, unitary = float(ensemble.rows(delta)), isinstance(ensemble, Unitary)
        overlap = spectral_law(
            channel, stack.power, prior.is_complex, preprocess, rows, delta / rows, unitary
        ).solve()[1]
        return overlap / (1 - overlap) / stack.power

    def run(deltas: Array) -> tuple[Array, Array]:
        precision = np.array([start(delta) for delta in deltas.tolist()])
        errors = np.outer(stack.errors(_INFORMED if init == "informed" else None), deltas**0)
        if precision.any():
            errors = np.where(precision > 0, stack.descend(errors, precision), errors)
        if solver == "gamp":
            steps = recursions.gamp(stack, psi, coupling, deltas, errors)
        else:
            steps = recursions.vamp(stack, psi, ensemble, deltas, errors, precision)
        return _follow(steps, stack.power, max_iter)

    path, converged = _side_by_side(
        [run(part) for part in deltas.reshape(1 if together else deltas.size, -1)]
    )
    if not together:
        _check_quadrature(stack, psi, path, (prior, channel))
    if max_iter is None and not converged.all():
        warnings.warn(
            f"State evolution has not settled in {_MAX_ITER} steps: delta = "
            f"{deltas.flat[converged.argmin()]:g} is next to a threshold. "
            "theory.fixed_points gives the limit.",
            ConvergenceWarning,
            stacklevel=2,
        )
    path = path.reshape(path.shape[:-1] + deltas.shape)
    mse = path[:, :, -1].mean(axis=1)
    overlap = np.maximum(1 - mse / stack.power, 0)
    converged = converged.reshape(deltas.shape) if deltas.ndim else converged.item()
    return Trajectory(mse, overlap, path.mean(axis=1), path[:, :, -1], converged)


def _mismatched(
    steps: Callable[[float], Iterator[Step]], delta: Any, max_iter: int | None
) -> Trajectory:
    deltas = checks.positive("delta", delta)
    path, converged = _side_by_side([follow(steps(one), max_iter) for one in deltas.flat])
    errors, claims, overlaps = path.reshape(path.shape[:-1] + deltas.shape).swapaxes(0, 1)
    converged = converged.reshape(deltas.shape) if deltas.ndim else converged.item()
    return Trajectory(
        errors[:, -1], overlaps[:, -1], errors, errors[:, -1:], converged, claims[:, -1]
    )


def _follow(tables: Iterator[Array], power: float, max_iter: int | None) -> tuple[Array, Array]:
    """Errors by iteration, block, layer and delta, and whether the last are fixed points."""
    steps = _MAX_ITER if max_iter is None else checks.count("max_iter", max_iter, least=0)
    path = [next(tables)]
    converged, change = np.zeros(path[0].shape[-1], bool), 0.0
    while len(path) <= steps and not (max_iter is None and converged.all()):
        old, new = path[-1], next(tables)
        path.append(new)
        previous, change = change, (np.abs(new - old) / (new + EXACT**2 * power)).max(axis=(0, 1))
        # Near a threshold the steps are tiny for a long time: extrapolate those still to come.
        converged |= (change * previous < _TOLERANCE * (previous - change)) | (change <= 1e-12)
        converged |= np.maximum(old[:, -1], new[:, -1]).max(axis=0) < EXACT * power
    return np.array(path), converged


def _side_by_side(runs: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Paths joined along their last axis. Those that end early keep their last value."""
    times = np.arange(max(len(path) for path, _ in runs))
    paths = [path.take(times, axis=0, mode="clip") for path, _ in runs]
    return np.concatenate(paths, axis=-1), np.concatenate([converged for _, converged in runs])


def _check_quadrature(
    stack: Stack, psi: Callable[[Array], Array], path: Array, model: object
) -> None:
    """Repeat an early and the last step with finer rules."""

    def next_error(t: float) -> float:
        errors = path[int(t), 0, :, -1:]
        precision = psi(np.clip(errors[-1], EXACT * stack.power, stack.power))
        return math.log(stack.descend(errors, precision)[-1].item() + 1e-6 * stack.power)

    report_inaccuracy(quadrature_error(next_error, {min(1, len(path) - 1), len(path) - 1}), model)


def _of_rows(
    prior: Prior,
    rows: RowPrior,
    channel: Channel,
    delta: Any,
    max_iter: int | None,
    options: dict[str, Any],
) -> Trajectory:
    """The state evolution of matrix-valued AMP."""
    if is_isotropic(rows):
        scalar = state_evolution(by_entry(prior), channel, delta, max_iter=max_iter, **options)
        identity = np.eye(len(rows.covariance))
        return replace(scalar, error_covariance=np.einsum("t...,ij->tij...", scalar.mse, identity))
    plain: dict[str, Any] = {"ensemble": ("iid", Independent()), "solver": ("auto", "gamp")}
    plain["init"] = ("prior",) if channel.is_symmetric else ("auto", "prior")
    for name, value in options.items():
        if value is not None and value not in plain.get(name, ()):
            raise ValueError(
                "correlated or unequal columns have a state evolution only for GAMP on an iid "
                f"matrix from init='prior', found {name}={value!r}"
            )
    deltas, power = Independent().checked(delta), float(prior.power)

    def run(delta: float) -> tuple[Array, Array]:
        steps, again = itertools.tee(row_covariances(prior, channel, delta))
        by_column = (np.einsum("kii->ik", step).real[..., None] for step in steps)
        path, converged = _follow(by_column, power, max_iter)
        return np.array(list(itertools.islice(again, len(path))))[..., None], converged

    path, converged = _side_by_side([run(each) for each in deltas.ravel().tolist()])
    path = path.reshape(path.shape[:-1] + deltas.shape)
    errors = np.einsum("tkii...->tk...", path).real / len(rows.covariance)
    mse, settled = errors[:, -1], converged.reshape(deltas.shape)
    overlap = np.maximum(1 - mse / power, 0)
    settled = settled if deltas.ndim else settled.item()
    return Trajectory(mse, overlap, errors, mse[:, None], settled, error_covariance=path[:, -1])
