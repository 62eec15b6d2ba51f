"""Solve T A x = T y, where T shrinks a mean or a few strong factors of A."""

from dataclasses import replace

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array
from ampkit.operators.algebra.deflated import Deflation
from ampkit.recovery.call import Call
from ampkit.recovery.problem import Prepared
from ampkit.recovery.transforms.base import Transform
from ampkit.results import Result
from ampkit.solvers.interface import Outcome
from ampkit.solvers.state import rounding_error


class Factors(Transform):
    """For Gaussian noise of one level. Arrays here have a row for each problem."""

    def __init__(self, call: Call, deflation: Deflation) -> None:
        self.deflation, vectors = deflation, deflation.vectors
        y = call.y.reshape(len(call.y), -1).T.astype(np.result_type(call.y, float))
        self.scores = np.einsum("bn,kn->bk", y, vectors.conj())
        y = y - np.einsum("bk,kn->bn", self.scores, deflation.operator.left)
        y = y.T.reshape(call.y.shape).astype(np.result_type(vectors, 1j * ew.is_complex(y) or 1))
        self.call = replace(call, A=deflation.operator, y=y)

    def inward(self, name: str, values: Array) -> Array:
        return values

    def outward(self, values: Array, degree: int) -> Array:
        return values

    def result(self, fit: Result, prepared: Prepared, outcome: Outcome) -> Result:
        """With x conditioned on what the shrunk readings say beyond what the solver was told.

        That hardly moves any entry of x, but A multiplies an error along a factor many times.
        """
        x, var = (values.reshape(len(values), -1).T for values in (fit.x, fit.var))
        rows = self.deflation.loadings.conj().astype(np.result_type(self.deflation.loadings, float))
        misfit = self.scores - np.einsum("bd,kd->bk", x, rows)
        noise = np.ravel(outcome.estimate.channel.var * prepared.problem.unit**2)
        noise = noise[:, None] / (1 - self.deflation.shrinkage**2)
        noise = noise + rounding_error(fit.var) * ew.abs2(self.scores)
        if ew.is_complex(rows) and not ew.is_complex(x):
            rows, misfit = np.vstack([rows.real, rows.imag]), np.hstack([misfit.real, misfit.imag])
            noise = np.hstack([noise, noise]) / 2
        total = np.array([(rows * own) @ rows.conj().T for own in var])
        total += noise[:, None] * np.eye(len(rows))
        pull = (np.linalg.pinv(total, hermitian=True) @ misfit[..., None])[..., 0]
        step = var * np.einsum("bk,kd->bd", pull, rows.conj()) * np.reshape(fit.converged, (-1, 1))
        x = (x + step).T.reshape(fit.x.shape).astype(fit.x.dtype)
        count = len(self.deflation.vectors)
        reason = f"{count} strong factor{'s' * (count > 1)} of A shrunk; {fit.reason}"
        return evolve(fit, x=x, layers=(x,), reason=reason)
