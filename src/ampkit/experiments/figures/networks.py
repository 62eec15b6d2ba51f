"""Multi-layer AMP under convolutional priors, against the theory of dense layers."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ampkit as ak
from ampkit import plots
from ampkit.experiments.figures.sparse import NOISE, measure
from ampkit.experiments.figures.study import Gap, Rows, Study, gap, mse, solve, span
from ampkit.experiments.sweeps import Grid

_LAYERS = {"linear": ak.layers.Linear, "ReLU": ak.layers.ReLU}
_POSITIONS, _TAPS, _MAX_ITER = 10, 3, 200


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
def _final_error(kind: str, depth: int, delta: float) -> float:
    """Theory takes only the weights' shape and mean square, so the smallest will do."""
    weights = [np.full((2 << k, 1 << k), 0.5 ** (k / 2)) for k in range(depth)]
    return float(ak.state_evolution(_network(kind, weights), NOISE, delta).mse[-1])


def predict(row: Any) -> float:
    return _final_error(row.kind, row.depth, round(row.delta * row.P) / row.P)


def draw(table: pd.DataFrame, figure: Figure) -> list[Gap]:
    gaps, deltas = [], span(table, 3 * table.delta.nunique() - 2).round(6)
    for ax, kind in zip(figure.subplots(1, 2, sharey=True), _LAYERS, strict=True):
        rows = table[table.kind == kind]
        for depth in rows.depth.unique().tolist():
            curve = deltas, [_final_error(kind, depth, delta) for delta in deltas.tolist()]
            label = f"{depth} {kind} layer{'s' * (depth > 1)}"
            plots.error_curve(rows[rows.depth == depth], curve, label=label, ax=ax)
        ax.label_outer()
        gaps.append(gap(f"{kind} layers", rows, "mse", "depth", "delta"))
    return gaps


def _grid(P: int, depths: list[int], deltas: Any) -> Grid:
    return {"kind": list(_LAYERS), "depth": depths, "P": P, "delta": np.round(deltas, 3)}


MULTILAYER = Study(
    "Multi-layer AMP on convolutions (markers), and dense theory (lines)",
    trial,
    {
        "tiny": (_grid(200, [1], [0.1, 0.9]), 2),
        "default": (_grid(800, [1, 2, 3], np.arange(0.05, 0.8, 0.1)), 3),
        "full": (_grid(8000, [1, 2, 3], np.arange(0.05, 0.8, 0.05)), 10),
    },
    predict,
    draw,
)
