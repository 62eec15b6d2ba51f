"""GAMP with any functions f_t and h_t, in the form of Mondelli and Venkataramanan (2021)."""

from ampkit.general.algorithm import GAMP
from ampkit.general.evolution import Evolution
from ampkit.general.functions import Law, OptimalH, PosteriorMean, SpectralH, identity
from ampkit.general.iteration import Run

__all__ = [
    "GAMP",
    "Evolution",
    "Law",
    "OptimalH",
    "PosteriorMean",
    "Run",
    "SpectralH",
    "identity",
]
