"""How each measurement y arises from its noiseless value z."""

from ampkit.channels.base import Channel
from ampkit.channels.clipped import Clipped, ReLU
from ampkit.channels.custom import Custom
from ampkit.channels.gaussian import Gaussian
from ampkit.channels.logistic import Logistic, Probit
from ampkit.channels.phaseless import Intensity, Magnitude
from ampkit.channels.poisson import Poisson
from ampkit.channels.quantizer import Quantizer
from ampkit.channels.readout import IntensityPlusNoise, MagnitudePlusNoise
from ampkit.channels.robust import Robust
from ampkit.channels.sign import Sign

__all__ = [
    "Channel",
    "Clipped",
    "Custom",
    "Gaussian",
    "Intensity",
    "IntensityPlusNoise",
    "Logistic",
    "Magnitude",
    "MagnitudePlusNoise",
    "Poisson",
    "Probit",
    "Quantizer",
    "ReLU",
    "Robust",
    "Sign",
]
