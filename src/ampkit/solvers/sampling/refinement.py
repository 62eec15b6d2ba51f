"""After message passing, sample the problems whose posterior has several modes."""

from typing import Any, cast

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.jit import compiler
from ampkit.compute.process import threads
from ampkit.compute.tree import evolve, interleave, map_leaves, take
from ampkit.compute.types import Array
from ampkit.operators import Operator
from ampkit.operators.matrices.forming import can_be_formed, formed
from ampkit.priors import Entrywise
from ampkit.solvers.calibration.cavity import site_of
from ampkit.solvers.calibration.variances import prior_uncertainty
from ampkit.solvers.interface import Outcome, Posterior
from ampkit.solvers.policy import Learned
from ampkit.solvers.sampling.chain import LinearModel
from ampkit.solvers.sampling.ensemble import Sampled, sample
from ampkit.solvers.sampling.neighbours import Neighbours, has_near_columns
from ampkit.solvers.sampling.slabs import Slabs, refitted, slabs_of
from ampkit.solvers.state import Belief, Estimate, Problem, is_folded, rounding_error
from ampkit.solvers.status import Status

_SIGNIFICANT = 9  # an estimate's square over its variance
_FEWEST_TO_INSPECT, _MOST_TO_INSPECT = 8, 512  # columns
_LEAST_NOISE = 1e-11  # over the power of y: with less, a pattern's weight is lost in rounding
_MOST_DISAGREEMENT = 0.7
_MOST_KEPT = 2**22  # values in the draws of a result


def _flat(values: Any, like: Array) -> Array:
    return np.broadcast_to(values, like.shape).ravel().astype(np.result_type(values, float))


def _scalar_if_single(values: Any) -> Any:
    return values.flat[0] if np.shape(values) == (1, 1, 1) else values


def _telling_columns(signal: Belief, size: int) -> Array:
    """Those for which y speaks most, and the least certain: where another mode would matter."""
    scores = _flat(ew.abs2(signal.field) / (signal.precision + ew.tiny(signal.x)), signal.x)[:size]
    count = np.clip(np.sum(scores > _SIGNIFICANT), _FEWEST_TO_INSPECT, _MOST_TO_INSPECT)
    doubtful = np.argsort(-_flat(signal.var, signal.x)[:size], kind="stable")[:_FEWEST_TO_INSPECT]
    return np.union1d(np.argsort(-scores, kind="stable")[:count], doubtful)


def _linear_model(
    A: Operator,
    problem: Problem,
    estimate: Estimate,
    learned: Learned,
    slabs: Slabs,
    near: Neighbours,
) -> LinearModel:
    """One problem, with its channel replaced by Gaussian messages and its rows weighted evenly."""
    from scipy import sparse

    channel, size = estimate.channel, A.shape[1] - problem.covariates
    least = float(problem.power * max(_LEAST_NOISE, rounding_error(problem.power)))
    y, precision = site_of(A, problem, estimate, least)
    y, precision = _flat(y, y), _flat(precision, y)
    matrix = formed(A, is_folded(A, estimate.signal.x))
    if is_folded(A, estimate.signal.x):
        y, precision = np.r_[y.real, y.imag], 2 * np.tile(precision, 2)
    kind, noise = np.result_type(y, estimate.signal.x), 1 / precision[precision > 0].mean()
    weights = np.sqrt(precision * noise)
    if isinstance(matrix, np.ndarray):
        matrix = np.multiply(matrix, weights[:, None], dtype=kind, order="F")
    else:
        matrix = sparse.csc_array(matrix * weights[:, None], dtype=kind)
        matrix.sort_indices()
    learns_noise = learned.noise and channel.is_linear
    noises = (noise, least if learns_noise else noise, learns_noise)
    count = int(np.count_nonzero(weights))
    start = _start(estimate.signal, size)
    y = (y * weights).astype(kind)
    return LinearModel(matrix, y, count, *noises, slabs, near, start)


def _start(signal: Belief, size: int) -> Array:
    """The entries of which message passing was sure."""
    x = _flat(signal.x, signal.x)
    x[:size] *= (ew.abs2(x) > _SIGNIFICANT * _flat(signal.var, signal.x))[:size]
    return x


def _belief(sampled: Sampled, model: LinearModel, prior: Entrywise, like: Belief) -> Belief:
    draws, precisions = sampled.draws, sampled.precisions + 1e-150
    between = draws.mean(axis=1).var(axis=0, ddof=1)
    # The truth is as one more chain, and the mean of these has an error of its own.
    var = draws.var(axis=1).mean(axis=0) + between * (1 + 1 / len(draws))
    x = draws.mean(axis=(0, 1))
    for each in model.copies:
        x[each], var[each] = x[each].mean(), var[each].mean() + x[each].var()
    seen = sampled.fields / precisions
    precision = 1 / np.maximum((1 / precisions).mean(axis=0) + seen.var(axis=0), var)
    field = seen.mean(axis=0) * precision
    # Where a column is too weak to show anything, its message is free of the draws' chance.
    unseen = np.flatnonzero(model.norms[: model.size] * model.scales.largest < sampled.noise)
    message = (values[None, None, : model.size] for values in (field, precision))
    x[unseen] = prior.moments(*message)[0].ravel()[unseen]
    parts = (x, var, field, precision)
    kinds = [like.x.dtype, like.x.real.dtype] * 2
    return Belief(*(v.reshape(like.x.shape).astype(k) for v, k in zip(parts, kinds, strict=True)))


def _estimate(
    A: Operator,
    problem: Problem,
    learned: Learned,
    old: Estimate,
    model: LinearModel,
    sampled: Sampled,
) -> Estimate:
    prior, channel = (
        refitted(old.prior, model.slabs, sampled.tally, model.size, learned),
        old.channel,
    )
    if model.learns_noise:
        channel = evolve(
            channel, var=max(channel.var, model.least_noise) * sampled.noise / model.noise
        )
    new = Estimate((_belief(sampled, model, prior, old.signal),), prior, channel)
    var = new.signal.var
    if learned.scale_of(prior):
        var = var + prior_uncertainty(problem, new, problem.power / A.gain)
    if not channel.is_linear:  # its Gaussian messages hold only near the mode that made them
        var = np.maximum(var, old.signal.var)
    return new.with_signal(evolve(new.signal, var=var))


def _posterior(model: LinearModel, sampled: Sampled, most: int) -> Posterior:
    draws = sampled.draws.reshape(-1, sampled.draws.shape[2])
    clusters = np.zeros(draws.shape[1])
    clusters[: model.size] = model.neighbours.clusters(draws[:, : model.size].any(axis=0))
    return Posterior(
        draws[np.linspace(0, len(draws) - 1, min(most, len(draws))).astype(int)], clusters
    )


def with_other_modes(
    A: Operator, problem: Problem, learned: Learned, outcome: Outcome, is_pooled: bool
) -> Outcome:
    """The outcome with the sampler's answer for each problem that is sparse on coherent columns.

    `is_pooled` is whether message passing kept one variance for all entries.
    """
    first = outcome.estimate
    if A.shape[1] - problem.covariates < 2:
        return outcome
    # Gaussian messages cannot stand in for readings that lose the sign or the scale of z.
    is_lost = first.channel.is_symmetric or first.channel.is_scale_free
    if is_lost or slabs_of(take(first.prior, [0]), learned) is None:
        return outcome
    if not can_be_formed(A) or (A.has_orthogonal_rows and not has_near_columns(A)):
        return outcome
    if (matrix := formed(A, is_folded(A, first.signal.x))) is None:
        return outcome
    near = Neighbours(matrix[:, : -problem.covariates] if problem.covariates else matrix)
    found: dict[int, tuple[Estimate, Posterior]] = {}
    status, kurtosis = outcome.status.copy(), outcome.kurtosis.copy()
    for k in range(problem.batch):
        own, estimate = map_leaves(_scalar_if_single, take((problem, first), [k]))
        # After a failure, only the Gaussian channel's messages can be trusted.
        is_settled = status[k] == Status.CONVERGED
        if not (is_settled or first.channel.is_linear):
            continue
        if is_settled and not near.are_coherent(
            _telling_columns(estimate.signal, near.matrix.shape[1])
        ):
            continue
        if not compiler.is_enabled():
            status[k] = Status.MULTIMODAL if is_settled else status[k]
            continue
        slabs = cast(Slabs, slabs_of(estimate.prior, learned))
        with threads.single_threaded_blas:
            model = _linear_model(A, own, estimate, learned, slabs, near)
            sampled = sample(model)
        # Chains that leave more unexplained than message passing does out of sample are lost.
        if sampled and not (model.learns_noise and sampled.noise > 3 * outcome.residual[k]):
            new = _estimate(A, own, learned, estimate, model, sampled)
            found[k] = new, _posterior(model, sampled, max(_MOST_KEPT // first.signal.x.size, 32))
            kurtosis[k] = max(kurtosis[k], sampled.kurtosis)
            agree = sampled.disagreement < _MOST_DISAGREEMENT
            status[k] = Status.CONVERGED if agree else Status.MULTIMODAL
        elif is_settled and is_pooled and estimate.prior.parts[0].is_multimodal:
            status[k] = Status.MULTIMODAL  # nothing has weighed one column against its neighbours
    parts = [(np.array([k]), estimate) for k, (estimate, _) in found.items()]
    if len(rest := np.setdiff1d(np.arange(problem.batch), list(found))):
        parts.append((rest, take(first, rest) if found else first))
    sampled_posteriors = {k: posterior for k, (_, posterior) in found.items()}
    return evolve(
        outcome,
        estimate=interleave(parts),
        status=status,
        kurtosis=kurtosis,
        sampled=sampled_posteriors,
    )
