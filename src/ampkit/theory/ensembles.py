"""Families of random matrices, as state evolution sees them."""

from dataclasses import dataclass

from ampkit import checks


@dataclass(frozen=True)
class Ensemble:
    """Rows have unit norm on average, and a share `observed` of them, chosen at random, is kept."""

    observed: float = 1.0

    def __post_init__(self) -> None:
        checks.real("observed", self.observed, "(0, 1]")


@dataclass(frozen=True)
class Independent(Ensemble):
    """Independent zero-mean entries."""


@dataclass(frozen=True)
class Unitary(Ensemble):
    """Orthogonal columns in general position (orthogonal rows if there are fewer of them).

    This describes coded diffraction with unit masks: L masks with missing pixels are
    ``Unitary(observed=delta / L)``.
    """
