"""Predictions for large random problems, from the same moments that the solvers use."""

from ampkit.theory.ensembles import Ensemble, Independent, Spectrum, Unitary
from ampkit.theory.evolution import Trajectory, state_evolution
from ampkit.theory.scalar import information, mmse

__all__ = [
    "Ensemble",
    "Independent",
    "Spectrum",
    "Trajectory",
    "Unitary",
    "information",
    "mmse",
    "state_evolution",
]
