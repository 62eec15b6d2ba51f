"""Linear maps from the signal x to the noiseless measurements z."""

from ampkit.operators.base import Operator
from ampkit.operators.convert import as_operator
from ampkit.operators.dense import Dense
from ampkit.operators.diffraction import CodedDiffraction
from ampkit.operators.ensembles import coded_diffraction, gaussian, haar, rademacher

__all__ = [
    "CodedDiffraction",
    "Dense",
    "Operator",
    "as_operator",
    "coded_diffraction",
    "gaussian",
    "haar",
    "rademacher",
]
