"""A network as a linear map of its sources, over the range that a Gaussian belief gives them.

The sources are the latent, then the noise of each layer that has any. Vectors are flat, of shape
(batch, 1, size), and in double precision; products with a matrix keep the matrix's precision.
"""

from dataclasses import dataclass

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.types import Array
from ampkit.layers import Layer
from ampkit.layout import grid
from ampkit.operators import Operator


@dataclass(frozen=True)
class Affine:
    """mean + w @ modes + N(0, rest), for standard normal w that all layers share."""

    mean: Array
    modes: Array  # (batch, sources, size)
    rest: Array  # the variance that is not linear in the sources

    @property
    def var(self) -> Array:
        return squared_norms(self.modes) + self.rest

    def entries(self, start: int, count: int) -> "Affine":
        mean, modes = (values[..., start : start + count] for values in (self.mean, self.modes))
        return Affine(mean, modes, np.zeros(mean.shape))


def squared_norms(modes: Array) -> Array:
    return np.einsum("bki,bki->bi", modes.conj(), modes).real[:, None].astype(float)


def source_sizes(layers: tuple[Layer, ...]) -> list[int]:
    return [layers[0].W.shape[1], *(layer.W.shape[0] for layer in layers if np.any(layer.var))]


def modes_size(A: Operator, layers: tuple[Layer, ...]) -> int:
    return sum(source_sizes(layers)) * max(A.shape[0], *(layer.W.shape[0] for layer in layers))


def work(A: Operator, layers: tuple[Layer, ...]) -> float:
    """Multiplications per iteration, besides a product with each matrix for each source."""
    sources = sum(source_sizes(layers))
    return sources * (sources**2 + modes_size(A, layers))


def across(W: Operator, x: Affine) -> Affine:
    real, batch, shape = np.finfo(W.dtype).dtype, len(x.mean), grid(W.input_shape)
    dtype = np.result_type(real, 1j) if ew.is_complex(x.mean) else real
    both = np.concatenate([x.mean, x.modes], axis=1, dtype=dtype)
    z = W.forward(both.reshape(-1, *shape)).reshape(batch, -1, W.shape[0])
    rest = W.spread(x.rest.reshape(batch, *shape).astype(real))
    rest = np.full((batch, *grid(W.output_shape)), rest, float).reshape(batch, 1, -1)
    return Affine(z[:, :1].astype(np.result_type(z, float)), z[:, 1:], rest)


def _activate(layer: Layer, z: Affine) -> Affine:
    """The regression of the activation on its input, by the three-point Gauss rule."""
    shape = z.mean.shape
    p = (z.mean.reshape(len(z.mean), *grid(layer.W.output_shape)) + layer.offset).reshape(shape)
    if layer.activation.is_linear:
        return Affine(p, z.modes, z.rest)
    reach = np.sqrt(3 * z.var + 1e-16 * ew.average(p * p) + 1e-200)
    low, middle, high = layer.activation(np.stack([p - reach, p, p + reach]))
    slope, bend = (high - low) / (2 * reach), (high + low - 2 * middle) / 6
    # Slopes of saturated units would underflow, and subnormal numbers are slow.
    factors = (slope * (abs(slope) > 1e-12)).astype(z.modes.dtype)
    return Affine(middle + bend, z.modes * factors, slope * slope * z.rest + 2 * bend * bend)


def through(layers: tuple[Layer, ...], sources: Affine) -> list[Affine]:
    """The latent, and the output of each layer."""
    used = layers[0].W.shape[1]
    values = [sources.entries(0, used)]
    for layer in layers:
        x = _activate(layer, across(layer.W, values[-1]))
        if np.any(layer.var):
            noise = sources.entries(used, layer.W.shape[0])
            x = Affine(x.mean + noise.mean, x.modes + noise.modes, x.rest)
            used += layer.W.shape[0]
        values.append(x)
    return values
