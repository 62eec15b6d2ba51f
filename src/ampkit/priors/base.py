"""The interface of a prior."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Self

import numpy as np

from ampkit import checks
from ampkit.compute import elementwise as ew
from ampkit.compute import quadrature
from ampkit.compute.random import normal
from ampkit.compute.types import Array, Seed, Shape
from ampkit.model import Model

if TYPE_CHECKING:
    from ampkit.layers import Layer
    from ampkit.priors.image import ImagePrior
    from ampkit.priors.rows import RowPrior


@dataclass(frozen=True)
class Glance:
    """What a message says of the signal, whatever its prior."""

    mean: Array
    power: Array  # mean square
    noise: Array  # the message's typical variance
    largest: Array  # the largest squared entry
    count: int


class Prior(Model, ABC):
    """The distribution of the signal: a latent prior, then any number of layers."""

    @property
    @abstractmethod
    def is_complex(self) -> bool: ...

    @property
    @abstractmethod
    def is_symmetric(self) -> bool:
        """Whether the prior is blind to a global sign (if real) or phase (if complex)."""

    @property
    @abstractmethod
    def power(self) -> Array:
        """E|x|^2."""

    @property
    @abstractmethod
    def parts(self) -> tuple["Entrywise", tuple["Layer", ...]]:
        """The latent prior and the layers. Raises TypeError if the latent is over rows."""

    @property
    def rows(self) -> "RowPrior | None":
        """The latent prior if it is over rows, and so couples the columns of a matrix."""
        return None

    @property
    def image(self) -> "ImagePrior | None":
        """This prior if it denoises a whole image at once."""
        return None

    @abstractmethod
    def with_latent(self, latent: "Prior") -> "Prior": ...

    @abstractmethod
    def marginal(self) -> "Entrywise":
        """An entrywise prior that is close to this one."""

    @abstractmethod
    def sample(self, shape: int | Shape, rng: Seed = None) -> Array:
        """Draw a signal."""

    @abstractmethod
    def scaled(self, factor: Array) -> Self:
        """The prior of factor * x."""


class Entrywise(Prior):
    """A prior under which the entries of the signal are independent.

    A Gaussian message on x is a pair (field, precision). It stands for the observation
    field/precision = x + N(0, 1/precision), and stays defined at precision 0.
    """

    @property
    def parts(self) -> tuple["Entrywise", tuple["Layer", ...]]:
        return self, ()

    def with_latent(self, latent: Prior) -> Prior:
        return latent

    def marginal(self) -> "Entrywise":
        return self

    @abstractmethod
    def posterior(self, field: Array, precision: Array) -> tuple[Array, Array]:
        """The formula behind `moments`; `field` is complex exactly when the prior is."""

    @abstractmethod
    def log_density(self, r: Array, noise: Array) -> Array:
        """The log-density of r = x + N(0, noise)."""

    @abstractmethod
    def landmarks(self) -> list[tuple[Array, Array]]:
        """Pairs (centre, variance) of bumps that cover the density, to place quadrature nodes."""

    def statistics(self, field: Array, precision: Array) -> tuple[Array, ...]:
        """Values per entry whose averages `learned` needs."""
        return ()

    def learned(self, count: int, *averages: Array) -> dict[str, Array]:
        """Better values for the parameters in `learnable`, from averages over `count` entries."""
        return {}

    def rivals(self, glance: Glance) -> list[dict[str, Array]]:
        """Fresh values for learning to start from."""
        return []

    def forgets_start(self, count: int) -> bool:
        """Whether EM on so many entries soon leaves any start behind, and so needs no rivals."""
        return False

    @property
    def complexity(self) -> Array:
        """How many parameters are in use, if that can change while learning."""
        return 0.0

    @property
    def is_multimodal(self) -> bool:
        """Whether a posterior under this prior can have several peaks."""
        return False

    @property
    def atoms(self) -> list[tuple[Array, Array]]:
        """Pairs (probability, value) for the values that x can take exactly."""
        return []

    @property
    def alphabet(self) -> list[tuple[Array, Array]]:
        """Pairs (probability, value) if x takes no other values, and otherwise none."""
        return []

    @property
    def is_complex(self) -> bool:
        return False

    def moments(self, field: Array, precision: Array) -> tuple[Array, Array]:
        """The posterior mean and variance of x given the message (field, precision)."""
        if self.is_complex and not ew.is_complex(field):
            field = field + 0j
        elif ew.is_complex(field) and not self.is_complex:
            raise TypeError(f"{type(self).__name__} is a real prior, but the message is complex")
        return self.posterior(field, precision)

    @property
    def power(self) -> Array:
        mean, var = self.moments(0.0, 0.0)
        return ew.abs2(mean) + var

    @property
    def is_symmetric(self) -> bool:
        return not any(np.any(centre) for centre, _ in self.landmarks())

    def observations(self, precision: float) -> tuple[Array, Array]:
        """Quadrature nodes and weights for r = x + N(0, 1/precision)."""
        bumps = [(centre, var + 1 / precision) for centre, var in self.landmarks()]
        if not self.is_complex:
            r, weights = quadrature.around([(c, math.sqrt(v)) for c, v in bumps])
        elif self.is_symmetric:
            radius, weights = quadrature.around([(0, math.sqrt(v / 2)) for _, v in bumps], low=0)
            r, weights = radius + 0j, 2 * np.pi * radius * weights
        else:
            (real, across), (imag, up) = (
                quadrature.around([(part(c), math.sqrt(v / 2)) for c, v in bumps], coarse=True)
                for part in (np.real, np.imag)
            )
            r, weights = np.add.outer(real, 1j * imag).ravel(), np.outer(across, up).ravel()
        return r, weights * np.exp(self.log_density(r, 1 / precision))


class Mixture(Entrywise):
    """A prior made of Gaussians and point masses."""

    @abstractmethod
    def components(self) -> list[tuple[Array, Array, Array]]:
        """Triples (weight, mean, variance)."""

    def landmarks(self) -> list[tuple[Array, Array]]:
        return [(mean, var) for _, mean, var in self.components()]

    @property
    def is_multimodal(self) -> bool:
        return len(self.components()) > 1

    @property
    def atoms(self) -> list[tuple[Array, Array]]:
        return [
            (weight, mean) for weight, mean, var in self.components() if weight > 0 and var == 0
        ]

    def sample(self, shape: int | Shape, rng: Seed = None) -> Array:
        shape, generator = checks.shape("shape", shape), np.random.default_rng(rng)
        weights, means, variances = map(np.array, zip(*self.components(), strict=True))
        which = generator.choice(len(weights), shape, p=weights / weights.sum())
        noise = normal(generator, shape, complex if self.is_complex else float)
        return means[which] + np.sqrt(variances[which]) * noise

    def log_density(self, r: Array, noise: Array) -> Array:
        half = 1.0 if self.is_complex else 0.5
        terms = []
        for weight, mean, var in self.components():
            total = var + noise
            with np.errstate(divide="ignore"):
                offset = np.log(weight) - half * ew.log(total * (np.pi / half))
            terms.append(offset - ew.abs2(r - mean) * (half / total))
        if len(terms) == 1:
            return terms[0]
        top = reduce(ew.maximum, terms)
        return top + ew.log(sum(ew.decay(top - term) for term in terms))


def sparse_start(glance: Glance) -> tuple[Array, Array]:
    """A share of non-zeros and their mean square, such that they stand out from this noise."""
    slab = ew.maximum(glance.power / 0.3, 5 * glance.noise)
    return glance.power / slab, slab


def gaussian_parameters(mean: Array, var: Array, is_complex: Array) -> dict[str, Array]:
    """The checked fields of a Gaussian; a complex mean makes it complex."""
    mean = checks.number("mean", mean)
    is_complex = bool(is_complex) or isinstance(mean, complex)
    return {"mean": mean, "var": checks.real("var", var, "(0, inf)"), "complex": is_complex}
