"""Check a prior, channel or operator of your own. Each function raises ValueError on a fault."""

from typing import Any

import numpy as np

from ampkit import checks
from ampkit.channels import Channel
from ampkit.compute import elementwise as ew
from ampkit.compute.random import normal
from ampkit.compute.types import Array, Seed
from ampkit.layout import grid
from ampkit.operators import as_operator
from ampkit.operators.functional import check_adjoint
from ampkit.priors import Entrywise
from ampkit.theory import information, mmse

_SAMPLES = 20_000


def _require(holds: Any, model: object, fault: str) -> None:
    if not np.all(holds):
        raise ValueError(f"{model!r}: {fault}")


def _require_zero_mean(terms: Array, scale: float, model: object, fault: str) -> None:
    """To five standard errors, and a hundredth of `scale` for the error of quadrature."""
    allowed = 5 * np.std(terms) / np.sqrt(terms.size) + 0.01 * scale
    _require(
        abs(np.mean(terms)) <= allowed,
        model,
        f"{fault}, by {abs(np.mean(terms)):.3g} of {scale:.3g}",
    )


def check_prior(prior: Entrywise, rng: Seed = 0) -> None:
    """Test that a prior's samples, moments, density, scaling and theory agree."""
    checks.instance("prior", prior, Entrywise, "priors.Gaussian()")
    generator, power = np.random.default_rng(rng), float(prior.power)
    x = prior.sample(_SAMPLES, generator)
    for noise in power * np.array([3, 0.1, 1e-3]):
        r = x + noise**0.5 * normal(generator, x.shape, x.dtype)
        mean, var = prior.moments(r / noise, 1 / noise)
        _require(
            np.isfinite(mean) & (var >= 0), prior, "a moment is not finite, or a variance negative"
        )
        error, floor = ew.abs2(mean - x), 50 * noise / _SAMPLES
        _require_zero_mean(
            error - var,
            np.mean(var) + 100 * floor,
            prior,
            "the claimed variance is not the sampled error",
        )
        _require_zero_mean(
            var - mmse(prior, 1 / noise) + 0 * error,
            np.mean(var) + 100 * floor,
            prior,
            "theory is not the sampled variance",
        )
        few, step = r[:200], 1e-4 * noise**0.5
        slope = (prior.log_density(few + step, noise) - prior.log_density(few - step, noise)) / (
            2 * step
        )
        pull = (mean[:200] - few).real * 2 * ew.half_dimension(x)
        _require(
            abs(noise * slope - pull) < 0.01 * noise**0.5,
            prior,
            "the mean is not the log-density's slope",
        )
        scaled = prior.scaled(4.0).moments(few / noise / 4, 1 / noise / 16)[0]
        _require(
            abs(scaled - 4 * mean[:200]) < 1e-4 * power**0.5,
            prior,
            "scaled() is not the prior of a multiple",
        )
    far = np.array([0, 1, -1, 1e4, -1e4]).astype(x.dtype) * power**0.5
    for precision in np.array([0, 1e-12, 1, 1e12]) / power:
        _require(
            np.isfinite(np.hstack(prior.moments(far * precision, precision))),
            prior,
            "an extreme message gives a moment that is not finite",
        )


def check_channel(
    channel: Channel, *, power: float = 1.0, complex: bool = False, rng: Seed = 0
) -> None:
    """Test that a channel's samples, moments, scaling and theory agree, for z of this power."""
    generator, dtype = np.random.default_rng(rng), "D" if complex else "d"
    for var in power * np.array([0.7, 0.05]):
        p = (power - var) ** 0.5 * normal(generator, _SAMPLES, dtype)
        z = p + var**0.5 * normal(generator, _SAMPLES, dtype)
        y = channel.sample(z, generator)
        channel.check(y, complex)
        mean, spread = channel.moments(y, p, var)
        _require(
            np.isfinite(mean) & (spread >= 0),
            channel,
            "a moment is not finite, or a variance negative",
        )
        _require_zero_mean(
            ew.abs2(mean - z) - spread,
            var,
            channel,
            "the claimed variance is not the sampled error",
        )
        expected = var - var * var * information(channel, var, power, complex)
        _require_zero_mean(
            spread - expected + 0 * p.real, var, channel, "theory is not the sampled variance"
        )
        scaled = channel.scaled(4.0).moments(y[:200] * 4**channel.degree, 4 * p[:200], 16 * var)[0]
        _require(
            abs(scaled - 4 * mean[:200]) < 1e-4 * power**0.5,
            channel,
            "scaled() does not read a multiple of z",
        )


def check_operator(A: Any, rng: Seed = 0) -> None:
    """Test that an operator is linear, has the adjoint that it claims, and knows its own norm."""
    A, generator = as_operator(A), np.random.default_rng(rng)
    x = normal(generator, (8, *grid(A.input_shape)), A.dtype)
    given = x.copy()
    z = A.forward(x)
    _require(x == given, A, "the product changed its argument")
    gap = A.forward(2 * x[:1] - 3 * x[1:2]) - (2 * z[:1] - 3 * z[1:2])
    _require(
        abs(gap).max() <= 1e3 * ew.epsilon(z) * abs(z).max() + 1e-5 * abs(z).max(),
        A,
        "it is not linear",
    )
    check_adjoint(A)
    powers = ew.average(ew.abs2(z)).ravel()
    _require_zero_mean(
        powers - A.gain, 30 * A.gain, A, "its gain is not the mean squared norm of a row"
    )
