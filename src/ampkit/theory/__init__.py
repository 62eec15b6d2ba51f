"""Predictions for large random problems, from the same moments that the solvers use."""

from ampkit.theory.ensembles import Ensemble, Independent, Masks, Spectrum, Unitary
from ampkit.theory.evolution import state_evolution
from ampkit.theory.phases import FixedPoints, Thresholds, fixed_points, potential, thresholds
from ampkit.theory.scalar import information, mmse
from ampkit.theory.thresholding import Lasso, donoho_tanner, lasso, soft_threshold
from ampkit.theory.times import covariance
from ampkit.theory.trajectories import Trajectory

__all__ = [
    "Ensemble",
    "FixedPoints",
    "Independent",
    "Lasso",
    "Masks",
    "Spectrum",
    "Thresholds",
    "Trajectory",
    "Unitary",
    "covariance",
    "donoho_tanner",
    "fixed_points",
    "information",
    "lasso",
    "mmse",
    "potential",
    "soft_threshold",
    "state_evolution",
    "thresholds",
]
