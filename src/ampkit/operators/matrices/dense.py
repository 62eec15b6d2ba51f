"""A matrix held whole, on the host or on a device."""

from typing import Any, cast

import numpy as np

from ampkit import checks
from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.jit.fusion import Formula
from ampkit.compute.linalg import matrix as passes
from ampkit.compute.linalg.survey import Survey, probe_count, survey
from ampkit.compute.process import memory
from ampkit.compute.process.threads import split
from ampkit.compute.random import probe_generator
from ampkit.compute.types import Array, Operand
from ampkit.operators.base import Operator
from ampkit.operators.factorisation import ConjugateGradients, Factorisation, from_matrix
from ampkit.operators.matrices.explicit import LARGEST_TO_FACTORISE, Explicit
from ampkit.operators.matrices.lookahead import sweep_transposed

_MOST_ENTRIES_TO_SQUARE = 2**24  # at once


class _Held(Explicit):
    def __init__(self, matrix: Array) -> None:
        if matrix.ndim != 2:
            raise ValueError(f"A must be a matrix, found shape {matrix.shape}")
        super().__init__(matrix.shape[:1], matrix.shape[1:], matrix.dtype)
        self.matrix = matrix

    def entries(self, rows: Any, columns: Any) -> Array:
        return device.fetch(self.matrix[rows, columns])

    def _moved(self, place: device.Place | None) -> Operator:
        return (DeviceMatrix if place else Dense)(device.put(place, self.matrix))


class Dense(_Held):
    """A two-dimensional array. It is not copied, so leave it unchanged while this is in use.

    Parameters
    ----------
    matrix
        The entries, of shape (n, d). Other types than float32, float64, complex64 and complex128
        are converted to one of those.

    Examples
    --------
    >>> import numpy as np
    >>> from ampkit import operators
    >>> operators.Dense([[1.0, 2.0], [3.0, 4.0]]).H @ np.ones(2)
    array([4., 6.])
    """

    def __init__(self, matrix: Any) -> None:
        matrix = checks.array("A", matrix)
        matrix = memory.converted(matrix, checks.floating_type(matrix.dtype), "A")
        super().__init__(matrix)
        is_large = matrix.size >= passes.MIN_ENTRIES
        self._compiles = is_large and passes.has_contiguous_rows(matrix)
        self.by_columns = is_large and not self._compiles and passes.has_contiguous_rows(matrix.T)

    def forward(self, x: Array) -> Array:
        return passes.forward(self.matrix, x)

    def adjoint(self, z: Array) -> Array:
        return passes.adjoint(self.matrix, z)

    def sweep(self, x: Array, formula: Formula, *args: Any) -> tuple[Operand, ...]:
        results = passes.try_sweep(self.matrix, x, formula, *args) if self._compiles else None
        return results or super().sweep(x, formula, *args)

    def sweep_columns(self, z: Array, formula: Formula, *args: Any) -> tuple[Operand, ...]:
        return sweep_transposed(Dense(self.matrix.T), z, formula, *args)

    def _measure(self) -> Survey:
        return survey(self.matrix)

    def _some_rows(self, start: int, end: int) -> "Dense":
        block = Dense(self.matrix[start:end])
        block._compiles, block.by_columns = self._compiles, False
        return block

    def dense_form(self, real_form: bool, problems: Any = ...) -> Array:
        is_ready = not (real_form or ew.is_single(self.matrix))
        return self.matrix if is_ready else super().dense_form(real_form, problems)

    def real_form(self) -> Operator:
        if not memory.fits(self.matrix.nbytes):
            return super().real_form()
        return Dense(np.concatenate([self.matrix.real, self.matrix.imag]))

    def _times_diagonal(self, factors: Array) -> Operator:
        if min(self.shape) > LARGEST_TO_FACTORISE or not memory.fits(self.matrix.nbytes):
            return super()._times_diagonal(factors)
        return Dense(self.matrix * factors.ravel())

    def factorise(self) -> Factorisation:
        needed = (self.matrix.size + 4 * min(self.shape) ** 2) * 2 * self.dtype.itemsize
        affordable = min(self.shape) <= LARGEST_TO_FACTORISE and memory.fits(needed)
        return from_matrix(self, self.matrix) if affordable else ConjugateGradients(self)

    def to_dense(self) -> Array:
        memory.require(self.matrix.nbytes, f"A copy of {self}", "use its attribute `matrix`")
        return self.matrix.copy()


def _forward(x: Array, matrix: Array) -> Array:
    if ew.is_complex(x) and not ew.is_complex(matrix):
        return passes.by_parts(lambda part: _forward(part, matrix), x)
    return (matrix @ x[:, 0].T).T[:, None]  # JAX would transpose the matrix in earnest


def _tally(part: Array, probes: Array) -> list[Array]:
    squares, back = ew.abs2(part), (part @ probes.T).T.conj() @ part
    sums = [values.sum(axis=axis, keepdims=True) for axis in (1, 0) for values in (squares, part)]
    return [*sums, back]


class DeviceMatrix(_Held):
    """A matrix of JAX, PyTorch, CuPy or another array API library. It stays on its device."""

    matrix: Any
    place: device.Place

    def __init__(self, matrix: Any) -> None:
        super().__init__(checks.floating(checks.data("A", matrix)))
        self.place = self.matrix.place

    def forward(self, x: Array) -> Array:
        x = device.put(self.place, x)
        return cast(Array, device.compiled(_forward, self.place, x, self.matrix))

    def adjoint(self, z: Array) -> Array:
        z = device.put(self.place, z)
        return cast(Array, device.compiled(passes.adjoint, self.place, self.matrix, z))

    def _measure(self) -> Survey:
        (n, d), size = self.shape, self.matrix.size
        probes = np.copysign(1, probe_generator().random((probe_count(size), d)) - 0.5)
        probes = probes.astype(self.dtype)
        # JAX squares on the fly. The others would make a second matrix.
        ranges = split(n, 1 if self.place.is_jax else 1 + size // _MOST_ENTRIES_TO_SQUARE)
        parts = [self.matrix[a:b] for a, b in ranges] if len(ranges) > 1 else [self.matrix]
        tallies = [device.compiled(_tally, self.place, part, probes) for part in parts]
        rows, row_sums, *rest = ([device.fetch(v) for v in vs] for vs in zip(*tallies, strict=True))
        columns, column_sums, back = (np.sum(v, 0, np.result_type(v[0], float)) for v in rest)
        fourth = ew.abs2(back / columns.sum()).sum() / len(probes)
        by_row = (np.concatenate(values)[:, 0] * np.float64(1) for values in (rows, row_sums))
        return Survey(next(by_row), columns[0], next(by_row), column_sums[0], float(fourth))

    def _worthwhile_blocks(self) -> int:
        # An accelerator reads gigabytes in the time that it takes to launch another block.
        return super()._worthwhile_blocks() if self.matrix.is_on_cpu else 1

    def _some_rows(self, start: int, end: int) -> "DeviceMatrix":
        return DeviceMatrix(self.matrix[start:end])

    def real_form(self) -> "DeviceMatrix":
        return DeviceMatrix(np.concatenate([self.matrix.real, self.matrix.imag]))

    def _times_diagonal(self, factors: Array) -> "DeviceMatrix":
        return DeviceMatrix(self.matrix * factors.ravel())

    def factorise(self) -> Factorisation:
        return from_matrix(self, self.matrix)

    def to_dense(self) -> Array:
        return device.fetch(self.matrix).copy()
