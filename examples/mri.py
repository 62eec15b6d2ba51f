"""Reconstruct undersampled multi-coil k-space: python mri.py [KSPACE.npy].

The file holds (coils, h, w), centred, with 0 for missing samples. By default a phantom is used.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import ampkit as ak
from ampkit import channels, operators, priors


def scan_a_phantom(size=128):
    """Some ellipses, and a fifth of their k-space under six coils."""
    rng, (v, u) = np.random.default_rng(0), np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    ellipses = [(1, 0, 0, 0.7, 0.9), (-0.6, 0, 0, 0.62, 0.82), (0.3, 0.2, -0.2, 0.2, 0.35)]
    ellipses += [(-0.2, -0.25, 0.1, 0.12, 0.3), (0.5, 0.1, 0.5, 0.06, 0.06)]
    phantom = sum(c * (np.hypot((u - x) / a, (v - y) / b) < 1) for c, x, y, a, b in ellipses)
    maps = 1 / (u + 1j * v - 1.5 * np.exp(2j * np.pi * np.arange(6) / 6)[:, None, None])
    radius = np.hypot(u, v)
    mask = (radius < 0.25) | (rng.random(u.shape) < 0.12 / radius)
    scanner = operators.MultiCoil(maps / np.linalg.norm(maps, axis=0), mask)
    kspace = np.zeros(maps.shape, np.complex64)
    kspace[:, mask] = channels.Gaussian(1e-4).sample(scanner @ phantom, rng)
    return kspace, phantom


kspace, phantom = (np.load(sys.argv[1]), None) if sys.argv[1:] else scan_a_phantom()

A = operators.MultiCoil.from_kspace(kspace)  # estimates the coil maps from the centre
y = kspace[..., A.mask].reshape(A.output_shape)
fit = ak.recover(A, y, priors.Wavelet())

print(fit)
if phantom is not None:
    error = ak.relative_error(np.abs(fit.x), phantom)
    print(f"relative error of the magnitude: {error:.3f}")
plt.imsave("mri.png", np.abs(np.hstack([A.H @ y, fit.x])), cmap="gray")  # zero-filled, then ours
