"""Predictions for large random problems, from the same moments that the solvers use."""

from ampkit.theory.ensembles import Ensemble, Independent, Masks, Spectrum, Unitary
from ampkit.theory.evolution import Trajectory, state_evolution
from ampkit.theory.phases import FixedPoints, Thresholds, fixed_points, potential, thresholds
from ampkit.theory.scalar import information, mmse

__all__ = [
    "Ensemble",
    "FixedPoints",
    "Independent",
    "Masks",
    "Spectrum",
    "Thresholds",
    "Trajectory",
    "Unitary",
    "fixed_points",
    "information",
    "mmse",
    "potential",
    "state_evolution",
    "thresholds",
]
