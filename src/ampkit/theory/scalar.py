"""The one-dimensional averages that state evolution iterates."""

import numpy as np

from ampkit.channels import Channel
from ampkit.priors import Entrywise
from ampkit.solvers.spectral_law import Law, Preprocess, apply_preprocess, relative_power


def mmse(prior: Entrywise, precision: float) -> float:
    """The least mean squared error of x given x + N(0, 1/precision)."""
    if precision <= 0:
        return float(prior.moments(0.0, 0.0)[1])
    r, weights = prior.observations(precision)
    return float(np.sum(weights * prior.moments(r * precision, precision)[1]))


def information(
    channel: Channel, var: float, power: float = 1.0, is_complex: bool = False
) -> float:
    """Psi(var): the Fisher information in y about p, if z = p + N(0, var) and E|z|^2 = power."""
    total = var + channel.var
    y, p, weights = channel.outcomes(power - var, total, is_complex)
    # This has the mean of the curvature, and no cancellation where that mean is small.
    return float(np.sum(weights * np.abs(channel.score(y, p, total)[0]) ** 2))


def spectral_law(
    channel: Channel,
    power: float,
    is_complex: bool,
    preprocess: Preprocess | None,
    rows: float,
    observed: float,
    unitary: bool,
) -> Law:
    """The law behind the spectral method, for `rows` per unknown of which a share is observed."""
    if unitary and rows < 1:
        rows, observed = 1.0, rows * observed  # some rows of a square unitary matrix
    y, p, mass = channel.outcomes(0.0, power + channel.var, is_complex)
    (m,) = relative_power(y, p, power, channel)
    weights = apply_preprocess(preprocess, m)
    if observed < 1:
        weights, m, mass = (
            np.append(weights, 0),
            np.append(m, 1),
            np.append(observed * mass, 1 - observed),
        )
    return Law(weights, m, mass, rows, unitary)
