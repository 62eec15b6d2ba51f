"""Multi-layer AMP under convolutional priors, against the theory of dense layers."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ampkit as ak
from ampkit import plots
from ampkit.compute.types import Array
from ampkit.experiments.figures.sparse import NOISE, measure
from ampkit.experiments.figures.study import Gap, Rows, Study, gap, mse, solve
from ampkit.experiments.sweeps import Grid

_LAYERS = {"linear": ak.layers.Linear, "ReLU": ak.layers.ReLU}
_POSITIONS, _TAPS, _MAX_ITER = 10, 3, 400
_DELTAS = np.linspace(0.05, 0.75, 141)  # of theory's curves; the sweeps' are among them


def _network(kind: str, weights: list[Any]) -> ak.priors.Network:
    return ak.priors.Network(ak.priors.Gaussian(), [_LAYERS[kind](W) for W in weights])


def trial(kind: str, depth: int, P: int, delta: float, rng: np.random.Generator) -> Rows:
    """Each of `depth` layers doubles the channels, up to the signal's P."""

    def convolution(outputs: int, inputs: int) -> Any:
        return ak.operators.mcc(outputs, inputs, _POSITIONS, _TAPS, dtype=np.float32, rng=rng)

    prior = _network(kind, [convolution(P >> k, P >> (k + 1)) for k in reversed(range(depth))])
    A = convolution(round(delta * P), P)
    x, y = measure(A, prior, rng)
    fit = solve(A, y, prior, NOISE, max_iter=_MAX_ITER)
    return [{"mse": mse(fit.x, x), "status": fit.status}]


@cache
def _final_errors(kind: str, depth: int) -> Array:
    """Theory takes only the weights' shape and mean square, so the smallest will do."""
    weights = [np.full((2 << k, 1 << k), 0.5 ** (k / 2)) for k in range(depth)]
    return np.asarray(ak.theory.fixed_points(_network(kind, weights), NOISE, _DELTAS).uninformed)


def predict(row: Any) -> float:
    return float(np.interp(row.delta, _DELTAS, _final_errors(row.kind, row.depth)))


def draw(table: pd.DataFrame, figure: Figure) -> list[Gap]:
    gaps = []
    for ax, kind in zip(figure.subplots(1, 2, sharey=True), _LAYERS, strict=True):
        rows = table[table.kind == kind]
        for depth in rows.depth.unique().tolist():
            curve = _DELTAS, _final_errors(kind, depth)
            label = f"{depth} layer{'s' * (depth > 1)}"
            plots.error_curve(rows[rows.depth == depth], curve, label=label, ax=ax)
        ax.set_title(f"Prior of {kind} layers, P = {table.P[0]}, q = {_POSITIONS}")
        ax.label_outer()
        gaps.append(gap(f"{kind} layers", rows, "mse", "depth", "delta"))
    return gaps


def _grid(P: int, depths: list[int], deltas: Any) -> Grid:
    return {"kind": list(_LAYERS), "depth": depths, "P": P, "delta": np.round(deltas, 3)}


MULTILAYER = Study(
    "Multi-layer AMP on convolutions (markers), and dense theory (lines)",
    trial,
    {
        "tiny": (_grid(200, [1], [0.1, 0.7]), 2),
        "default": (_grid(480, [1, 2, 3], np.arange(0.05, 0.8, 0.1)), 3),
        "full": (_grid(8000, [1, 2, 3], np.arange(0.05, 0.8, 0.05)), 10),
    },
    predict,
    draw,
)
