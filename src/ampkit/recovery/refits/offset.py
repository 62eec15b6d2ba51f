"""A signal that sits on an offset."""

from dataclasses import replace
from typing import Any

import numpy as np

from ampkit import channels
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import as_tuple, evolve
from ampkit.compute.types import Array
from ampkit.recovery.refits.fit import Fit, Solve, is_as_settled, like, noted, with_variance
from ampkit.results import Result, map_signals

_ALIKE = 0.8  # a ratio of noises, or of degrees of freedom
_FEW = 5  # entries
_BY_CHANCE = 3e-5  # that an offset of 0 passes the test, on one side


def _hints_at_offset(fit: Fit, column: Array) -> bool:
    """Whether the prior found a mean, or a constant x explains nearly as much as the fit."""
    if any(prior.means[1] and prior.weights[1] > 0.5 for prior in as_tuple(fit.result.prior)):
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
    is_sparse = is_shared & [prior.weights[0] > 0.5 for prior in as_tuple(fit.result.prior)]
    is_explained = (
        is_sparse & np.ravel(fit.result.converged) & (ew.abs2(y - z).sum(axis=0) < 0.1 * left)
    )
    return bool(np.any((left < 0.5 * whole) & ~is_explained))


def _shifted(prior: Any, offset: Any) -> Any:
    return evolve(prior, means=tuple(mean + offset for mean in prior.means))


def _with_offset(result: Any, inside: Array) -> Result:
    """The result with its last covariate put back into x."""
    offset, var = result.covariate_coef[-1], result.covariate_var[-1]
    shifts = [0, (offset * inside).astype(result.x.dtype), (var * inside).astype(result.var.dtype)]
    result = map_signals(result, lambda values, degree: values + shifts[degree])
    priors = list(map(_shifted, as_tuple(result.prior), np.ravel(offset).tolist()))
    rest = {name: getattr(result, name)[:-1] for name in ("covariate_coef", "covariate_var")}
    rest = {name: values if len(values) else None for name, values in rest.items()}
    return with_variance(evolve(result, prior=like(result.prior, priors), **rest), result.var)


def _whole_noise(channel: Any) -> float:
    """With any outliers, since an offset that few readings see can pass for those."""
    gross = channel.outliers * channel.outlier_var if isinstance(channel, channels.Robust) else 0
    return float(channel.var + gross)


def _freedom(result: Result) -> float:
    """The degrees of freedom that the fit took."""
    return float(np.sum(np.minimum(result.var / (result.debiased_var + ew.tiny(result.var)), 1)))


def about_offset(fit: Fit, solve: Solve) -> Fit:
    """As a constant plus the rest, if that constant is clearly not 0.

    The constant's column is a covariate. A mean in the prior cannot do as well: it would be learned
    from messages that all repeat the same evidence.
    """
    call, A, first = fit.call, fit.call.A, fit.result
    # GAMP learns a mean well, unless few readings see it and they pass for outliers.
    is_gaussian = not isinstance(call.channel, channels.Robust) and fit.outcome.kurtosis.max() < 3
    if first.solver == "gamp" and np.all(first.converged) and is_gaussian:
        return fit
    if not call.channel.degree or call.channel.is_symmetric:  # y has lost its size or its sign
        return fit
    inside = first.debiased_var > 0  # any support
    column = np.ravel(A @ inside.reshape(*A.input_shape, -1)[..., 0].astype(A.dtype))
    if ew.abs2(column).mean() < 1e-6 * A.gain or not _hints_at_offset(fit, column):
        return fit
    given = np.empty((A.shape[0], 0)) if fit.covariates is None else np.asarray(fit.covariates)
    columns = np.c_[given.reshape(A.shape[0], -1), column]
    try:
        new: Any = solve(call, columns.reshape(*A.output_shape, -1))
    except ValueError:  # the user's covariates already hold it
        return fit
    offset, var = new.result.covariate_coef[-1], new.result.covariate_var[-1]
    from scipy import special

    least = special.stdtrit(max(A.shape[0] - columns.shape[1] - 1, 1), _BY_CHANCE) ** 2
    if not (is_as_settled(new, fit) and np.all(ew.abs2(offset) > least * var)):
        return fit
    freedoms = _freedom(new.result) + np.size(offset), _freedom(first)
    result = _with_offset(new.result, inside)
    new = noted(replace(fit, result=result, outcome=new.outcome), "x sits on an offset")
    noises = [sum(map(_whole_noise, as_tuple(one.channel))) for one in (result, first)]
    is_tie = noises[0] > _ALIKE * noises[1] and freedoms[0] > _ALIKE * freedoms[1]
    if not (is_tie and np.all(first.converged)):
        return new  # type: ignore[no-any-return]
    # Both explain y alike, so the one that is not chosen may yet be right.
    chosen: Fit = new if freedoms[0] < freedoms[1] else fit
    doubt = 0.25 * ew.abs2(result.x - first.x)
    result = evolve(chosen.result, debiased_var=chosen.result.debiased_var + doubt)
    return replace(chosen, result=with_variance(result, result.var + doubt))
