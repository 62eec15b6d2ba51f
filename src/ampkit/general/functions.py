"""The functions f(x, law) and h(u, y, law): ready-made ones, and derivatives of any."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.channels import Channel
from ampkit.compute.types import Array, Number
from ampkit.priors import Entrywise
from ampkit.solvers.start.spectral_law import Preprocess, apply_preprocess, relative_power
from ampkit.theory.mismatch.averages import LEAST
from ampkit.theory.mismatch.functions import check_function, returned
from ampkit.theory.models import check_entrywise
from ampkit.theory.scalar import spectral_law

Function = Callable[..., Array]
# In units of sigma. It is wide enough to see jumps, and biases a smooth function by about 1e-4.
_STEP = 0.03


@dataclass(frozen=True)
class Law:
    """Iterate t behaves as mu * truth + N(0, sigma^2): the truth is x for x^t, and A x for u^t.

    Attributes
    ----------
    t
        The iteration.
    mu, sigma
        The gain on the truth, and the noise's standard deviation.
    power
        The truth's mean square.
    delta
        Measurements per unknown.
    is_complex
        Whether the iterate is complex.
    """

    t: int
    mu: Number
    sigma: float
    power: float
    delta: float
    is_complex: bool

    @property
    def variance(self) -> float:
        """sigma^2, kept above what float64 resolves."""
        return max(self.sigma**2, LEAST * self.power * abs(self.mu) ** 2, 1e-300)

    @property
    def mean_square(self) -> float:
        """That of the iterate."""
        return abs(self.mu) ** 2 * self.power + self.variance

    def regression(self) -> tuple[Number, float]:
        """The law of a Gaussian truth given the iterate.

        Returns
        -------
        k, V
            The truth is N(k * iterate, V).
        """
        share = self.power / self.mean_square
        return self.mu.conjugate() * share, self.variance * share


def identity(x: Array, law: Law) -> Array:
    """The f that leaves x as it is.

    Parameters
    ----------
    x, law
        The iterate x^t and its `Law`.

    Returns
    -------
    ndarray
        `x` itself.
    """
    return x


@dataclass(frozen=True)
class PosteriorMean:
    """The best f: the mean of the signal given x^t.

    Parameters
    ----------
    prior
        The entrywise law of the signal.
    """

    prior: Entrywise

    def __post_init__(self) -> None:
        check_entrywise(self.prior, "PosteriorMean")

    def moments(self, x: Array, law: Law) -> tuple[Array, Array]:
        """The signal's posterior.

        Parameters
        ----------
        x, law
            The iterate x^t and its `Law`.

        Returns
        -------
        mean, var
            For each entry.
        """
        gain = law.mu.conjugate() / law.variance
        return self.prior.moments(gain * x, abs(law.mu) ** 2 / law.variance)

    def __call__(self, x: Array, law: Law) -> Array:
        return self.moments(x, law)[0]

    def derivative(self, x: Array, law: Law) -> Array:
        """The derivative of f in x.

        Parameters
        ----------
        x, law
            The iterate x^t and its `Law`.

        Returns
        -------
        ndarray
            For each entry.
        """
        return law.mu.conjugate() / law.variance * self.moments(x, law)[1]


@dataclass(frozen=True)
class OptimalH:
    """The best h: sqrt(delta) h*, where h* = (E[z | u, y] - E[z | u])/Var[z | u].

    The factor makes mu = sigma^2 for the next x.

    Parameters
    ----------
    channel
        The law of y given z.
    """

    channel: Channel

    def __post_init__(self) -> None:
        checks.instance("channel", self.channel, Channel, "channels.Intensity()")

    def score(self, u: Array, y: Array, law: Law) -> tuple[Array, ...]:
        """The channel's score at E[z | u].

        Parameters
        ----------
        u, y, law
            The iterate u^t, the measurements, and the `Law` of u^t.

        Returns
        -------
        score, curvature
            h*, and minus its derivative in E[z | u].
        """
        k, var = law.regression()
        return self.channel.score(y, k * u, var + self.channel.var)[:2]

    def __call__(self, u: Array, y: Array, law: Law) -> Array:
        return math.sqrt(law.delta) * self.score(u, y, law)[0]

    def derivative(self, u: Array, y: Array, law: Law) -> Array:
        """The derivative of h in u.

        Parameters
        ----------
        u, y, law
            The iterate u^t, the measurements, and the `Law` of u^t.

        Returns
        -------
        ndarray
            For each entry.
        """
        return -math.sqrt(law.delta) * law.regression()[0] * self.score(u, y, law)[1]


@functools.lru_cache(maxsize=16)
def spectral_solution(
    channel: Channel, preprocess: Preprocess | None, power: float, delta: float, is_complex: bool
) -> tuple[float, float]:
    """The root lambda* and the squared overlap of the spectral estimate."""
    return spectral_law(channel, power, is_complex, preprocess, delta, 1.0, False).solve()


@dataclass(frozen=True)
class SpectralH:
    """sqrt(delta) u T/(lambda* - T): the h of the linear GAMP that finds the spectral estimate.

    Parameters
    ----------
    channel
        The law of y given z.
    preprocess
        The spectral method's T(m), as in `recover`.
    """

    channel: Channel
    preprocess: Preprocess | None = None

    def __post_init__(self) -> None:
        checks.instance("channel", self.channel, Channel, "channels.Intensity()")

    def __call__(self, u: Array, y: Array, law: Law) -> Array:
        return self.derivative(u, y, law) * u

    def derivative(self, u: Array, y: Array, law: Law) -> Array:
        """The derivative of h in u.

        Parameters
        ----------
        u, y, law
            The iterate u^t, the measurements, and the `Law` of u^t.

        Returns
        -------
        ndarray
            For each entry.
        """
        model = self.channel, self.preprocess, law.power, law.delta, law.is_complex
        (m,) = relative_power(y, 0 * u, law.power, self.channel)
        weights = apply_preprocess(self.preprocess, m)
        return math.sqrt(law.delta) * weights / (spectral_solution(*model)[0] - weights)


@dataclass(frozen=True)
class Checked:
    """A user's function of (iterate, ..., law), and its derivative in the iterate if known."""

    name: str
    arguments: tuple[str, ...]
    function: Function
    derivative: Function | None

    def __post_init__(self) -> None:
        check_function(self.name, self.function, self.arguments)
        if self.derivative is not None:
            check_function(f"d{self.name}", self.derivative, self.arguments)

    def __call__(self, values: Array, *rest: Any) -> Array:
        # A copy, since a function may well work in place.
        return returned(self.name, self.function(values.copy(), *rest), values)

    def slope(self, values: Array, *rest: Any) -> Number:
        """The mean derivative; Wirtinger's if the values are complex."""
        if derivative := self.derivative or getattr(self.function, "derivative", None):
            slopes = returned(f"d{self.name}", derivative(values.copy(), *rest), values)
            return slopes.mean().item()
        law = rest[-1]
        size = max(_STEP * law.sigma, 1e-9 * law.mean_square**0.5, 1e-100)
        steps = [size, 1j * size] if law.is_complex else [size]
        changes = [(self(values + s, *rest) - self(values - s, *rest)).mean() / s for s in steps]
        return np.mean(changes).item() / 2  # type: ignore[no-any-return]
