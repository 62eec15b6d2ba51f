"""Multichannel circular correlation, z[i, a] = sum over j, s of w[i, j, s] x[j, a + s].

Three ways to compute it, all made of matrix products, and the choice among them by cost. Arrays
are (batch, channels, positions), with positions flattened.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ampkit.compute import threads
from ampkit.compute.types import Array, Shape

# Interpolation points, besides infinity, that keep Winograd's rounding error lowest.
_POINTS = {
    1: (),
    4: (0, 1, -1),
    6: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2),
    8: (0, 1, -1, 2, -2, 1 / 2, -1 / 2),
}
_MOST_AMPLIFICATION = {4: 10, 8: 100}  # of rounding errors, by bytes per real number
_STORAGE_BYTES = 2**28  # transformed filters may take this, or four times the filters
_PRODUCTS_PER_USE = 60  # over which the filters' transform is paid off
_CHUNK_ENTRIES = 2**17
_MIN_WORK_FOR_THREADS = 2**24


def _flat_index(per_axis: list[Array], shape: Shape) -> Array:
    """Flat positions (tile..., offset...) from each axis's (tile, offset) table, modulo shape."""
    index = np.zeros((1, 1), np.intp)
    for table, size in zip(per_axis, shape, strict=True):
        index = index[:, None, :, None] * size + (table % size)[None, :, None, :]
        index = index.reshape(index.shape[0] * index.shape[1], -1)
    return index


def _in_parallel(work: int, count: int, function: Callable[[int, int], None]) -> None:
    """Share range(count) among our threads. BLAS's own would spin, and starve the next kernel."""
    if work < _MIN_WORK_FOR_THREADS:
        function(0, count)
        return
    with threads.single_threaded_blas:
        threads.run(function, threads.split(count, threads.count()))


class Product(ABC):
    """The filters, of the data's type, in the form that one method needs."""

    def __init__(self, filters: Array, shape: Shape) -> None:
        self.outputs, self.inputs, *taps = filters.shape
        self.taps, self.shape, self.dtype = tuple(taps), shape, filters.dtype
        self.size = math.prod(shape)
        self.work = filters.size * self.size

    @abstractmethod
    def forward(self, x: Array) -> Array: ...

    @abstractmethod
    def transpose(self, z: Array) -> Array:
        """The transposed map, without conjugation."""


class Direct(Product):
    """One matrix product with shifted copies of the input."""

    def __init__(self, filters: Array, shape: Shape) -> None:
        super().__init__(filters, shape)
        self.matrix = filters.reshape(self.outputs, -1)
        self.ahead, behind = (
            _flat_index(
                [
                    np.add.outer(np.arange(q), sign * np.arange(k))
                    for q, k in zip(shape, self.taps, strict=True)
                ],
                shape,
            ).T.copy()
            for sign in (1, -1)
        )
        self.behind = behind + self.size * np.arange(len(behind))[:, None]

    def forward(self, x: Array) -> Array:
        shifted = np.empty((len(x), self.inputs, *self.ahead.shape), self.dtype)
        z = np.empty((len(x), self.outputs, self.size), self.dtype)

        def shift(a: int, b: int) -> None:
            np.take(x[:, a:b], self.ahead, axis=2, out=shifted[:, a:b], mode="clip")

        def multiply(a: int, b: int) -> None:
            np.matmul(self.matrix[a:b], shifted.reshape(len(x), -1, self.size), out=z[:, a:b])

        _in_parallel(self.work, self.inputs, shift)
        _in_parallel(self.work, self.outputs, multiply)
        return z

    def transpose(self, z: Array) -> Array:
        x, taps = np.empty((len(z), self.inputs, self.size), self.dtype), len(self.behind)

        def multiply(a: int, b: int) -> None:
            parts = (self.matrix[:, a * taps : b * taps].T @ z).reshape(len(z), b - a, -1)
            np.take(parts, self.behind, axis=2, mode="clip").sum(axis=2, out=x[:, a:b])

        _in_parallel(self.work, self.inputs, multiply)
        return x


class Tiled(Product):
    """Cut the input into overlapping tiles, in a basis where each term is one matrix product.

    The transpose is the same computation on mirrored tiles, so both share the stored filters.
    """

    filters: Array  # (terms, outputs, inputs)

    def __init__(self, filters: Array, shape: Shape, tile: Shape) -> None:
        super().__init__(filters, shape)
        self.tile = tile
        self.valid = tuple(map(self.outputs_per_tile, shape, self.taps, tile))
        self._indices = [self._tiling(mirrored) for mirrored in (False, True)]

    @staticmethod
    def outputs_per_tile(size: int, taps: int, tile: int) -> int:
        return tile - taps + 1

    def _tiling(self, mirrored: bool) -> tuple[Array, Array]:
        """Where each tile reads its input, and where each position finds its output."""

        def positions(lengths: Shape) -> list[Array]:
            return [
                np.arange(0, size, step)[:, None]
                + (step - 1 - np.arange(n) if mirrored else np.arange(n))
                for size, step, n in zip(self.shape, self.valid, lengths, strict=True)
            ]

        written = _flat_index(positions(self.valid), self.shape)
        first_writer = np.unique(written, return_index=True)[1]
        return _flat_index(positions(self.tile), self.shape), first_writer

    @abstractmethod
    def analyse(self, tiles: Array, terms: Array) -> None:
        """Fill terms (terms, tiles) from tiles (tiles, entries)."""

    @abstractmethod
    def synthesise(self, terms: Array) -> Array:
        """The valid outputs (tiles, entries) from terms (terms, tiles)."""

    def _apply(self, x: Array, filters: Array, reads: Array, writes: Array) -> Array:
        (count, outputs, inputs), batch = filters.shape, len(x)
        columns = batch * len(reads)
        before = np.empty((count, inputs * columns), filters.dtype)
        after = np.empty((count, outputs * columns), filters.dtype)
        z = np.empty((outputs, batch, self.size), self.dtype)
        x, chunk = x.swapaxes(0, 1), max(1, _CHUNK_ENTRIES // (columns * count))

        def analyse(start: int, end: int) -> None:
            for a, b in itertools.pairwise([*range(start, end, chunk), end]):
                tiles = np.take(x[a:b], reads, axis=2, mode="clip").reshape(-1, reads.shape[1])
                self.analyse(tiles, before[:, a * columns : b * columns])

        def multiply(a: int, b: int) -> None:
            terms, out = (v[a:b].reshape(b - a, -1, columns) for v in (before, after))
            np.matmul(filters[a:b], terms, out=out)

        def synthesise(start: int, end: int) -> None:
            for a, b in itertools.pairwise([*range(start, end, chunk), end]):
                tiles = self.synthesise(after[:, a * columns : b * columns])
                np.take(tiles.reshape(b - a, batch, -1), writes, axis=2, out=z[a:b], mode="clip")

        for length, stage in [(inputs, analyse), (count, multiply), (outputs, synthesise)]:
            _in_parallel(self.work, length, stage)
        return np.ascontiguousarray(z.swapaxes(0, 1))

    def forward(self, x: Array) -> Array:
        return self._apply(x, self.filters, *self._indices[0])

    def transpose(self, z: Array) -> Array:
        return self._apply(z, self.filters.swapaxes(1, 2), *self._indices[1])


@functools.cache
def _winograd_matrices(taps: Shape, tile: Shape) -> tuple[Array, ...]:
    """The transforms of filter, input and output: Toom-Cook multiplication, transposed."""

    def evaluate(n: int, length: int) -> Array:
        return np.vstack([np.vander(_POINTS[n], length, increasing=True), np.eye(length)[-1]])

    per_axis = [
        (evaluate(n, k), np.linalg.inv(evaluate(n, n)).T, evaluate(n, n - k + 1))
        for k, n in zip(taps, tile, strict=True)
    ]
    return tuple(functools.reduce(np.kron, factors) for factors in zip(*per_axis, strict=True))


def _amplification(taps: Shape, tile: Shape) -> float:
    of_filter, of_input, of_output = map(np.square, _winograd_matrices(taps, tile))
    return math.sqrt((of_filter.mean(axis=1) * of_input.sum(axis=1)) @ of_output.mean(axis=1))


class Winograd(Tiled):
    def __init__(self, filters: Array, shape: Shape, tile: Shape) -> None:
        super().__init__(filters, shape, tile)
        of_filter, self.of_input, self.of_output = (
            matrix.astype(self.dtype) for matrix in _winograd_matrices(self.taps, tile)
        )
        with threads.single_threaded_blas:
            transformed = of_filter @ filters.reshape(-1, of_filter.shape[1]).T
        self.filters = transformed.reshape(-1, self.outputs, self.inputs)

    def analyse(self, tiles: Array, terms: Array) -> None:
        np.matmul(self.of_input, tiles.T, out=terms)

    def synthesise(self, terms: Array) -> Array:
        return terms.T @ self.of_output


def frequency_responses(filters: Array, shape: Shape) -> Array:
    """The (outputs, inputs) matrix of each frequency; half the frequencies for real filters."""
    from scipy import fft

    taps_first = np.moveaxis(filters.conj(), (0, 1), (-2, -1))
    transform: Any = fft.fftn if filters.dtype.kind == "c" else fft.rfftn
    spectrum = transform(taps_first, shape, axes=range(len(shape)), workers=threads.count())
    return np.conjugate(spectrum, out=spectrum).reshape(-1, *filters.shape[:2])


def transform_last_axes(values: Array, shape: Shape, real: bool, inverse: bool = False) -> Array:
    """The DFT, or its inverse, over a last axis that is a flattened `shape` or its frequencies."""
    from scipy import fft

    given = (*shape[:-1], shape[-1] // 2 + 1) if real and inverse else shape
    transform = getattr(fft, "i" * inverse + "r" * real + "fftn")
    result = transform(
        values.reshape(*values.shape[:-1], *given), shape, axes=range(-len(shape), 0)
    )
    return result.reshape(*values.shape[:-1], -1)


class Fourier(Tiled):
    """A matrix product per frequency: of the whole signal, or of tiles, which store far less."""

    def __init__(self, filters: Array, shape: Shape, tile: Shape) -> None:
        super().__init__(filters, shape, tile)
        self.filters = frequency_responses(filters, tile)

    @staticmethod
    def outputs_per_tile(size: int, taps: int, tile: int) -> int:
        return size if tile == size else tile - taps + 1  # a whole period wraps round as it should

    def analyse(self, tiles: Array, terms: Array) -> None:
        terms[:] = transform_last_axes(tiles, self.tile, self.dtype.kind != "c").T

    def synthesise(self, terms: Array) -> Array:
        tiles = transform_last_axes(terms.T, self.tile, self.dtype.kind != "c", inverse=True)
        return tiles.reshape(-1, *self.tile)[:, *map(slice, self.valid)]


@dataclass(frozen=True, order=True)
class Plan:
    cost: float  # roughly, in nanoseconds per product
    method: str
    tile: Shape = ()

    def build(self, filters: Array, shape: Shape) -> Product:
        if self.method == "direct":
            return Direct(filters, shape)
        return (Winograd if self.method == "winograd" else Fourier)(filters, shape, self.tile)


def plans(filter_shape: Shape, shape: Shape, dtype: np.dtype[Any]) -> list[Plan]:
    """Every accurate way to compute the product, cheapest first."""
    (outputs, inputs), taps, is_complex = filter_shape[:2], filter_shape[2:], dtype.kind == "c"
    word = np.finfo(dtype).dtype.itemsize

    def matrix_products(terms: int, inner: int, columns: int, parts: int) -> float:
        rows = outputs + 8  # a matrix of few rows cannot fill the vector units
        arithmetic = parts**2 * columns * rows / 800
        return terms * (inner * word * (arithmetic + parts * outputs / 30) + 150)

    def tiled(method: str, tile: Shape, terms: int, parts: int, per_entry: float) -> Plan:
        kind = Winograd if method == "winograd" else Fourier
        valid = map(kind.outputs_per_tile, shape, taps, tile)
        tiles = math.prod(-(-size // step) for size, step in zip(shape, valid, strict=True))
        stored = terms * outputs * inputs * parts * word
        cost = matrix_products(terms, inputs, tiles, parts) + stored / _PRODUCTS_PER_USE + 3e4
        cost += (inputs + outputs) * tiles * math.prod(tile) * per_entry * (1 + is_complex)
        fits = stored <= max(_STORAGE_BYTES, 4 * math.prod(filter_shape) * dtype.itemsize)
        return Plan(cost if fits else 1e15 + stored, method, tile)

    copies = inputs * math.prod(taps)
    direct = matrix_products(1, copies, math.prod(shape), 1 + is_complex)
    found = [Plan(direct + 0.5 * copies * math.prod(shape), "direct")]
    for tile in itertools.product(*([n for n in _POINTS if n > k] if k > 1 else [1] for k in taps)):
        if _amplification(taps, tile) < _MOST_AMPLIFICATION[word]:
            found.append(tiled("winograd", tile, math.prod(tile), 1 + is_complex, 0.6))
    lengths = (
        [size, *(2**p for p in range(2, 20) if k < 2**p < size)]
        for size, k in zip(shape, taps, strict=True)
    )
    for tile in itertools.product(*lengths):
        terms = math.prod(tile) if is_complex else math.prod(tile[:-1]) * (tile[-1] // 2 + 1)
        found.append(tiled("fft", tile, terms, 2, 2.5))
    return sorted(found)
