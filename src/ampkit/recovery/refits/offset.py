"""A signal that sits on an offset."""

from dataclasses import replace
from typing import Any

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array
from ampkit.recovery.refits.fit import Fit, Solve, each, is_as_settled, like, noted
from ampkit.results import map_signals

_FEW = 5  # entries
_BY_CHANCE = 3e-5  # that an offset of 0 passes the test, on one side


def _hints_at_offset(fit: Fit, column: Array) -> bool:
    """Whether the prior found a mean, or a constant x explains nearly as much as the fit."""
    if any(prior.means[1] and prior.weights[1] > 0.5 for prior in each(fit.result.prior)):
        return True
    call, size = fit.call, ew.abs2(column).sum()
    y, z = (np.reshape(v, (column.size, -1)) for v in (call.y, call.A @ fit.result.x))
    seen = True if call.observed is None else np.reshape(call.observed, y.shape)
    y, z = np.where(seen, y, 0), np.where(seen, z, 0)
    whole = ew.abs2(y).sum(axis=0)
    left = whole - ew.abs2(column.conj() @ y) / size
    # Two or three entries may merely mimic the constant, as in a union of bases.
    parts = (
        np.reshape(fit.result.x, (call.A.shape[1], -1))
        * np.reshape(call.A.H @ column.reshape(call.A.output_shape), (-1, 1)).conj()
    )
    is_shared = np.abs(parts).sum(axis=0) ** 2 > _FEW * ew.abs2(parts).sum(axis=0)
    is_sparse = is_shared & [prior.weights[0] > 0.5 for prior in each(fit.result.prior)]
    is_explained = (
        is_sparse & np.ravel(fit.result.converged) & (ew.abs2(y - z).sum(axis=0) < 0.1 * left)
    )
    return bool(np.any((left < 0.5 * whole) & ~is_explained))


def _shifted(prior: Any, offset: Any) -> Any:
    return evolve(prior, means=tuple(mean + offset for mean in prior.means))


def about_offset(fit: Fit, solve: Solve) -> Fit:
    """As a constant plus the rest, if that constant is clearly not 0.

    The constant's column is a covariate. A mean in the prior cannot do as well: it would be learned
    from messages that all repeat the same evidence.
    """
    from scipy import special

    call, A = fit.call, fit.call.A
    if fit.result.solver == "gamp" and np.all(fit.result.converged):  # its messages are independent
        return fit
    if not call.channel.degree or call.channel.is_symmetric:  # y has lost its size or its sign
        return fit
    inside = fit.result.debiased_var > 0  # any support
    column = np.ravel(A @ inside.reshape(*A.input_shape, -1)[..., 0].astype(A.dtype))
    if ew.abs2(column).mean() < 1e-6 * A.gain or not _hints_at_offset(fit, column):
        return fit
    given = np.empty((A.shape[0], 0)) if fit.covariates is None else np.asarray(fit.covariates)
    columns = np.c_[given.reshape(A.shape[0], -1), column]
    try:
        new = solve(call, columns.reshape(*A.output_shape, -1))
    except ValueError:  # the user's covariates already hold it
        return fit
    result: Any = new.result
    offset, var = result.covariate_coef[-1], result.covariate_var[-1]
    least = special.stdtrit(max(A.shape[0] - columns.shape[1] - 1, 1), _BY_CHANCE) ** 2
    if not (is_as_settled(new, fit) and np.all(ew.abs2(offset) > least * var)):
        return fit
    shifts = [0, (offset * inside).astype(result.x.dtype), (var * inside).astype(result.var.dtype)]
    result = map_signals(result, lambda values, degree: values + shifts[degree])
    var = var * inside.mean()
    rest = [
        None if not given.size else v[:-1] for v in (result.covariate_coef, result.covariate_var)
    ]
    changes = {
        "prior": like(
            result.prior, list(map(_shifted, each(result.prior), np.ravel(offset).tolist()))
        ),
        "predicted_mse": result.predicted_mse + (var if np.ndim(var) else float(var)),
        "covariate_coef": rest[0],
        "covariate_var": rest[1],
    }
    return noted(replace(fit, result=result, outcome=new.outcome), "x sits on an offset", **changes)
