"""How each measurement y arises from its noiseless value z."""

from ampkit.channels.base import Channel
from ampkit.channels.gaussian import Gaussian
from ampkit.channels.phaseless import Intensity, Magnitude
from ampkit.channels.sign import Sign

__all__ = ["Channel", "Gaussian", "Intensity", "Magnitude", "Sign"]
