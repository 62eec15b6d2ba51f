"""Gross errors in y."""

from dataclasses import replace

import numpy as np

from ampkit import channels
from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import as_tuple
from ampkit.recovery.call import Call, real_linear
from ampkit.recovery.refits.fit import Fit, Solve, is_as_settled, noted

_KURTOSIS_BY_CHANCE = 8  # over the root of the number of readings
_LEAST_NOISE = 1e-9  # in the solver's units, where y is about 1: any less is rounding


def _has_heavy_tails(fit: Fit) -> bool:
    kurtosis, noise = fit.outcome.kurtosis, np.ravel(fit.outcome.estimate.channel.var)
    chance = _KURTOSIS_BY_CHANCE * (1 + 0.3 * np.log(len(kurtosis))) / fit.call.A.shape[0] ** 0.5
    return bool(np.any((kurtosis > 1.5 + chance) & (noise > _LEAST_NOISE)))


def _power(fit: Fit) -> float:
    """That of A x, if the entries of x were independent."""
    return float(ew.abs2(device.fetch(fit.result.x)).mean() * fit.call.A.gain)


def _from_first_fit(call: Call, fit: Fit) -> Call:
    """From a cold start, the few large readings of a sparse A x would be taken for the outliers."""
    first = fit.result
    is_one = not np.ndim(first.status) and fit.covariates is None and not real_linear(call.A)
    if not (is_one and first.converged and first.channel.var < 0.3 * _power(fit)):
        return call
    start = channels.Robust(0.3 * first.channel.var, 0.05, 14 * first.channel.var)
    return replace(call, prior=first.prior, channel=start, init=first, is_fitted=True)


def _is_better(new: Fit, old: Fit) -> bool:
    """Whether it found outliers in what was taken for noise, and not in the signal."""
    noise = np.array([channel.var for channel in as_tuple(old.result.channel)])
    fine, gross = np.array(
        [(c.var, c.outliers * c.outlier_var) for c in as_tuple(new.result.channel)]
    ).T
    is_in_noise = np.any(gross > 0.5 * fine) and np.all(fine + gross < 5 * noise)
    is_sharper = np.sum(new.result.predicted_mse) < 3 * np.sum(old.result.predicted_mse)
    return bool(
        is_as_settled(new, old) and is_in_noise and is_sharper and _power(new) > fine.mean()
    )


def with_outliers(fit: Fit, solve: Solve) -> Fit:
    """Under `channels.Robust`, if the residuals have heavy tails."""
    if not _has_heavy_tails(fit):
        return fit
    names = {f"channel.{name}" for name in channels.Robust.learnable}
    call = replace(fit.call, channel=channels.Robust(), learn=fit.call.learn | names)
    new = solve(_from_first_fit(call, fit), fit.covariates)
    if not _is_better(new, fit):
        return fit
    return noted(replace(new, call=call), "the residuals showed outliers, so the fit is robust")
