"""Find which of 2000 features matter from 600 noisy samples, with nothing to tune."""

import numpy as np

import ampkit as ak

rng = np.random.default_rng(0)
features = rng.normal(size=(600, 2000))
effects = np.zeros(2000)
effects[rng.choice(2000, 40, replace=False)] = rng.normal(size=40)
response = features @ effects + rng.normal(0, 0.5, 600)

fit = ak.recover(features, response)
found = fit.nonzero_probability > 0.5
low, high = fit.interval(0.95)
error = ak.relative_error(fit.x, effects)

print(fit)
print(f"{found.sum()} features found, of which {np.count_nonzero(effects[found])} are real")
print(f"relative error {error:.3f}")
print(f"95% intervals cover {np.mean((low <= effects) & (effects <= high)):.1%}")
