"""Turn a solver's outcome into a result in the user's units."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.linalg import covariance as cov
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array
from ampkit.layout import from_grid
from ampkit.priors import Prior
from ampkit.recovery.call import map_arrays
from ampkit.recovery.problem import Prepared
from ampkit.results import History, Result, RowResult
from ampkit.solvers.denoising.rows.factor import RowsEstimate
from ampkit.solvers.interface import Outcome
from ampkit.solvers.status import UNFOUNDED


def _given_priors(prepared: Prepared) -> Sequence[Prior]:
    """The user's prior for each problem, with that problem's part of any arrays."""
    call, batch = prepared.call, prepared.problem.batch
    if not call.given.per_entry:
        return (call.given,) * batch

    def part(problem: int, values: Array) -> Array:
        return values[..., problem] if values.ndim > len(call.shape) else values

    return [map_arrays(partial(part, problem), call.given) for problem in range(batch)]


def _sampled(prepared: Prepared, outcome: Outcome) -> dict[str, Any]:
    """The sampler's draws and clusters, with NaN for the problems that did not need it."""
    if not outcome.sampled:
        return {}
    x, count = outcome.estimate.signal.x, min(len(each.draws) for each in outcome.sampled.values())
    draws, clusters = np.full((count, *x.shape), np.nan, x.dtype), np.full(x.shape, np.nan)
    for k, found in outcome.sampled.items():
        picks = np.linspace(0, len(found.draws) - 1, count).astype(int)
        draws[:, k] = found.draws[picks].reshape(count, *x.shape[1:])
        clusters[k] = found.clusters.reshape(x.shape[1:])
    labels = from_grid(clusters, prepared.operator.input_shape, prepared.batched)
    return {"_draws": tuple(map(prepared.signal, draws)), "_clusters": labels}


def build_result(prepared: Prepared, outcome: Outcome, solver: str, reason: str) -> Result:
    estimate, unit, phase = outcome.estimate, prepared.problem.unit, 1.0
    status, var, signal = outcome.status, estimate.signal.var, estimate.signal
    if estimate.channel.is_symmetric and prepared.is_symmetric:
        phase = estimate.phase()
    history = outcome.history  # scaled in place, since it is large for a large batch
    history[:, :2] *= unit.ravel() ** 2
    noise = 1 / ew.maximum(signal.precision, 1e-6 * prepared.operator.gain / prepared.problem.power)
    least = ew.average(var) * np.isin(status, UNFOUNDED)[:, None, None]
    means = [belief.x * phase if np.any(phase != 1) else belief.x for belief in estimate.beliefs]
    variances = [*(belief.var for belief in estimate.beliefs[:-1]), var]
    layers = tuple(prepared.signal(mean, layer=k) for k, mean in enumerate(means))
    layer_var = tuple(
        prepared.signal(np.broadcast_to(variance, mean.shape), degree=2, layer=k)
        for k, (mean, variance) in enumerate(zip(means, variances, strict=True))
    )
    priors = estimate.priors(_given_priors(prepared), prepared.learned, unit * phase)
    channel = estimate.channel.scaled(unit * prepared.operator.scales)
    channel = (
        channel if prepared.mean_weight is None else channel.weighted(1 / prepared.mean_weight)
    )
    channels = prepared.learned.per_problem("channel", [prepared.call.channel] * len(unit), channel)
    result = Result(
        x=layers[-1],
        var=layer_var[-1],
        layers=layers,
        layer_var=layer_var,
        predicted_mse=prepared.each(ew.average(var) * unit**2),
        status=prepared.each(status.astype(str)),
        iterations=prepared.each(outcome.iterations),
        solver=solver,
        reason=reason,
        debiased=prepared.signal(signal.field * (noise * phase)),
        debiased_var=prepared.signal(
            np.broadcast_to(np.maximum(noise, least), signal.x.shape), degree=2
        ),
        prior=priors if prepared.batched else priors[0],
        channel=channels if prepared.batched else channels[0],
        history=History(*(history if prepared.batched else history[..., 0]).swapaxes(0, 1)),
    )
    result = evolve(result, **_sampled(prepared, outcome))
    return _as_one(prepared, estimate, result) if isinstance(estimate, RowsEstimate) else result


def _as_one(prepared: Prepared, estimate: RowsEstimate, batch: Result) -> RowResult:
    """The result for a batch of columns, as that of the one problem that they make up."""
    q, prior = prepared.problem.batch, batch.prior[0] if prepared.batched else batch.prior
    channels = batch.channel if prepared.batched else (batch.channel,)
    sparse = estimate.rows.rho < 1 and len(batch.layers) == 1
    chance = np.broadcast_to(estimate.probability if sparse else 1.0, estimate.signal.x.shape)
    known = len(estimate.covariances) == len(batch.layers)
    errors = np.reshape(batch.predicted_mse, q)
    history = (np.reshape(values, (-1, q))[:, 0] for values in vars(batch.history).values())
    fields: dict[str, Any] = vars(batch) | {
        "predicted_mse": errors.mean().item(),
        "status": np.ravel(batch.status).item(0),
        "iterations": np.ravel(batch.iterations).item(0),
        "prior": prior,
        "channel": map_leaves(lambda *v: v[0] + np.mean(np.subtract(v, v[0])).item(), *channels),
        "history": History(*history),
    }
    return RowResult(
        **fields,
        error_covariance=cov.with_variances(estimate.covariances[-1], errors) if known else None,
        column_channels=channels,
        _probability=from_grid(chance.copy(), prepared.operator.input_shape, prepared.batched),
    )
