"""A scale mixture of Gaussians in each subband of an orthogonal wavelet transform."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np

from ampkit import checks
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array
from ampkit.compute.wavelets import Basis, Wavelets, library
from ampkit.priors.image import Denoised, ImagePrior, Task

_COMPONENTS = 12
_EM_STEPS = 40
# A float32's leading bits are its logarithm, in bins of an eighth of an octave.
_DROPPED_BITS = 20
_LEAST_RATIO = np.float32(2.0**-5)
_FIRST_BIN = int(_LEAST_RATIO.view(np.int32)) >> _DROPPED_BITS


def _bins(ratios: Array) -> Array:
    bits = np.clip(ratios, _LEAST_RATIO, 1e30).astype(np.float32, copy=False).view(np.int32)
    return ((bits >> _DROPPED_BITS) - _FIRST_BIN).astype(np.intp)


def _centres(count: int) -> Array:
    bits = (2 * (np.arange(count, dtype=np.int32) + _FIRST_BIN) + 1) << (_DROPPED_BITS - 1)
    centres = bits.view(np.float32).astype(float)
    centres[0] /= 2.5  # the first bin reaches down to 0
    return centres


def _likelihoods(centres: Array, variances: Array, half: float) -> Array:
    """(band, bin, component), up to a factor for each bin. The noise has variance 1."""
    totals = 1 + variances[:, None, :]
    logs = -half * (centres[:, None] / totals + np.log(totals))
    return np.exp(np.maximum(logs - logs.max(axis=2, keepdims=True), -200))


def _fit(shares: Array, centres: Array, half: float) -> tuple[Array, Array]:
    """Weights, and variances over the noise, from each band's histogram of |r|^2 over the noise."""
    # The scales run from well below the noise up to the largest coefficient.
    lowest, highest = 0.05, np.maximum(((shares > 0) * centres).max(axis=1), 1.0)
    variances = np.geomspace(lowest, highest, _COMPONENTS, axis=1)
    variances[:, 0] = 0
    likelihoods = _likelihoods(centres, variances, half)
    weights = np.full(variances.shape, 1 / _COMPONENTS)
    for _ in range(_EM_STEPS):
        evidence = (likelihoods @ weights[:, :, None])[..., 0]
        weights *= ((shares / evidence)[:, None, :] @ likelihoods)[:, 0]
    return weights, variances


@dataclass(frozen=True)
class Wavelet(ImagePrior):
    """Wavelet coefficients are independent, with a learned mixture of Gaussians in each subband.

    Parameters
    ----------
    wavelet
        The name of an orthogonal wavelet in PyWavelets.
    levels
        By default as many as leave about fifty coefficients in the coarsest band.
    shape
        Of the signal, by default A's input shape. A matrix takes the signal flattened by rows.
    complex
        By default the signal is complex if y is.
    weights, variances
        Of the zero-mean Gaussians, with a row per subband, coarsest first. A result's prior has
        them, and `learn=False` then holds them. Without them they are always learned.
    """

    wavelet: str = "sym8"
    _: KW_ONLY
    levels: int | None = None
    shape: Any = None
    complex: bool | None = None
    weights: Any = field(default=None, repr=False)
    variances: Any = field(default=None, repr=False)

    learnable = ("weights", "variances")

    def __post_init__(self) -> None:
        pywt = library()
        known = isinstance(self.wavelet, str) and self.wavelet in pywt.wavelist(kind="discrete")
        # PyWavelets calls the Meyer filter orthogonal, which it is only roughly.
        if not known or self.wavelet == "dmey" or not pywt.Wavelet(self.wavelet).orthogonal:
            raise ValueError(
                "wavelet must name an orthogonal wavelet, such as 'haar', 'db4', 'sym8' or "
                f"'coif2', found {self.wavelet!r}"
            )
        if self.levels is not None:
            self._set(levels=checks.count("levels", self.levels))
        self._check_layout()
        if self.weights is not None or self.variances is not None:
            weights, variances = (
                checks.finite(name, checks.array(name, getattr(self, name)))
                for name in self.learnable
            )
            if weights.ndim != 2 or variances.shape != weights.shape or variances.min() < 0:
                raise ValueError(
                    "weights and variances must be non-negative tables of one shape, with a row "
                    f"per subband, found {weights.shape} and {variances.shape}"
                )
            for row in weights:
                checks.probabilities("each row of weights", row, len(row))
            self._set(**vars(self.fitted(np.hstack([weights, variances]))))

    def basis(self, coloured: bool) -> Basis:
        return Wavelets(self.shape, self.wavelet, self.levels)

    def denoise(self, task: Task, r: Array, noise: Array) -> Denoised:
        basis, half, bands = task.basis, ew.half_dimension(r), len(noise)
        coarse, r = slice(basis.sizes[0]), r.copy()
        brightness = r[coarse].mean() * (basis.sizes[0] > 1)
        r[coarse] -= brightness
        cells = _bins(ew.abs2(r) * basis.each((1 / noise).astype(r.real.dtype)))
        centres = _centres(max(int(cells.max()), 0) + 1)
        cells += basis.each(np.arange(bands) * len(centres))
        counts = np.bincount(cells, minlength=bands * len(centres))
        shares = counts.reshape(bands, -1) / basis.sizes[:, None]
        if task.learns or self.weights is None:
            weights, variances = _fit(shares, centres, half)
            gaussian = slice(None if task.spiky else 1)  # the coarsest band is never sparse
            least = (half * basis.sizes[gaussian]) ** -0.5
            variances[gaussian] = np.maximum(shares[gaussian] @ centres - 1, least)[:, None]
        elif len(self.weights) != bands:
            raise ValueError(
                f"weights must have a row for each of the {bands} subbands of shape {self.shape}, "
                f"found {len(self.weights)}"
            )
        else:
            weights, variances = np.array(self.weights), self.variances / noise[:, None]
        chances = _likelihoods(centres, variances, half) * weights[:, None, :]
        chances /= chances.sum(axis=2, keepdims=True)
        # The share of r that is taken away, which keeps its digits when the noise is faint.
        losses = 1 / (1 + variances[:, None, :])
        loss = (chances * losses).sum(axis=2)
        spread = (chances * (losses - loss[..., None]) ** 2).sum(axis=2)
        divergence = (shares * (1 - loss + centres * spread)).sum(axis=1)
        estimate = r * (1 - loss).astype(r.real.dtype).take(cells)
        estimate[coarse] += brightness
        table = np.hstack([weights, variances * noise[:, None]])
        return Denoised(estimate, divergence, table)

    def fitted(self, parameters: Array) -> Self:
        weights, variances = (
            tuple(map(tuple, table.tolist())) for table in np.hsplit(parameters.astype(float), 2)
        )
        return evolve(self, weights=weights, variances=variances)
