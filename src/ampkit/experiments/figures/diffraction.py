"""A colour photograph from coded diffraction patterns, by three methods."""

import math
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import ampkit as ak
from ampkit import plots
from ampkit.compute.types import Array
from ampkit.experiments import photograph
from ampkit.experiments.figures.phase import CHANNEL, gaussian_curve
from ampkit.experiments.figures.study import Gap, Rows, Study, gap, solve, span, unwarned
from ampkit.experiments.sweeps import Grid

_LABELS = {"spectral": "spectral method", "gamp": "the paper's GAMP", "vamp": "GVAMP"}
_PRIOR = ak.priors.Gaussian(complex=True)
_THUMBNAIL = (320, 205)
_MAX_ITER = 400


def _original(height: int, width: int) -> Array:
    """The sample photograph, cropped around the face and resampled."""
    image = Image.fromarray((photograph.load() * 255).round().astype(np.uint8))
    fitted = ImageOps.fit(image, (width, height), Image.Resampling.LANCZOS, centering=(0.5, 0.1))
    return np.asarray(fitted, np.float32) / 255


def _thumbnail(pixels: Array) -> Array:
    """By picking pixels, since averaging them would hide the noise."""
    image = Image.fromarray((np.clip(pixels, 0, 1) * 255).round().astype(np.uint8))
    image.thumbnail(_THUMBNAIL, Image.Resampling.NEAREST, reducing_gap=None)
    return np.asarray(image)


def _estimate(method: str, A: Any, y: Array, mask: Array | None) -> tuple[Array, ak.Result | None]:
    if method == "spectral":
        with unwarned():
            return ak.spectral(A, y, CHANNEL, mask=mask).x, None
    damping = 0 if method == "gamp" else "auto"
    prior = ak.priors.Gaussian(
        var=float(np.mean(np.square(y if mask is None else y[mask]))), complex=True
    )
    fit = solve(A, y, prior, CHANNEL, mask=mask, solver=method, damping=damping, max_iter=_MAX_ITER)
    return fit.x, fit


def trial(
    height: int, width: int, delta: float, method: str, show: bool, rng: np.random.Generator
) -> Rows:
    """Each colour is its own problem, and the overlap is their mean."""
    A = ak.operators.coded_diffraction(
        math.ceil(delta), (height, width), dtype=np.complex64, rng=rng
    )
    mask = A.random_mask(delta, rng) if delta % 1 else None
    overlaps, colours, fits = [], [], []
    for x in np.moveaxis(_original(height, width), -1, 0):
        estimate, fit = _estimate(method, A, np.abs(A @ x), mask)
        overlaps.append(ak.overlap(estimate, x))
        colours.append(estimate.real)
        fits += [(fit.status, fit.iterations)] if fit else []
    row: dict[str, Any] = {"overlap": float(np.mean(overlaps))}
    if fits:
        statuses, iterations = zip(*fits, strict=True)
        row |= {"status": " ".join(statuses), "iterations": int(max(iterations))}
    return [row | {"picture": _thumbnail(np.stack(colours, axis=-1))} if show else row]


def _unitary_overlaps(method: str, deltas: Array) -> Array:
    """The spectral start, or GVAMP's fixed point, for a unitary matrix with rows missing."""
    overlaps, limit = np.empty(len(deltas)), 0 if method == "spectral" else None
    for count in np.unique(np.ceil(deltas)):
        these, masks = np.ceil(deltas) == count, ak.theory.Masks(int(count))
        path = ak.state_evolution(_PRIOR, CHANNEL, deltas[these], ensemble=masks, max_iter=limit)
        overlaps[these] = path.overlap[-1]
    return overlaps


@cache
def _predicted(is_spectral: bool, delta: float) -> float:
    return float(_unitary_overlaps("spectral" if is_spectral else "vamp", np.array([delta]))[0])


def predict(row: Any) -> float:
    """GAMP has no theory of its own here, so it is held against GVAMP's."""
    return _predicted(row.method == "spectral", row.delta)


def _gaps(table: pd.DataFrame) -> list[Gap]:
    return [gap(name, table[table.method == m], "overlap", "delta") for m, name in _LABELS.items()]


def draw_curve(table: pd.DataFrame, figure: Figure) -> list[Gap]:
    ax, deltas = figure.subplots(), span(table, 20 * table.delta.nunique())
    for (method, label), colour, marker in zip(
        _LABELS.items(), ["k", "C3", "C0"], "osd", strict=True
    ):
        curve = None
        if method != "gamp":
            curve = deltas, _unitary_overlaps(method, deltas)
        look: dict[str, Any] = {"color": colour, "marker": marker, "fillstyle": "none"}
        rows = table[table.method == method]
        plots.error_curve(
            rows, curve, y="overlap", label=label, log=False, ax=ax, markersize=6, **look
        )
        if method != "vamp":
            ax.plot(*gaussian_curve("complex", method, deltas), color=colour, ls=":", lw=1.2)
    ax.plot([], [], "0.4", lw=1.2, label="theory, unitary matrix")
    ax.plot([], [], "0.4", ls=":", lw=1.2, label="theory, Gaussian matrix")
    ax.set(title=f"{table.height[0]} x {table.width[0]} pixels", ylabel="squared overlap")
    ax.legend(fontsize="small")
    return _gaps(table) + [_gap_to_gaussian(table, method) for method in ("spectral", "gamp")]


def _gap_to_gaussian(table: pd.DataFrame, method: str) -> Gap:
    rows = table[table.method == method]
    rows = rows.assign(theory=gaussian_curve("complex", method, rows.delta.to_numpy())[1])
    return gap(f"{_LABELS[method]}, against Gaussian theory", rows, "overlap", "delta")


def draw_pictures(table: pd.DataFrame, figure: Figure) -> list[Gap]:
    first, *others = figure.subplots(2, 2).flat
    height, width = table.height[0], table.width[0]
    first.imshow(_thumbnail(_original(height, width)), interpolation="nearest")
    first.set_title(rf"Original, {height} x {width}; $\delta$ = {table.delta[0]}", size="small")
    for ax, row in zip(others, table.to_dict("records"), strict=True):
        failed = row["failure"] is not None
        outcome = "failed" if failed else f"overlap {row['overlap']:.4f}"
        if pd.notna(row.get("iterations")):
            outcome += f", {row['iterations']} steps"
        ax.set_title(f"{_LABELS[row['method']]}: {outcome}", size="small")
        if not failed:
            ax.imshow(row["picture"], interpolation="nearest")
    for ax in figure.axes:
        ax.set_axis_off()
    return _gaps(table)


def _grid(shrink: int, deltas: list[float], show: bool) -> Grid:
    size = {"height": 820 // shrink, "width": 1280 // shrink}
    return {**size, "delta": deltas, "method": list(_LABELS), "show": show}


_DELTAS = [1.6, 1.8, 2.0, 2.1, 2.2, 2.3, 2.4, 2.6, 2.8, 3.0, 3.5, 4.0]
CURVE = Study(
    "Coded diffraction of a photograph",
    trial,
    {
        "tiny": (_grid(20, [3.5, 4.0], False), 1),
        "default": (_grid(8, _DELTAS, False), 2),
        "full": (_grid(1, _DELTAS, False), 5),
    },
    predict,
    draw_curve,
    (7, 4.5),
)
PICTURES = Study(
    "A photograph from the magnitudes of its diffraction patterns",
    trial,
    {
        size: (_grid(shrink, [delta], True), 1)
        for size, shrink, delta in [("tiny", 20, 3.5), ("default", 1, 2.8), ("full", 1, 2.4)]
    },
    predict,
    draw_pictures,
    (6.6, 4.9),
)
