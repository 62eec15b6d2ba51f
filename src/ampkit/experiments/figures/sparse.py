"""Sparse recovery through a convolution, against the theory of a dense matrix."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ampkit as ak
from ampkit import plots
from ampkit.compute.types import Array
from ampkit.experiments.figures.study import (
    Gap,
    Rows,
    Study,
    follow,
    gap,
    mse,
    predicted,
    solve,
    span,
)
from ampkit.experiments.sweeps import Grid

NOISE = ak.channels.Gaussian(1e-4)


def measure(A: Any, prior: ak.priors.Prior, rng: np.random.Generator) -> tuple[Array, Array]:
    """A signal and its noisy measurements, in single precision."""
    x = prior.sample(A.input_shape, rng).astype(np.float32)
    return x, NOISE.sample(A @ x, rng).astype(np.float32)


def trial(
    solver: str, P: int, q: int, rho: float, delta: float, steps: int, rng: np.random.Generator
) -> Rows:
    """The first `steps` iterates or, if that is 0, the fixed point."""
    A = ak.operators.mcc(round(delta * P), P, q, 3, dtype=np.float32, rng=rng)
    prior = ak.priors.BernoulliGaussian(rho)
    x, y = measure(A, prior, rng)
    if steps:
        return follow(steps, lambda e: {"mse": mse(e, x)}, A, y, prior, NOISE, solver=solver)
    fit = solve(A, y, prior, NOISE, solver=solver, max_iter=300)
    return [{"mse": mse(fit.x, x), "status": fit.status}]


@cache
def evolution(solver: str, rho: float, delta: float, steps: int) -> Array:
    prior = ak.priors.BernoulliGaussian(rho)
    return ak.state_evolution(prior, NOISE, delta, solver=solver, max_iter=steps or None).mse


def predict(row: Any) -> float:
    errors = evolution(row.solver, row.rho, round(row.delta * row.P) / row.P, row.steps)
    return float(errors[row.iteration if row.steps else -1])


def draw(table: pd.DataFrame, figure: Figure) -> list[Gap]:
    left, right = figure.subplots(1, 2, sharey=True)
    ends, paths = table[table.steps == 0], table[table.steps > 0]
    deltas = span(ends, 400)
    for rho in ends.rho.unique():
        curve = ak.theory.fixed_points(ak.priors.BernoulliGaussian(rho), NOISE, deltas).uninformed
        plots.error_curve(ends[ends.rho == rho], (deltas, curve), label=rf"$\rho$ = {rho}", ax=left)
    for k, (delta, rows) in enumerate(paths.groupby("delta")):
        label = rf"$\delta$ = {delta}"
        plots.iterates(
            rows, predicted(rows), label=label, ax=right, color=f"C{k + 3}", markersize=3
        )
    left.set_title(f"Final error, P = {table.P[0]}, q = {table.q[0]}")
    right.set(title=r"Iterates at $\rho$ = 0.25", ylabel="")
    right.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return [
        gap("final error", ends, "mse", "rho", "delta"),
        gap("iterates", paths, "mse", "delta", "iteration"),
    ]


def _grid(solver: str, P: int, q: int, spacing: float, steps: int = 40) -> Grid:
    common = {"solver": solver, "P": P, "q": q}
    deltas = np.arange(0.1, 1.001, spacing).round(3)
    return [
        {**common, "rho": [0.25, 0.5, 0.75], "delta": deltas, "steps": 0},
        {**common, "rho": 0.25, "delta": [0.35, 0.4, 0.45, 0.5, 0.6], "steps": steps},
    ]


def _study(
    title: str, solver: str, default: tuple[int, int, int], full: tuple[int, int, int]
) -> Study:
    """Sizes are (P, q, trials)."""
    plans = {
        "tiny": (_grid(solver, 100, 10, 0.45, steps=3), 2),
        "default": (_grid(solver, *default[:2], 0.075), default[2]),
        "full": (_grid(solver, *full[:2], 0.025), full[2]),
    }
    return Study(f"{title} (markers), and dense theory (lines)", trial, plans, predict, draw)


WIDE = _study("GAMP on a convolution", "gamp", (1024, 64, 3), (1024, 1024, 10))
NARROW = _study("GAMP on a short convolution", "gamp", (1000, 10, 5), (10_000, 10, 10))
VAMP = _study("VAMP on a convolution", "vamp", (100, 10, 10), (100, 10, 30))
