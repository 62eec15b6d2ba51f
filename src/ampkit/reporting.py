"""Turn a solver's outcome into a result in the user's units, and decide how far to vouch for it."""

from typing import Any

import numpy as np

from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array
from ampkit.preparation import Prepared
from ampkit.results import History, Result
from ampkit.solvers.loop import Outcome
from ampkit.solvers.state import Solver
from ampkit.solvers.status import Status

MOST_CORRELATION = 1.1


def upright_phase(x: Array) -> Array:
    """For each problem, the global sign or phase that makes the sum of x real and non-negative."""
    total = ew.average(x)
    return np.where(total == 0, 1, np.sign(total).conjugate())


def _fitted(
    prepared: Prepared, solver: Solver, owner: str, given: Any, model: Any
) -> tuple[Any, ...]:
    """The user's model with the learned parameters, for each problem; held ones stay exact."""
    learned = solver.learns(owner, {name: getattr(model, name) for name in model.learnable})

    def single(k: int) -> Any:
        values = {n: map_leaves(lambda a: a[k].item(), value) for n, value in learned.items()}
        return evolve(given, **values)

    return tuple(map(single, range(len(prepared.unit))))


def build_result(
    prepared: Prepared, solver: Solver, outcome: Outcome, start_overlap: Array | None
) -> Result:
    estimate, status, unit = outcome.estimate, outcome.status.copy(), prepared.unit
    x, var, phase = estimate.signal.x, estimate.signal.var, 1.0
    power = prepared.problem.power / solver.operator.gain
    if start_overlap is not None and estimate.channel.is_symmetric:
        lost = (ew.average(var) > 0.1 * power).ravel()
        status[(start_overlap == 0) & lost] = Status.BELOW_THRESHOLD
    crossed = [layer.W for layer in prepared.prior.parts[1]] + [solver.operator] * (
        solver.name == "gamp"
    )
    if any(W.correlation > MOST_CORRELATION for W in crossed):
        status[:] = Status.UNSUITABLE_MATRIX
    unfounded = (status == Status.DIVERGED) | (status == Status.UNSUITABLE_MATRIX)
    if unfounded.any():
        # The variances rest on assumptions that failed, so claim no more than was known before.
        var = np.where(unfounded[:, None, None], np.maximum(var, power), var)
    if estimate.channel.is_symmetric and prepared.prior.is_symmetric:
        phase = upright_phase(x)
    history = outcome.history * unit.ravel() ** np.array([[2], [2], [0], [0]])
    means = [belief.x * phase for belief in estimate.beliefs]
    variances = [*(belief.var for belief in estimate.beliefs[:-1]), var]
    layers = tuple(prepared.signal(mean, layer=k) for k, mean in enumerate(means))
    layer_var = tuple(
        prepared.signal(np.broadcast_to(variance, mean.shape), degree=2, layer=k)
        for k, (mean, variance) in enumerate(zip(means, variances, strict=True))
    )
    latents = _fitted(
        prepared,
        solver,
        "prior",
        prepared.prior.parts[0],
        estimate.prior.parts[0].scaled(unit * phase),
    )
    priors = tuple(map(prepared.prior.with_latent, latents))
    channels = _fitted(prepared, solver, "channel", prepared.channel, estimate.channel.scaled(unit))
    return Result(
        x=layers[-1],
        var=layer_var[-1],
        layers=layers,
        layer_var=layer_var,
        predicted_mse=prepared.each(ew.average(var) * unit**2),
        status=prepared.each(status.astype(str)),
        iterations=prepared.each(outcome.iterations),
        solver=solver.name,
        prior=priors if prepared.batched else priors[0],
        channel=channels if prepared.batched else channels[0],
        history=History(*(history if prepared.batched else history[..., 0]).swapaxes(0, 1)),
    )
