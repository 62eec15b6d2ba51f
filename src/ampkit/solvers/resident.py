"""The loop for arrays on a device, where each step is one compiled call of fixed shapes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array
from ampkit.solvers import loop
from ampkit.solvers.learning import conclude
from ampkit.solvers.residuals import Residuals
from ampkit.solvers.state import Estimate, Solver, State
from ampkit.solvers.step import advance
from ampkit.solvers.vamp import is_folded


def _like(value: Array, model: Array) -> Array:
    if value is model or (ew.is_complex(value) and not ew.is_complex(model)):
        return value
    return np.full_like(model, value if np.ndim(model) else np.squeeze(value))[()]


def _step(
    undamped: Array, solver: Solver, state: State, damping: Array | None
) -> tuple[State, Residuals]:
    place, damping = state.readings[0].y.place, undamped if damping is None else damping
    new, margin, residuals = device.compiled(advance, place, state, solver, damping)
    estimate = conclude(solver, state, new, margin).estimate
    # A prior that won a contest must look like the one it beat, or JAX would compile anew.
    if place.is_jax and estimate is not new.estimate:
        estimate = map_leaves(_like, estimate, new.estimate)
    return evolve(new, estimate=estimate), residuals


def run(
    solver: Solver,
    state: State,
    settings: loop.Settings,
    observe: Callable[[int, Array, Estimate], None] | None,
) -> loop.Outcome:
    y, real = state.readings[0].y, state.floor.dtype
    # What an operator works out on first use takes decisions, which a compiled call cannot.
    for W in (
        solver.operator,
        *solver.blocks,
        *(layer.W for layer in state.estimate.prior.parts[1]),
    ):
        W.gather(W.spread(real.type(W.gain)))
    if solver.solves_least_squares:
        solver.operator.factorisation(real_form=is_folded(solver.operator, state.estimate.signal.x))
    solver, state = device.uploaded((solver, state), y.place)
    undamped = ew.average(np.zeros((len(y), 1, 1), real)) if y.place.is_jax else None
    for damping in (None, undamped):  # damping would keep the first links' complex type
        state = device.steadied(advance, y.place, state, solver, damping)
    return loop.run(
        solver, state, replace(settings, drop_share=1), observe, partial(_step, undamped)
    )
