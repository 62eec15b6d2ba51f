"""Linear maps from the signal x to the noiseless measurements z."""

from ampkit.operators.base import Operator
from ampkit.operators.blocks import Blocks
from ampkit.operators.convert import as_operator
from ampkit.operators.convolution import Convolution
from ampkit.operators.coupling import Coupling
from ampkit.operators.dense import Dense
from ampkit.operators.diffraction import CodedDiffraction
from ampkit.operators.ensembles import coded_diffraction, coupled, gaussian, haar, mcc, rademacher

__all__ = [
    "Blocks",
    "CodedDiffraction",
    "Convolution",
    "Coupling",
    "Dense",
    "Operator",
    "as_operator",
    "coded_diffraction",
    "coupled",
    "gaussian",
    "haar",
    "mcc",
    "rademacher",
]
