"""Recover images from the magnitudes of their coded diffraction patterns."""

import numpy as np

import ampkit as ak
from ampkit import channels, operators, priors

rows, columns = np.ogrid[-1:1:128j, -1:1:128j]
disc = rows**2 + columns**2 < 0.5
brightness = disc * (1.2 + np.cos(9 * rows * columns))
wave = brightness * np.exp(4j * rows**2)

# The more that is known of the image, the fewer masks it takes.
cases = {
    "complex, 3 masks": (wave, 3, {}),
    "complex with a support, 2 masks": (wave, 2, {"support": disc}),
    "non-negative, 2 masks": (brightness, 2, {"prior": priors.NonNegative()}),
    "with both, 1 mask": (brightness, 1, {"prior": priors.NonNegative(), "support": disc}),
}
errors = []
for name, (image, masks, knowledge) in cases.items():
    A = operators.coded_diffraction(masks, image.shape, rng=0)
    fit = ak.recover(A, np.abs(A @ image), channel=channels.Magnitude(), **knowledge)
    errors.append(ak.relative_error(fit.x, image))
    print(f"{name}: error {errors[-1]:.0e} after {fit.iterations} iterations")
error = max(errors)
