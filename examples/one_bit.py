"""Recover the direction of a sparse signal from the signs of its measurements."""

import ampkit as ak
from ampkit import channels, operators, priors

prior, channel = priors.BernoulliGaussian(0.05), channels.Sign()
A, x = operators.gaussian(2000, 1000, rng=0), prior.sample(1000, rng=1)
signs = channel.sample(A @ x)

fit = ak.recover(A, signs, channel=channel)  # signs say nothing of the scale
error = 1 - ak.overlap(fit.x, x)

print(f"squared correlation with the signal: {1 - error:.4f}")
print(f"predicted by theory: {ak.state_evolution(prior, channel, delta=2).overlap[-1]:.4f}")
