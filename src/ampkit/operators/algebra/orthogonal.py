"""Find from two products whether a matrix has orthogonal columns or rows."""

from functools import cached_property

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.random import probe_generator
from ampkit.compute.types import Array, Operand
from ampkit.layout import grid
from ampkit.operators.base import Operator
from ampkit.operators.defects import kurtosis
from ampkit.operators.properties import MOST_KURTOSIS, Norms

_SAMPLES = 8  # rows or columns


class Orthogonal(Operator):
    """An operator that was found to be orthogonal, with the exact norms that VAMP then needs.

    `columns` are the squared norms of orthogonal columns, and `row` is that of orthogonal rows.
    """

    def __init__(self, original: Operator, columns: Array | None, row: float | None) -> None:
        super().__init__(original.output_shape, original.input_shape, original.dtype)
        self.original, self._columns, self._row = original, columns, row
        self.has_orthogonal_columns, self.has_orthogonal_rows = columns is not None, row is not None

    @cached_property
    def _norms(self) -> Norms:
        if self._columns is None:
            return Norms(self._row or 0.0)
        shares = (self._columns / self._columns.mean()).astype(np.finfo(self.dtype).dtype)
        gain = float(self._columns.sum()) / self.shape[0]
        return Norms(gain, None, None if self.has_orthogonal_rows else shares)

    def forward(self, x: Array) -> Array:
        return self.original.forward(x)

    def adjoint(self, z: Array) -> Array:
        return self.original.adjoint(z)

    def to_dense(self) -> Array:
        return self.original.to_dense()

    def distinct_magnitudes(self, complex_signal: bool) -> int:
        return self.original.distinct_magnitudes(complex_signal)


def _tolerance(A: Operator) -> float:
    """Above the rounding of long sums and of tabulated filters, and too small to bias x."""
    return float(np.finfo(A.dtype).eps ** 0.6)


def _gram_diagonal(A: Operator, norms: Operand) -> Array | None:
    """The diagonal of A^H A, if that is all there is. `norms` is a rough guess of it."""
    rng, shape = probe_generator(), (2, *grid(A.input_shape))
    # Each column gets an equal say, so that rounding in large ones does not drown small ones.
    scales = np.where(norms > 0, norms, np.mean(norms)) ** -0.5
    probes = (rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape) * scales).astype(A.dtype)
    one, other = np.split(A.adjoint(A.forward(probes)) / probes, 2)
    if not np.all(np.abs(one - other) * scales**2 <= _tolerance(A)):
        return None
    return np.asarray(np.maximum((one + other).real / 2, 0), float)


def _is_generic(A: Operator) -> bool:
    """Whether orthogonal rows treat all entries of x alike, as VAMP's one variance presumes."""
    (n, d), shape = A.shape, (-1, *grid(A.output_shape))
    if A.has_twin_columns or A.evened()[0] is not A:
        return False
    if kurtosis(A.entries(slice(0, n, 1 + n // _SAMPLES), slice(None)), None) > MOST_KURTOSIS:
        return False
    some = np.arange(0, d, 1 + d // _SAMPLES)
    gram = A.adjoint(A.entries(slice(None), some).T.reshape(shape)).reshape(len(some), d)
    gram[np.arange(len(some)), some] = 0
    # Chance gives each entry of a random projection this variance. Low-pass rows far exceed it.
    chance = (A.gain / d) ** 2 * n * (1 - n / d)
    return bool(ew.abs2(gram).max() < 3 * np.log(gram.size) * chance)


def has_orthogonal_sums(A: Operator) -> bool:
    """Whether the survey found the sums of the rows, or of the columns, free of cross terms."""
    if (found := A._survey) is None:
        return False
    sizes = [ew.abs2(sums).sum() for sums in (found.row_sums, found.column_sums)]
    return bool(np.isclose(sizes, found.rows.sum(), _tolerance(A), 0).any())


def orthogonal(A: Operator) -> Orthogonal | None:
    """A with its orthogonal columns, or its orthogonal rows of one norm."""
    (n, d), is_wide = A.shape, A.shape[0] < A.shape[1]
    norms = _gram_diagonal(A.H, A.gain) if is_wide else _gram_diagonal(A, A.gather(1.0))
    if norms is None:
        return None
    has_rows = n <= d and np.ptp(norms) <= _tolerance(A) * norms.max()
    row = float(norms.mean()) if has_rows else None
    if not is_wide:
        return Orthogonal(A, norms, row)
    return Orthogonal(A, None, row) if has_rows and _is_generic(A) else None
