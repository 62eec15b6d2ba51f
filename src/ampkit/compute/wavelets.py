"""Orthonormal bases whose coefficients fall into bands."""

import itertools
import math
from typing import Any

import numpy as np

from ampkit.compute.types import Array, Shape

_LEAST_COARSE_COEFFICIENTS = 48  # fewer would say too little of their own variance


def library() -> Any:
    try:
        import pywt
    except ImportError:
        raise ImportError("wavelets need PyWavelets: pip install 'ampkit[wavelets]'") from None
    return pywt


class Basis:
    """The pixels themselves, as one band. Arrays are (batch, size), with the bands in turn."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.shapes = [shape]  # of the bands
        self.sizes = np.array([math.prod(shape)])
        self.depths = np.array([0])  # of each band: 0 for the coarsest

    def analyse(self, x: Array) -> Array:
        return x.reshape(len(x), -1)

    def synthesise(self, coefficients: Array) -> Array:
        return coefficients

    def each(self, values: Array) -> Array:
        """For each coefficient, the value of its band."""
        return np.repeat(values, self.sizes, axis=-1)

    def split(self, values: Array) -> list[Array]:
        """A view of each band, in its own shape."""
        bands = np.split(values, np.cumsum(self.sizes)[:-1], axis=-1)
        return [v.reshape(*values.shape[:-1], *s) for v, s in zip(bands, self.shapes, strict=True)]

    def means(self, values: Array) -> Array:
        starts = np.cumsum(self.sizes) - self.sizes
        return np.add.reduceat(values, starts, axis=-1) / self.sizes.astype(values.real.dtype)

    def overall(self, values: Array) -> Array:
        """The mean over all coefficients, of values per band."""
        return values @ (self.sizes / self.sizes.sum())


class Wavelets(Basis):
    """Periodic wavelets. The last sample of an odd length joins the approximation unchanged."""

    def __init__(self, shape: Shape, name: str, levels: int | None) -> None:
        super().__init__(shape)
        self._wavelet = library().Wavelet(name)
        self._regions: list[Shape] = []  # what each level transforms, finest first
        bands: list[tuple[int, tuple[slice, ...]]] = []
        while max(shape) > 1 and len(self._regions) != levels:
            coarse = tuple((size + 1) // 2 for size in shape)
            if levels is None and self._regions and math.prod(coarse) < _LEAST_COARSE_COEFFICIENTS:
                break
            halves = [
                [slice(low), slice(low, size)][: 1 + (size > 1)]
                for low, size in zip(coarse, shape, strict=True)
            ]
            bands[:0] = [(len(self._regions), box) for box in itertools.product(*halves)][1:]
            self._regions.append(shape)
            shape = coarse
        bands.insert(0, (len(self._regions), tuple(map(slice, shape))))
        self._boxes = [(slice(None), *box) for _, box in bands]
        self.depths = np.array([len(self._regions) - level for level, _ in bands])
        self.shapes = [tuple(s.stop - (s.start or 0) for s in box) for _, box in bands]
        self.sizes = np.array([math.prod(shape) for shape in self.shapes])

    def _passes(self, values: Array) -> list[tuple[Array, int, int, int]]:
        """For each level and axis: a view with that axis last, its pairs, low half and length."""
        passes = []
        for region in self._regions:
            for axis, size in enumerate(region, 1):
                if half := size // 2:
                    view = values[(slice(None), *map(slice, region))].swapaxes(axis, -1)
                    passes.append((view, half, size - half, size))
        return passes

    def analyse(self, x: Array) -> Array:
        values, dwt = x.reshape(-1, *self.shape).copy(), library().dwt
        for view, half, split, size in self._passes(values):
            low, high = dwt(view[..., : 2 * half], self._wavelet, "periodization")
            view[..., half:split] = view[..., 2 * half : size]
            view[..., :half], view[..., split:] = low, high
        return np.concatenate([values[box].reshape(len(x), -1) for box in self._boxes], axis=1)

    def synthesise(self, coefficients: Array) -> Array:
        values, idwt = (
            np.empty((len(coefficients), *self.shape), coefficients.dtype),
            library().idwt,
        )
        for box, band in zip(self._boxes, self.split(coefficients), strict=True):
            values[box] = band
        for view, half, split, size in reversed(self._passes(values)):
            pairs = idwt(view[..., :half], view[..., split:], self._wavelet, "periodization")
            view[..., 2 * half : size] = view[..., half:split]
            view[..., : 2 * half] = pairs
        return values.reshape(len(values), -1)
