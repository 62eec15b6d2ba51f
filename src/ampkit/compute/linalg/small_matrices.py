"""Passes over a stack of small matrices, of which each problem has its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ampkit.compute.elementwise import abs2, is_complex
from ampkit.compute.jit.fusion import Formula, Loop
from ampkit.compute.linalg.matrix import real_parts
from ampkit.compute.process import memory, threads
from ampkit.compute.types import Array, Operand

_CHUNK_ENTRIES = 2**17
_FEWEST_IN_CHUNK = 8
_ROWS_FOR_KURTOSIS = 8

# A matrix is still in cache for its second product, so the formula sees all its rows at once.
# Meanwhile the next is fetched: short rows hide from the processor that they are read in order.
# Complex arithmetic is two real products with the interleaved matrix, and needs no shuffles.
_SWEEP = """
def kernel(first, last, lanes, totals, entries, index, factors, x, z, s, back, scalars, sums,
           {names}):
    n, d, width = z.shape[1], x.shape[1], len(lanes[0])
    row_bytes, origin = width * entries.itemsize, np.int64(entries.ctypes.data)
    one, other, total, other_total = lanes[0], lanes[-1], totals[0], totals[-1]
    for k in range(first, last):
        start, ahead = index[k] * n, origin + index[min(k + 1, last - 1)] * n * row_bytes
        factor, product, residual = factors[k], z[k], s[k]
        for j in range(d):
            real, imag = x[k, j, 0] * factor, x[k, j, -1] * factor
            if width == d:
                one[j], other[j] = real, imag
            else:
                one[2 * j], one[2 * j + 1], other[2 * j], other[2 * j + 1] = real, -imag, imag, real
        for row in range(0, n, 4):
            rows = four_rows(entries, width, width, start + row, start + n)
            ahead = prefetch(ahead, 2 * row_bytes)
            multiply_rows(rows, lanes, product[row : row + 4])
        apply(k, k + 1, 0, 1, 0, n, scalars, sums, {names})
        for j in range(uint64(width)):
            total[j] = other_total[j] = 0
        for row in range(0, n, 4):
            rows = four_rows(entries, width, width, start + row, start + n)
            ahead = prefetch(ahead, 2 * row_bytes)
            return_rows(rows, residual[row : row + 4], totals)
        for j in range(d):
            if width == d:
                real, imag = total[j], other_total[j]
            else:
                real = total[2 * j] + other_total[2 * j + 1]
                imag = other_total[2 * j] - total[2 * j + 1]
            back[k, j, 0], back[k, j, -1] = real * factor, imag * factor
"""


def in_chunks[T](function: Callable[[slice], T], count: int, entries: int) -> list[T]:
    """function(chunk) for consecutive chunks of problems whose matrices together stay in cache."""
    size = max(1, _CHUNK_ENTRIES // entries)
    jobs = [(slice(start, start + size),) for start in range(0, count, size)]
    if len(jobs) == 1 or size < _FEWEST_IN_CHUNK:  # BLAS has threads of its own for a large matrix
        return [function(*job) for job in jobs]

    def quietly(chunk: slice) -> T:
        with np.errstate(all="ignore"):  # other threads do not inherit this
            return function(chunk)

    with threads.single_threaded_blas:
        return threads.run(quietly, jobs)


def joined(parts: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


def norms(matrices: Array) -> tuple[Array, ...]:
    """The squared norms of each matrix's rows and columns."""
    count, n, d = matrices.shape

    def measure(chunk: slice) -> tuple[Array, Array]:
        parts = real_parts(matrices[chunk])
        columns = np.einsum("kij,kij->kj", parts, parts)
        if is_complex(matrices):
            columns = columns[:, ::2] + columns[:, 1::2]
        return np.vecdot(parts, parts), columns

    return joined(in_chunks(measure, count, n * d))


def moments(matrices: Array, rows: Array) -> tuple[Array, ...]:
    """For each matrix, once its rows and columns are even: the sum and the largest of the squared
    cosines between different columns, and the kurtosis of the entries.
    """
    count, n, d = matrices.shape
    factors = (rows > 0) / np.sqrt(rows + (rows == 0))

    def measure(chunk: slice) -> tuple[Array, ...]:
        parts = real_parts(matrices[chunk])
        even = np.empty(parts.shape, np.float32)
        np.multiply(parts, factors[chunk, :, None], out=even, casting="same_kind")
        even = even.view(np.complex64) if is_complex(matrices) else even
        squares = np.abs(even.conj().mT @ even)
        diagonal = np.einsum("kii->ki", squares)
        inverse = 1 / (diagonal + np.float32(1e-15))
        diagonal[:] = 0
        squares *= squares
        squares *= inverse[:, None]
        squares *= inverse[:, :, None]
        sample = abs2(even[:, :: max(1, n // _ROWS_FOR_KURTOSIS)]) * (n * inverse[:, None])
        return squares.sum((1, 2)), squares.max((1, 2)), np.square(sample).mean((1, 2))

    return joined(in_chunks(measure, count, max(n, d) * d))


def sweep(
    matrices: Array, index: Array, factors: Array, x: Array, formula: Formula, *args: Any
) -> tuple[Operand, ...]:
    """(A^H s, s, *rest), where (s, *rest) = formula(A x, *args) and problem k has the matrix
    factors[k] * matrices[index[k]]. Raises TypeError if the formula cannot be traced.
    """
    batch, (_, n, d) = len(x), matrices.shape
    z = np.empty((batch, 1, n), np.promote_types(matrices.dtype, x.dtype))
    loop, back = Loop(formula, z, *args), np.empty((batch, 1, d), z.dtype)
    kinds, entries = 1 + is_complex(z), real_parts(matrices).reshape(-1)
    entries.flags.writeable = False  # so that writable and read-only stacks share a kernel
    vectors = (np.ascontiguousarray(x, z.dtype), z, loop.stored_first(z), back)
    parts = (real_parts(v).reshape(batch, -1, kinds) for v in vectors)
    arrays = (entries, index, factors.ravel(), *parts)
    shape, jobs = (2, kinds, d * (1 + is_complex(matrices))), []
    for part in threads.split(batch, threads.count()):
        lanes, totals = memory.aligned(shape, z.real.dtype)
        jobs.append((*part, tuple(lanes), tuple(totals), *arrays))
    return back, *loop.run(f"{_SWEEP}# {kinds} lanes", jobs)  # each needs a kernel of its own
