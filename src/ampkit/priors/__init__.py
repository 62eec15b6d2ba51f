"""Distributions of the signal."""

from ampkit.priors.base import Prior
from ampkit.priors.bernoulli_gaussian import BernoulliGaussian
from ampkit.priors.discrete import Binary, Discrete
from ampkit.priors.gaussian import Gaussian

__all__ = ["BernoulliGaussian", "Binary", "Discrete", "Gaussian", "Prior"]
