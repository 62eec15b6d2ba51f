"""Many small matrices of one shape, each with its own signal and measurements."""

from functools import cached_property
from typing import Any

import numpy as np

from ampkit import checks
from ampkit.compute import elementwise as ew
from ampkit.compute.jit import fusion
from ampkit.compute.jit.fusion import Formula
from ampkit.compute.linalg import small_matrices as passes
from ampkit.compute.process import memory
from ampkit.compute.types import Array, Operand
from ampkit.operators.base import Operator
from ampkit.operators.factorisation import Factorisation, OwnEigenbases
from ampkit.operators.properties import FourthMoment


def _weighted_sum(weights: Array, values: Operand) -> Operand:
    """Over the last axis, which is too short for `sum` to be quick."""
    values = np.asarray(values, np.result_type(weights, values))
    values = np.broadcast_to(values, np.broadcast_shapes(weights.shape, values.shape))
    return np.vecdot(weights, values)[..., None]


class Stack(Operator):
    """Matrices of shape (k, n, d), which map (k, d) to (k, n), as in MIMO detection.

    `recover` solves the k problems independently. A C-contiguous array is not copied, so leave it
    unchanged while this is in use.

    Parameters
    ----------
    matrices
        One matrix for each problem, along the first axis.

    Examples
    --------
    >>> import numpy as np
    >>> from ampkit import operators
    >>> (operators.Stack(np.ones((100, 8, 4))) @ np.ones((100, 4))).shape
    (100, 8)
    """

    def __init__(self, matrices: Any) -> None:
        matrices = checks.array("matrices", matrices)
        if matrices.ndim != 3:
            raise ValueError(
                f"matrices must have shape (problems, rows, columns), found {matrices.shape}"
            )
        count, n, d = matrices.shape
        dtype = checks.floating_type(matrices.dtype)
        super().__init__((count, n), (count, d), dtype)
        self.matrices = memory.converted(matrices, dtype, "the matrices", "C")

    def forward(self, x: Array) -> Array:
        return (self.matrices @ x[..., None])[..., 0]

    def adjoint(self, z: Array) -> Array:
        return (z.conj()[:, :, None] @ self.matrices)[:, :, 0].conj()

    @cached_property
    def _shares(self) -> tuple[Array, Array, Array]:
        """Each matrix's gain, and its squared row and column norms over their means."""
        with np.errstate(all="ignore"):
            rows, columns = passes.norms(self.matrices)
            gains = rows.mean(axis=1, keepdims=True)
        usable = (gains > ew.tiny(gains)) & (gains < 1 / ew.tiny(gains))
        if not usable.all():
            checks.finite("A", self.matrices)
            raise ValueError(
                f"matrix {usable.argmin()} of A must have a finite, non-zero norm in {self.dtype}"
            )
        return gains, rows / gains, columns / columns.mean(axis=1, keepdims=True)

    @cached_property
    def gain(self) -> float:
        return float(self._shares[0].mean())

    def spread(self, var: Operand) -> Operand:
        gains, rows, columns = self._shares
        return gains * rows * _weighted_sum(columns[None], var) / columns.shape[1]

    def gather(self, precision: Operand) -> Operand:
        gains, rows, columns = self._shares
        return gains * columns * _weighted_sum(rows[None], precision) / columns.shape[1]

    @cached_property
    def _moments(self) -> tuple[Array, ...]:
        gains, rows, _ = self._shares
        return passes.moments(self.matrices, gains * rows)

    def members(self, uses: int = 1) -> "Members":
        """The operator of a batch in which each matrix in turn has `uses` problems."""
        norms = (1 + uses) * sum(self.shape) * np.finfo(self.dtype).dtype.itemsize
        memory.require(norms, f"Surveying {self}", memory.LESS_AT_ONCE)
        return Members(self, np.repeat(np.arange(len(self.matrices)), uses))


class Members(Operator):
    """What solvers see of a stack: problem k of a batch has matrix index[k], at unit gain."""

    is_shared = False
    gain = 1.0

    def __init__(self, stack: Stack, index: Array, rescaled: bool = True) -> None:
        super().__init__(stack.output_shape[1:], stack.input_shape[1:], stack.dtype)
        self.stack, self.index, self._rescaled = stack, index, rescaled
        gains, self._rows, self._columns = (values[index, None] for values in stack._shares)
        gains = gains if rescaled else np.ones_like(gains)
        self.scales, self._factors = np.sqrt(gains, dtype=float), gains**-0.5

    def select(self, problems: Any) -> "Members":
        some = Members(self.stack, self.index[problems], self._rescaled)
        for key, (factors, shares) in self._cache.items():
            parts = factors.eigenvalues[problems], factors.vectors[problems]
            own = OwnEigenbases(factors.operator.select(problems), *parts)
            some._cache[key] = own, shares[problems]
        return some

    def _product(self, values: Array, multiply: Any) -> Array:
        values = values * self._factors

        def part(chunk: slice) -> tuple[Array]:
            return (multiply(values[chunk], self.stack.matrices[self.index[chunk]]),)

        entries = self.shape[0] * self.shape[1]
        return passes.joined(passes.in_chunks(part, len(self.index), entries))[0]

    def forward(self, x: Array) -> Array:
        return self._product(x, lambda x, matrices: x @ matrices.mT)

    def adjoint(self, z: Array) -> Array:
        return self._product(z.conj(), np.matmul).conj()

    def sweep(self, x: Array, formula: Formula, *args: Any) -> tuple[Operand, ...]:
        if fusion.is_worthwhile(x.size):
            try:
                matrices = self.stack.matrices
                return passes.sweep(matrices, self.index, self._factors, x, formula, *args)
            except TypeError:
                pass  # a model written in plain NumPy
        return super().sweep(x, formula, *args)

    def spread(self, var: Operand) -> Operand:
        return self._rows * (_weighted_sum(self._columns, var) / self.shape[1])

    def gather(self, precision: Operand) -> Operand:
        return self._columns * (_weighted_sum(self._rows, precision) / self.shape[1])

    @cached_property
    def _fourth_moment(self) -> FourthMoment:
        n, d = self.shape
        return FourthMoment((d + self.stack._moments[0][self.index]) / (d + d * (d - 1) / n))

    @cached_property
    def _largest_cosine(self) -> Array:
        return np.sqrt(self.stack._moments[1][self.index])

    @cached_property
    def _terms(self) -> Array:
        return min(self.shape) / np.maximum(self.stack._moments[2][self.index], 1)

    def to_dense(self) -> Array:
        return self.stack.matrices[self.index] * self._factors

    def dense_form(self, real_form: bool, problems: Any = ...) -> Array:
        index = self.index[problems]
        needed = index.size * self.shape[0] * self.shape[1] * self.dtype.itemsize
        memory.require(needed, f"A copy of {index.size} matrices", memory.LESS_AT_ONCE)
        matrices = self.stack.matrices[index] * (1 / self.scales[problems])
        return np.concatenate([matrices.real, matrices.imag], axis=1) if real_form else matrices

    def factorisation(self, real_form: bool) -> tuple[Factorisation, Operand]:
        if (key := ("factorisation", real_form)) not in self._cache:
            shares = np.maximum(self.gather(1.0) * (self.shape[1] / self.shape[0]), 1e-12)
            even = self.dense_form(real_form) * shares**-0.5
            kind = even.dtype.char.replace("d", "f").replace("D", "F")
            stack = Stack(even.astype(kind) if ew.is_single(shares) else even)
            members = Members(stack, np.arange(len(even)), rescaled=False)
            self._cache[key] = OwnEigenbases.of(members, even), shares
        return self._cache[key]  # type: ignore[no-any-return]
