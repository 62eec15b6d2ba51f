"""Noiseless phase retrieval on Gaussian matrices: the spectral method, and GAMP started from it."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ampkit as ak
from ampkit import plots
from ampkit.experiments.figures.study import (
    Gap,
    Rows,
    Study,
    follow,
    gap,
    predicted,
    solve,
    span,
    unwarned,
)
from ampkit.experiments.sweeps import Grid

CHANNEL = ak.channels.Magnitude()
DAMPING = 0.3  # without it, complex GAMP oscillates
_LABELS = {
    "spectral": "spectral method",
    "gamp": "GAMP, spectral start",
    "identity": "GAMP, identity $f_t$",
    "bayes": "GAMP, Bayes $f_t$",
    "undamped": "GAMP, undamped",
    "damped": f"GAMP, damping {DAMPING}",
}
_COLOURS = {"spectral": "k", "identity": "C0", "undamped": "C0"}


def _assumed(signal: str, method: str) -> ak.priors.Prior:
    """The identity f_t is, up to scale, the posterior mean under a Gaussian prior."""
    if method == "bayes":
        return ak.priors.Binary()
    return ak.priors.Gaussian(complex=signal == "complex")


def trial(
    signal: str, d: int, delta: float, method: str, steps: int, rng: np.random.Generator
) -> Rows:
    """The first `steps` iterates or, if that is 0, the method's final estimate."""
    is_complex = signal == "complex"
    A = ak.operators.gaussian(round(delta * d), d, complex=is_complex, dtype=np.float32, rng=rng)
    x = _assumed(signal, "bayes" if signal == "binary" else method).sample(d, rng).astype(A.dtype)
    x *= d**0.5 / np.linalg.norm(x)
    y = np.abs(A @ x)
    if method == "spectral":
        with unwarned():
            return [{"overlap": ak.overlap(ak.spectral(A, y, CHANNEL, rng=rng).x, x)}]
    problem = A, y, _assumed(signal, method), CHANNEL
    options = {"solver": "gamp", "damping": DAMPING * (is_complex and method != "undamped")}
    if steps:
        return follow(steps, lambda e: {"overlap": ak.overlap(e, x)}, *problem, rng=rng, **options)
    fit = solve(*problem, max_iter=300, rng=rng, **options)
    return [{"overlap": ak.overlap(fit.x, x), "status": fit.status}]


@cache
def overlaps(signal: str, method: str, delta: float, steps: int) -> Any:
    limit = 0 if method == "spectral" else steps or None
    return ak.state_evolution(_assumed(signal, method), CHANNEL, delta, max_iter=limit).overlap


def predict(row: Any) -> float:
    path = overlaps(row.signal, row.method, row.delta, row.steps)
    return float(path[row.iteration if row.steps else -1])


def gaussian_curve(signal: str, method: str, deltas: Any) -> tuple[Any, Any]:
    """Theory's final overlap against delta."""
    limit = 0 if method == "spectral" else None
    path = ak.state_evolution(_assumed(signal, method), CHANNEL, deltas, max_iter=limit)
    return deltas, path.overlap[-1]


def _look(method: str) -> dict[str, Any]:
    look = {"label": _LABELS[method], "color": _COLOURS.get(method, "C3")}
    return {"y": "overlap", "log": False, **look}


def _draw_iterates(paths: pd.DataFrame, ax: Axes) -> list[Gap]:
    for method in paths.method.unique():
        plots.iterates(paths[paths.method == method], ax=ax, markersize=3, **_look(method))
    plain = paths[paths.method == "undamped"]
    ax.plot(predicted(plain), "C0", lw=1.2)
    ax.set(title=rf"Iterates at $\delta$ = {paths.delta.iloc[0]:g}", ylabel="")
    return [
        gap("undamped iterates 0 to 5", plain[plain.iteration <= 5], "overlap", "iteration"),
        gap("undamped iterates", plain, "overlap", "iteration"),
    ]


def draw(table: pd.DataFrame, figure: Figure) -> list[Gap]:
    ends, paths = table[table.steps == 0], table[table.steps > 0]
    axes = figure.subplots(1, 1 + (len(paths) > 0), sharey=True, squeeze=False)[0]
    gaps, signal = [], table.signal[0]
    for method in ends.method.unique():
        rows = ends[ends.method == method]
        curve = gaussian_curve(signal, method, span(ends, 20 * ends.delta.nunique()))
        plots.error_curve(rows, curve, ax=axes[0], **_look(method))
        gaps.append(gap(_LABELS[method].replace("$", ""), rows, "overlap", "delta"))
    axes[0].set(title=f"Final estimate, d = {table.d[0]}", ylabel="squared overlap")
    return gaps + (_draw_iterates(paths, axes[1]) if len(paths) else [])


def _study(
    signal: str, methods: list[str], deltas: list[float], paths: dict[str, Any] | None, d: int
) -> Study:
    def grid(d: int, deltas: list[float]) -> Grid:
        common = {"signal": signal, "d": d}
        ends = {**common, "delta": deltas, "method": methods, "steps": 0}
        return [ends, {**common, **paths}] if paths else ends

    plans = {
        "tiny": (grid(200, [deltas[-2], deltas[-1]]), 2),
        "default": (grid(d, deltas), 6),
        "full": (grid(8000, deltas), 100),
    }
    title = f"Phase retrieval of a {signal} signal (markers), and theory (lines)"
    return Study(title, trial, plans, predict, draw, (10 if paths else 6.5, 4))


REAL = _study(
    "real",
    ["spectral", "gamp"],
    [0.4, 0.6, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.5, 2.0, 2.5, 3.0],
    {"delta": 1.5, "method": "undamped", "steps": 25},
    2000,
)
COMPLEX = _study(
    "complex",
    ["spectral", "gamp"],
    [0.8, 1.2, 1.4, 1.6, 1.8, 2.0, 2.2, 2.5, 3.0, 3.5, 4.0],
    {"delta": 3.0, "method": ["undamped", "damped"], "steps": 35},
    1000,
)
BINARY = _study(
    "binary",
    ["identity", "bayes"],
    [0.4, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.6],
    None,
    2000,
)
