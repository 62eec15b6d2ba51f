"""State evolution: the error of each iterate, in the limit of large problems."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ampkit import checks
from ampkit.channels import Channel
from ampkit.compute.types import Array
from ampkit.priors import Prior
from ampkit.solvers.spectral_law import Preprocess
from ampkit.solvers.status import ConvergenceWarning
from ampkit.theory.ensembles import Ensemble, Independent, Unitary
from ampkit.theory.scalar import information, mmse, spectral_law

_MAX_ITER = 20_000
_TOLERANCE = 1e-9  # on the relative distance to the fixed point
_EXACT = 1e-14  # an error this far below the signal's power counts as exact recovery
_INFORMED = 1e-10


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Entry t describes iterate t of ``recover(..., learn=False, damping=0)``; 0 is the start."""

    mse: Array
    overlap: Array  # squared correlation of the iterate with the signal
    converged: bool  # whether the last entry is the fixed point


def state_evolution(
    prior: Prior,
    channel: Channel,
    delta: float,
    *,
    ensemble: Ensemble | str | None = None,
    solver: str = "auto",
    init: str = "auto",
    preprocess: Preprocess | None = None,
    max_iter: int | None = None,
) -> Trajectory:
    """Predict the error of each iterate, for a matrix whose rows have unit norm on average.

    Parameters
    ----------
    prior, channel
        The true model, which the solver knows. The matrix is complex if the prior is.
    delta
        Observed measurements per unknown.
    ensemble
        "iid" (the default), "unitary", or an `ampkit.theory.Ensemble`.
    solver
        "gamp" for an iid matrix, "vamp" for a unitary one, or "auto" for whichever fits.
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
    checks.instance("ensemble", ensemble, Ensemble, "theory.Unitary()")
    unitary = isinstance(ensemble, Unitary)
    checks.choice("solver for this ensemble", solver, ("auto", "vamp" if unitary else "gamp"))
    checks.choice("init", init, ("auto", "prior", "spectral", "informed"))
    if init == "auto":
        init = "spectral" if channel.is_symmetric else "prior"
    if preprocess is not None and init != "spectral":
        raise ValueError("preprocess applies only to a spectral start: pass init='spectral' too")

    power, observed = float(prior.power), ensemble.observed
    rows = delta / observed
    if unitary and rows < 1:
        rows, observed = 1.0, delta  # some rows of a square unitary matrix
    precision = 1 / (_INFORMED * power) if init == "informed" else 0.0
    if init == "spectral":
        law = spectral_law(channel, power, prior.is_complex, preprocess, rows, observed, unitary)
        overlap = law.solve()[1]
        precision = overlap / (1 - overlap) / power

    def errors(precision: float) -> Iterator[float]:
        while True:
            error = mmse(prior, precision)
            yield error
            var = max(error, _EXACT**2 * power)
            if unitary:  # remove what the channel itself said of z
                var = min(var / max(1 - var * precision / rows, _EXACT), power)
            curvature = observed * information(channel, var, power, prior.is_complex)
            precision = rows * curvature / (max(1 - var * curvature, _EXACT) if unitary else 1)

    mse, converged = _follow(errors(precision), power, max_iter)
    return Trajectory(mse, np.maximum(1 - mse / power, 0), converged)


def _follow(errors: Iterator[float], power: float, max_iter: int | None) -> tuple[Array, bool]:
    steps = _MAX_ITER if max_iter is None else checks.count("max_iter", max_iter, least=0)
    path, converged = [next(errors)], False
    while len(path) <= steps and not (converged and max_iter is None):
        path.append(next(errors))
        change = abs(path[-1] - path[-2])
        # Near a threshold the steps are tiny for a long time: extrapolate those still to come.
        rate = change / (abs(path[-2] - path[-3]) + 1e-300) if len(path) > 2 else 1.0
        settled = change <= path[-1] * max(_TOLERANCE * (1 - rate), 1e-13)
        converged = settled or max(path[-2:]) < _EXACT * power
    if not converged and max_iter is None:
        message = f"State evolution has not settled in {steps} steps: delta is next to a threshold."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return np.array(path), converged
