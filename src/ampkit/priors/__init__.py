"""Distributions of the signal."""

from ampkit.priors.base import Entrywise, Prior
from ampkit.priors.bernoulli_gaussian import BernoulliGaussian
from ampkit.priors.discrete import Binary, Discrete
from ampkit.priors.gaussian import Gaussian
from ampkit.priors.network import Network

__all__ = ["BernoulliGaussian", "Binary", "Discrete", "Entrywise", "Gaussian", "Network", "Prior"]
