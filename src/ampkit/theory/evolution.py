"""State evolution: the error of each iterate, in the limit of large problems."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ampkit import checks
from ampkit.channels import Channel
from ampkit.compute.types import Array
from ampkit.operators import Coupling
from ampkit.priors import Prior
from ampkit.solvers.spectral_law import Preprocess
from ampkit.solvers.status import ConvergenceWarning
from ampkit.theory.ensembles import Ensemble, Independent, Unitary
from ampkit.theory.scalar import information, spectral_law
from ampkit.theory.stack import Stack

_MAX_ITER = 20_000
_TOLERANCE = 1e-8  # on the relative distance to the fixed point
_EXACT = 1e-14  # an error this far below the signal's power counts as exact recovery
_INFORMED = 1e-10


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Entry t describes iterate t of ``recover(..., learn=False, damping=0)``; 0 is the start."""

    mse: Array
    overlap: Array  # squared correlation of the iterate with the signal
    layer_mse: Array  # by iteration and layer, latent first; the last column is mse
    block_mse: Array  # by iteration and column block of a coupling; their mean is mse
    converged: bool  # whether the last entry is the fixed point


def state_evolution(
    prior: Prior,
    channel: Channel,
    delta: float,
    *,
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
        The true model, which the solver knows. The matrix is complex if the prior is. Of a
        network's weights, only the shape and mean square are used.
    delta
        Observed measurements per unknown.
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
    delta = checks.real("delta", delta, "(0, inf)")
    if ensemble is None or isinstance(ensemble, str):
        name = checks.choice("ensemble", ensemble or "iid", ("iid", "unitary"))
        ensemble = Unitary() if name == "unitary" else Independent()
    coupling = Coupling([[1]], 1)
    if isinstance(ensemble, Coupling):
        coupling, ensemble, solvers = ensemble, Independent(), ["gamp"]
        if prior.parts[1]:
            raise ValueError("a coupling needs an entrywise prior, found a Network")
    else:
        checks.instance("ensemble", ensemble, Ensemble, "theory.Unitary()")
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

    stack, rows = Stack(prior), delta / ensemble.observed
    precision = 0.0
    if init == "spectral":
        if coupling.profile.size > 1 or not isinstance(ensemble, Independent | Unitary):
            raise ValueError("the spectral start has a theory only for iid and unitary ensembles")
        unitary = isinstance(ensemble, Unitary)
        law = spectral_law(
            channel, stack.power, prior.is_complex, preprocess, rows, ensemble.observed, unitary
        )
        overlap = law.solve()[1]
        precision = overlap / (1 - overlap) / stack.power
    errors = stack.errors(None)
    if init == "informed":
        precision = 1 / (_INFORMED * stack.power)
        errors = stack.errors(_INFORMED)
    if precision:
        errors = stack.descend(errors, precision)

    def curvature(var: float) -> float:
        var = min(max(var, _EXACT**2 * stack.power), stack.power)
        return ensemble.observed * information(channel, var, stack.power, prior.is_complex)

    if solver == "gamp":
        steps = _gamp(stack, curvature, coupling, rows, errors)
    else:
        steps = _vamp(stack, curvature, ensemble, rows, errors, precision)
    path, converged = _follow(steps, stack.power, max_iter)
    mse = path[:, :, -1].mean(axis=1)
    overlap = np.maximum(1 - mse / stack.power, 0)
    return Trajectory(mse, overlap, path.mean(axis=1), path[:, :, -1], converged)


def _gamp(
    stack: Stack,
    curvature: Callable[[float], float],
    coupling: Coupling,
    rows: float,
    errors: Array,
) -> Iterator[Array]:
    rates, table = (
        coupling.rates * rows / coupling.delta,
        np.tile(errors, (coupling.profile.shape[1], 1)),
    )
    while True:
        yield table
        curvatures = np.array([curvature(var) for var in coupling.profile @ table[:, -1]])
        precisions = (rates * curvatures) @ coupling.profile
        table = np.array(
            [stack.descend(*block) for block in zip(table, precisions.tolist(), strict=True)]
        )


def _vamp(
    stack: Stack,
    curvature: Callable[[float], float],
    ensemble: Ensemble,
    rows: float,
    errors: Array,
    precision: float,
) -> Iterator[Array]:
    z_precision = precision / rows
    if isinstance(ensemble, Independent):  # as GAMP's state is handed over
        z_precision /= max(1 - errors[-1] * z_precision, _EXACT)
    while True:
        yield errors[None]
        error = max(errors[-1], _EXACT**2 * stack.power)
        x_precision = max(1 - error * precision, _EXACT) / error
        var = ensemble.linear_stage(rows, x_precision, z_precision)[1]
        z_precision = curvature(var)
        z_precision /= max(1 - var * z_precision, _EXACT)
        precision = ensemble.linear_stage(rows, x_precision, z_precision)[0]
        errors = stack.descend(errors, precision)


def _follow(tables: Iterator[Array], power: float, max_iter: int | None) -> tuple[Array, bool]:
    """Errors by iteration, block and layer, and whether the last are the fixed point."""
    steps = _MAX_ITER if max_iter is None else checks.count("max_iter", max_iter, least=0)
    path, converged, change = [next(tables)], False, 0.0
    while len(path) <= steps and not (converged and max_iter is None):
        path.append(next(tables))
        old, new = path[-2:]
        previous, change = change, float(np.max(np.abs(new - old) / (new + _EXACT**2 * power)))
        # Near a threshold the steps are tiny for a long time: extrapolate those still to come.
        settled = change <= max(_TOLERANCE * (1 - change / previous) if previous else 0, 1e-12)
        converged = bool(settled or max(old[:, -1].max(), new[:, -1].max()) < _EXACT * power)
    if not converged and max_iter is None:
        message = f"State evolution has not settled in {steps} steps: delta is next to a threshold."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return np.array(path), converged
