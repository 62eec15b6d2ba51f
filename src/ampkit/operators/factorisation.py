"""The regularised least-squares solve that VAMP needs of an operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.types import Array

if TYPE_CHECKING:
    from ampkit.operators.base import Operator


@dataclass(frozen=True)
class Traces:
    """Sums over the min(n, d) eigenvalues l of the smaller Gram matrix, for precisions g and e."""

    free: Array  # g/(g + e l): the directions that the measurements leave to the prior
    spread: Array  # l/(g + e l): the total posterior variance of z


class Eigenbasis:
    """The eigenvalues of the smaller of A A^H and A^H A, and a way to apply functions of it.

    `apply(values, gains)` multiplies by the matrix that has `gains` for eigenvalues. Eigenvalues
    below `resolution` times the largest are taken as zero.
    """

    def __init__(
        self,
        operator: "Operator",
        eigenvalues: Array,
        counts: Array,
        apply: Callable[[Array, Array], Array],
        resolution: float,
    ) -> None:
        self.operator, self.counts, self._apply = operator, counts, apply
        self.eigenvalues = np.where(eigenvalues > resolution * eigenvalues.max(), eigenvalues, 0)

    def traces(self, x_precision: Array, z_precision: Array) -> Traces:
        gains = self.counts / (x_precision + z_precision * self.eigenvalues[None, None])
        sums = (len(self.counts) * ew.average(gains * v) for v in (x_precision, self.eigenvalues))
        return Traces(*(total.astype(x_precision.dtype) for total in sums))

    def solve(self, residual: Array, x_precision: Array, z_precision: Array) -> Array:
        """(x_precision + z_precision A^H A)^-1 A^H residual."""
        A = self.operator
        if ew.is_complex(residual) and A.dtype.kind != "c":
            real, imag = (
                self.solve(v.copy(), x_precision, z_precision)
                for v in (residual.real, residual.imag)
            )
            return real + 1j * imag
        gains = (self.eigenvalues > 0)[None, None] / (x_precision + z_precision * self.eigenvalues)
        gains = gains.astype(x_precision.dtype)
        if A.shape[0] <= A.shape[1]:
            return A.adjoint(self._apply(residual, gains))
        return self._apply(A.adjoint(residual), gains)
