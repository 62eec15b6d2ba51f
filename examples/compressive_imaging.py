"""Recover a colour photograph from a quarter as many measurements as it has pixels."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data

import ampkit as ak
from ampkit import operators, priors

photograph = plt.imread(get_sample_data("grace_hopper.jpg", asfileobj=False))[::2, ::2] / 255
shape, rng = photograph.shape[:2], np.random.default_rng(0)

# Random signs on the pixels, then a random quarter of the cosine transform.
signs = operators.Diagonal(rng.choice([-1.0, 1.0], shape))
A = operators.DCT(shape, rng.random(shape) < 0.25) @ signs

fit = ak.recover(A, A @ photograph, priors.Wavelet())  # the colours are a batch
error = ak.relative_error(fit.x, photograph)

print(f"mean squared error {np.mean((fit.x - photograph) ** 2):.2e}")
print(f"predicted          {fit.predicted_mse.mean():.2e}")
plt.imsave("compressive_imaging.png", np.hstack([photograph, fit.x.clip(0, 1)]))
