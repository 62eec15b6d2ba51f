"""The layers of a `priors.Network`: x = activation(W @ input + bias) + N(0, var)."""

from ampkit.layers.base import Layer
from ampkit.layers.linear import Linear
from ampkit.layers.piecewise import LeakyReLU, PiecewiseLinear, ReLU
from ampkit.layers.sigmoid import Sigmoid, Tanh

__all__ = ["Layer", "LeakyReLU", "Linear", "PiecewiseLinear", "ReLU", "Sigmoid", "Tanh"]
