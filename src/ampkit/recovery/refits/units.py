"""Columns in their own units, for which the entries of x are not alike."""

from dataclasses import replace
from typing import Any

import numpy as np

from ampkit import priors
from ampkit.compute import elementwise as ew
from ampkit.compute.linalg.blas import squared_norms
from ampkit.compute.tree import as_tuple, evolve
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.operators.matrices.forming import can_be_formed, formed
from ampkit.recovery.refits.fit import Fit, Solve, is_as_settled, like, noted, with_variance
from ampkit.results import Result, map_signals

_UNEVEN = 10  # the largest column's norm over the smallest's
_FAIR, _STRONG = 3.0, 12.0  # evidence, in nats


def _evidence(r: Array, noise: Array) -> float:
    """That of the best spike and slab for the messages r = x + N(0, noise)."""
    squares, half = ew.abs2(r), ew.half_dimension(r)
    slabs = np.geomspace(noise.min(), max(squares.max(), noise.min()), 24)[:, None]
    gains = half * (squares / noise * slabs / (slabs + noise) - np.log1p(slabs / noise))
    # A few entries may be of any size, or one outlier would decide.
    wild = np.logaddexp.reduce(gains, axis=0) - np.log(len(slabs))
    gains = np.logaddexp(gains + np.log(0.95), wild + np.log(0.05))
    shares = np.geomspace(0.5 / len(r), 0.999, 6)[:, None, None]
    return float(np.logaddexp(np.log1p(-shares), np.log(shares) + gains).sum(axis=2).max())


def _favour_own_units(result: Result, norms: Array) -> float:
    """The log-odds that the entries are alike once multiplied by their columns' norms."""
    step = 1 + norms.size // 1024
    r, noise = (
        np.asarray(v, np.result_type(v, float)).reshape(norms.size, -1)[::step, :8]
        for v in (result.debiased, result.debiased_var)
    )
    odds, norms = 0.0, norms.ravel()[::step]
    for own, var in zip(r.T, noise.T, strict=True):
        if np.any(seen := var > 0):
            own, var, sizes = own[seen], var[seen], norms[seen]
            odds += _evidence(own * sizes, var * sizes**2) - _evidence(own, var)
    return odds


def _relative_norms(squares: Array, A: Operator) -> Array:
    """Over their mean, and 1 for a column of zeros."""
    squares = np.where(squares > 0, squares, np.mean(squares)).astype(float)
    return np.sqrt(squares / squares.mean()).reshape(A.input_shape)  # type: ignore[no-any-return]


def _may_have_units(fit: Fit) -> bool:
    """Judged by the norms that are known already, which may be rough."""
    A = fit.call.A
    if np.size(squares := A.gather(1.0)) < A.shape[1] or fit.call.channel.is_symmetric:
        return False
    norms = _relative_norms(squares, A)
    # A column that meets few readings has no unit to speak of, and scaled up it would fit noise.
    is_uneven = norms.max() > _UNEVEN * norms.min() and not A.is_spiky
    return bool(is_uneven and can_be_formed(A) and _favour_own_units(fit.result, norms) > -_FAIR)


def _per_entry(prior: Any, factors: Array) -> Any:
    """The default prior, as that of factors * x."""
    weights, means, variances = map(np.array, zip(*prior.components(), strict=True))
    scaled = (means * factors[..., None], variances * factors[..., None] ** 2)
    return priors.GaussianMixture(weights / weights.sum(), *scaled, complex=prior.is_complex)


def in_own_units(fit: Fit, solve: Solve) -> Fit:
    """With the prior on each entry times its column's norm, if that has more evidence."""
    call, A = fit.call, fit.call.A
    if not _may_have_units(fit):
        return fit
    norms = _relative_norms(squared_norms(formed(A)), A)
    factors = (1 / norms).astype(np.finfo(A.dtype).dtype)

    def outward(values: Array, degree: int) -> Array:
        own = factors.reshape(factors.shape + (1,) * (values.ndim - factors.ndim))
        return (values * own**degree).astype(values.dtype)  # type: ignore[no-any-return]

    new = solve(replace(call, A=A._times_diagonal(factors)), fit.covariates)
    result = map_signals(new.result, outward)
    # Only this fit's messages can judge, since the first may have missed the weak columns.
    # A wrong yes would fit weak columns to noise, so it takes strong evidence or a far better fit.
    noises = [sum(c.var for c in as_tuple(one.channel)) for one in (result, fit.result)]
    needed = 0 if noises[0] < 0.5 * noises[1] else _STRONG
    if not is_as_settled(new, fit) or _favour_own_units(result, norms) < needed:
        return fit
    fitted = like(result.prior, [_per_entry(prior, factors) for prior in as_tuple(result.prior)])
    why = "the columns have their own units, so the prior is scaled to them"
    result = with_variance(evolve(result, prior=fitted), result.var)
    return noted(replace(fit, result=result, outcome=new.outcome), why)
