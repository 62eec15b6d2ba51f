"""Multichannel circular convolution in one or two dimensions."""

import math
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from ampkit import checks
from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.device import contiguous
from ampkit.compute.linalg import small_matrices
from ampkit.compute.linalg.matrix import by_parts
from ampkit.compute.process import memory, threads
from ampkit.compute.transforms.convolve import portable
from ampkit.compute.transforms.convolve.fourier import frequency_responses, transform_last_axes
from ampkit.compute.transforms.convolve.planning import Plan, plans
from ampkit.compute.transforms.convolve.product import Product
from ampkit.compute.types import Array, Operand, Shape
from ampkit.operators.base import Operator
from ampkit.operators.factorisation import ConjugateGradients, Eigenbasis, Factorisation
from ampkit.operators.properties import FourthMoment, uneven

# With fewer channels than this, one variance per position is not safe.
_CHANNELS_TO_POOL = 256
_CHANNELS_FOR_GAMP = 6
_MOST_BYTES_TO_FACTORISE = 2**31


def _squared_norms(matrix: Array) -> list[Array]:
    """Of the rows and of the columns, on the host."""
    if device.place(matrix):
        return [device.fetch(ew.abs2(matrix).sum(axis=axis)).astype(float) for axis in (1, 0)]
    return [norms[0].astype(float) for norms in small_matrices.norms(matrix[None])]


def _apply_in_basis(basis: Array, shape: Shape, real: bool, values: Array, gains: Array) -> Array:
    spectrum = transform_last_axes(values, shape, real).transpose(2, 1, 0)
    weights = gains.reshape(len(gains), len(basis), -1).transpose(1, 2, 0)
    spectrum = basis @ (weights * (basis.swapaxes(1, 2) @ spectrum.conj()).conj())
    return transform_last_axes(spectrum.transpose(2, 1, 0), shape, real, True)


class Convolution(Operator):
    """(A x)[i, a] = sum over j, s of filters[i, j, s] x[j, a + s], with positions modulo `shape`.

    Filters (D, P, k) and shape (q,) map (P, q) to (D, q). Filters (D, P, k1, k2) and shape (h, w)
    map (P, h, w) to (D, h, w).

    Parameters
    ----------
    filters
        An array of shape (D, P, k) or (D, P, k1, k2), which may be on a device.
    shape
        The positions in a channel: q or (h, w).
    method
        "direct", "winograd", "fft", or "auto" for the cheapest.

    Examples
    --------
    >>> import numpy as np
    >>> from ampkit import operators
    >>> operators.Convolution([[[1.0, -1.0]]], 4) @ np.array([[0.0, 1.0, 3.0, 6.0]])
    array([[-1., -2., -3.,  6.]])
    """

    def __init__(self, filters: Any, shape: int | Shape, *, method: str = "auto") -> None:
        filters = checks.floating(checks.data("filters", filters))
        shape = checks.shape("shape", shape)
        if len(shape) not in (1, 2) or filters.ndim != 2 + len(shape):
            raise ValueError(
                "filters must be (D, P, k) for a shape (q,), or (D, P, k1, k2) for a shape (h, w), "
                f"found filters {filters.shape} and shape {shape}"
            )
        for taps, size in zip(filters.shape[2:], shape, strict=True):
            if taps > size:
                raise ValueError(
                    f"Convolution with filters {filters.shape}: a filter of k = {taps} taps is "
                    f"longer than the signal's q = {size} positions"
                )
        super().__init__((len(filters), *shape), (filters.shape[1], *shape), filters.dtype)
        self.filters, self.positions = contiguous(filters), shape
        self.place = device.place(filters)
        self.method = checks.choice("method", method, ("auto", "direct", "winograd", "fft"))
        self._products: dict[np.dtype[Any], Product] = {}
        if method == "winograd":
            self._plan(self.dtype)

    def _plan(self, dtype: np.dtype[Any]) -> Plan:
        for plan in plans(self.filters.shape, self.positions, dtype):
            if self.method in ("auto", plan.method):
                return plan
        raise ValueError(f"method='winograd' would lose accuracy with filters {self.filters.shape}")

    def _apply(self, direction: str, values: Array) -> Array:
        values = device.put(self.place, values)
        if ew.is_complex(values) and self.dtype.kind != "c":
            return by_parts(lambda part: self._apply(direction, part), values)
        dtype = np.promote_types(self.dtype, values.dtype)
        if dtype not in self._products:
            filters = self.filters.astype(dtype, copy=False)
            self._products[dtype] = (
                portable.build(filters, self.positions, self.method)
                if self.place
                else self._plan(dtype).build(filters, self.positions)
            )
        values = values.astype(dtype, copy=False)
        return cast(Array, getattr(self._products[dtype], direction)(values))

    def forward(self, x: Array) -> Array:
        return self._apply("forward", x)

    def adjoint(self, z: Array) -> Array:
        return self._apply("transpose", z.conj()).conj()

    @cached_property
    def _energy(self) -> tuple[Array, Array]:
        """The filters' squared norms by output channel, and by input channel and tap."""
        with np.errstate(all="ignore"):
            rows, columns = _squared_norms(self.filters.reshape(len(self.filters), -1))
        if not np.isfinite(rows).all():
            checks.finite("filters", self.filters)
        return rows, columns.reshape(self.filters.shape[1:])

    @cached_property
    def gain(self) -> float:
        return float(self._energy[0].mean())

    @property
    def _draws(self) -> float:
        # Very few filters are no sample of a law: their spectrum is judged as it is.
        is_sample = min(self.filters.shape[:2]) >= _CHANNELS_FOR_GAMP
        return self.filters.size if is_sample else super()._draws

    @cached_property
    def _fourth_moment(self) -> FourthMoment:
        # A filter meets itself at most k - 1 places away, so a shorter period has the same moments.
        short = tuple(
            min(q, 4 * k) for q, k in zip(self.positions, self.filters.shape[2:], strict=True)
        )
        if short == self.positions or not self._pools_channels:
            return super()._fourth_moment
        stand_in = Convolution(self.filters, short, method="direct")
        stand_in._energy = self._energy
        return stand_in._fourth_moment

    @cached_property
    def _pools_channels(self) -> bool:
        """Whether one variance per position will do, as opposed to one per entry."""
        (outputs, inputs, *taps), (rows, columns) = self.filters.shape, self._energy
        if min(2 * outputs, inputs) < _CHANNELS_TO_POOL:
            return False
        profile = columns.sum(axis=0)
        terms = profile.sum() ** 2 / np.square(profile).sum()
        by_input = columns.reshape(inputs, math.prod(taps)).sum(axis=1)
        return uneven(rows, inputs * terms) is None and uneven(by_input, outputs * terms) is None

    @cached_property
    def _squared(self) -> "Convolution":
        if not self._pools_channels:
            return Convolution(ew.abs2(self.filters), self.positions)
        profile = self._energy[1].sum(axis=0) / len(self.filters)
        profile = device.put(self.place, profile[None, None].astype(self.filters.real.dtype))
        return Convolution(profile, self.positions, method="direct")

    def _carry(self, values: Operand, channels: int, direction: str) -> Array:
        if np.ndim(values) == 0:
            values = np.full((1, 1, 1), values, self.filters.real.dtype, like=self.filters)
        if self._pools_channels:
            values, channels = ew.column_average(values), 1
        values = np.broadcast_to(values, (len(values), channels, math.prod(self.positions)))
        return self._squared._apply(direction, contiguous(values))

    def pool(self, var: Operand) -> Operand:
        return ew.column_average(var) if self._pools_channels else var

    def spread(self, var: Operand) -> Operand:
        # Fast products can round a variance to below zero.
        return np.abs(self._carry(var, self.input_shape[0], "forward"))

    def gather(self, precision: Operand) -> Operand:
        gathered = self._carry(precision, self.output_shape[0], "transpose")
        return gathered * (self.shape[0] / self.shape[1]) if self._pools_channels else gathered

    def blocks(self, at_least: int) -> list[Operator]:
        # Each block repeats the work on the side of x, which only many channels dwarf.
        (outputs, inputs), blocks = self.filters.shape[:2], []
        is_large = self.filters.size * self.shape[1] > 2**26 * inputs
        count = max(at_least, min(round((outputs / 100) ** 0.5), 8) if is_large else 1)
        if count == 1:
            return [self]
        for start, end in threads.split(outputs, count):
            block = Convolution(self.filters[start:end], self.positions, method=self.method)
            block._pools_channels = self._pools_channels
            blocks.append(block)
        return list(blocks)

    def permutation(self) -> tuple[Array, Array]:
        """The order in which `to_dense()` is block circulant, with D x P blocks.

        Returns
        -------
        rows, columns : ndarray
            Indices such that `to_dense()[rows][:, columns]` has that form.
        """
        rows, columns = (
            np.arange(math.prod(shape)).reshape(shape[0], -1).T.ravel()
            for shape in (self.output_shape, self.input_shape)
        )
        return rows, columns

    def svd(self) -> tuple[Array, Array, Array]:
        """The singular value decomposition of each frequency's D x P matrix.

        Frequencies are flattened in the order of `fftn` or, for real filters, of `rfftn`. Together
        their singular values are those of the operator.

        Returns
        -------
        U, s, Vh : ndarray
            As from `numpy.linalg.svd` without full matrices, with frequencies along the first axis.
        """
        outputs, inputs = self.filters.shape[:2]
        needed = 3 * outputs * inputs * math.prod(self.positions) * self.dtype.itemsize
        memory.require(needed, "The SVD of this convolution", "use fewer channels or positions")
        responses = frequency_responses(self.filters, self.positions)
        left, singular, right = np.linalg.svd(responses, full_matrices=False)
        return left, singular, right

    def evened(self) -> tuple[Operator, Operand]:
        norms = self._energy[1].reshape(self.filters.shape[1], -1).sum(axis=1)
        if uneven(norms, self.filters[:, 0].size) is None:
            return self, 1.0
        shares = np.maximum(norms / norms.mean(), 1e-12).astype(self.filters.real.dtype)
        filters = self.filters / np.sqrt(shares).reshape(-1, *[1] * len(self.positions))
        return Convolution(filters, self.positions), shares[None, :, None]

    def _moved(self, place: device.Place | None) -> Operator:
        return Convolution(device.put(place, self.filters), self.positions, method=self.method)

    def real_form(self) -> "Convolution":
        return Convolution(np.concatenate([self.filters.real, self.filters.imag]), self.positions)

    @property
    def suits_gamp(self) -> Operand:
        return min(self.filters.shape[:2]) >= _CHANNELS_FOR_GAMP and super().suits_gamp

    def factorise(self) -> Factorisation:
        needed = 4 * self.shape[0] * self.filters.shape[1] * self.dtype.itemsize
        if needed > _MOST_BYTES_TO_FACTORISE:
            return ConjugateGradients(self)
        left, singular, right = self.svd()
        basis = left if self.shape[0] <= self.shape[1] else right.conj().swapaxes(1, 2)
        real, counts = self.dtype.kind != "c", np.ones(singular.shape)
        if real:  # most frequencies stand for their mirror image too
            last = np.arange(len(singular)) % (self.positions[-1] // 2 + 1)
            counts[(last > 0) & (2 * last < self.positions[-1])] = 2

        apply = partial(_apply_in_basis, basis, self.positions, real)
        squares = np.square(device.fetch(singular), dtype=float).ravel()
        return Eigenbasis(self, squares, counts.ravel(), apply, (8 * ew.epsilon(singular)) ** 2)
