"""Turn a solver's outcome into a result in the user's units."""

from typing import Any

import numpy as np

from ampkit import doubts
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve, map_leaves, take
from ampkit.compute.types import Array
from ampkit.preparation import Prepared
from ampkit.results import History, Result
from ampkit.solvers.loop import Outcome
from ampkit.solvers.state import Solver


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
        values = {n: map_leaves(lambda a: take(a, k).item(), value) for n, value in learned.items()}
        return evolve(given, **values)

    return tuple(map(single, range(len(prepared.unit))))


def build_result(
    prepared: Prepared, solver: Solver, outcome: Outcome, start_overlap: Array | None
) -> Result:
    estimate, unit, phase = outcome.estimate, prepared.unit, 1.0
    status, var = doubts.weigh(solver, prepared.problem, outcome, start_overlap)
    if estimate.channel.is_symmetric and prepared.prior.is_symmetric:
        phase = upright_phase(estimate.signal.x)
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
