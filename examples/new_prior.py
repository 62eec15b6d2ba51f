"""A new prior in one class, which then works in every solver and in theory."""

from dataclasses import dataclass

import numpy as np

import ampkit as ak
from ampkit import channels, operators, priors


@dataclass(frozen=True)
class Bimodal(priors.Entrywise):
    """x = +centre or -centre, plus N(0, var)."""

    centre: float = 1.0
    var: float = 0.01

    def posterior(self, field, precision):
        shrink = 1 / (1 + precision * self.var)
        lean = np.tanh(self.centre * field * shrink)
        mean = shrink * (self.var * field + self.centre * lean)
        return mean, shrink * self.var + (shrink * self.centre) ** 2 * (1 - lean**2)

    def log_density(self, r, noise):
        total = self.var + noise
        left, right = (-((r - c) ** 2) / (2 * total) for c in (-self.centre, self.centre))
        return np.logaddexp(left, right) - 0.5 * np.log(8 * np.pi * total)

    def landmarks(self):
        return [(-self.centre, self.var), (self.centre, self.var)]

    def sample(self, shape, rng=None):
        rng = np.random.default_rng(rng)
        return rng.normal(rng.choice([-self.centre, self.centre], shape), self.var**0.5)

    def scaled(self, factor):
        return Bimodal(self.centre * factor, self.var * factor**2)


prior, channel = Bimodal(), channels.Gaussian(1e-3)
ak.check_prior(prior)
A, x = operators.gaussian(420, 600, rng=0), prior.sample(600, rng=1)
y = channel.sample(A @ x, rng=2)

theory = ak.state_evolution(prior, channel, delta=0.7).mse[-1]
print(f"threshold {ak.thresholds(prior, channel).algorithmic:.3f}, predicted mse {theory:.4f}")
errors = []
for solver in ("gamp", "vamp", "ep"):
    errors.append(np.mean((ak.recover(A, y, prior, channel, solver=solver).x - x) ** 2))
    print(f"{solver}: mse {errors[-1]:.4f}")
error = max(abs(mse / theory - 1) for mse in errors)
