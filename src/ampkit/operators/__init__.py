"""Linear maps from the signal x to the noiseless measurements z."""

from ampkit.operators.algebra import Diagonal
from ampkit.operators.base import Operator
from ampkit.operators.blocks import Blocks, hstack, vstack
from ampkit.operators.convert import as_operator
from ampkit.operators.convolution import Convolution
from ampkit.operators.coupling import Coupling
from ampkit.operators.dense import Dense
from ampkit.operators.diffraction import CodedDiffraction
from ampkit.operators.ensembles import coded_diffraction, coupled, gaussian, haar, mcc, rademacher
from ampkit.operators.functional import FromFunctions
from ampkit.operators.mri import MultiCoil
from ampkit.operators.sparse import Sparse
from ampkit.operators.stack import Stack
from ampkit.operators.standardized import standardized
from ampkit.operators.transforms import DCT, Fourier, Hadamard

__all__ = [
    "DCT",
    "Blocks",
    "CodedDiffraction",
    "Convolution",
    "Coupling",
    "Dense",
    "Diagonal",
    "Fourier",
    "FromFunctions",
    "Hadamard",
    "MultiCoil",
    "Operator",
    "Sparse",
    "Stack",
    "as_operator",
    "coded_diffraction",
    "coupled",
    "gaussian",
    "haar",
    "hstack",
    "mcc",
    "rademacher",
    "standardized",
    "vstack",
]
