"""What both iterations share: the prior's turn, for each problem in the user's units."""

from dataclasses import dataclass

import numpy as np

from ampkit.compute.types import Array
from ampkit.priors.image import Denoised, ImagePrior, Task
from ampkit.solvers.state import Estimate


@dataclass(frozen=True)
class ImageEstimate(Estimate):
    """`prior` is only the Gaussian that the run started from."""

    parameters: Array  # what the image prior learned, in the user's units


def denoise(
    prior: ImagePrior, task: Task, r: Array, noise: Array, unit: Array, static: Array | None = None
) -> Denoised:
    """`r` is (batch, size) and `noise` is (batch, bands). A diverged problem comes back as NaN."""
    each = []
    for k, (values, variances, scale) in enumerate(
        zip(r, noise, unit.ravel().tolist(), strict=True)
    ):
        values, variances = values * scale, variances.astype(float) * scale**2
        sound = np.isfinite(values).all() and np.all((variances > 0) & (variances < np.inf))
        if not sound:
            values, variances = np.zeros_like(values), np.ones_like(variances)
        found = prior.denoise(
            task, values, variances, static[k] if static is not None and sound else None
        )
        x = found.coefficients * (1 / scale if sound else np.nan)
        each.append((x, found.divergence, found.parameters))
    return Denoised(*map(np.stack, zip(*each, strict=True)))
