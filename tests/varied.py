"""A stream of varied problems, from easy to hopeless, for the solver's defaults."""

import warnings
from dataclasses import dataclass

import numpy as np
from matrices import MATRICES

import ampkit as ak
from ampkit import channels

# Each kind of signal, and the share of its entries that matter.
SIGNALS = {
    "very sparse": (lambda rng, d: rng.standard_normal(d) * (np.arange(d) <= d // 50), 0.02),
    "sparse": (lambda rng, d: rng.standard_normal(d) * (np.arange(d) <= d // 10), 0.1),
    "half full": (lambda rng, d: rng.standard_normal(d) * (np.arange(d) <= d // 2), 0.5),
    "positive": (lambda rng, d: rng.exponential(size=d) * (np.arange(d) <= d // 8), 0.125),
    "indicator": (lambda rng, d: 1.0 * (np.arange(d) <= d // 10), 0.1),
    "dense": (lambda rng, d: rng.standard_normal(d), 1),
    "offset": (lambda rng, d: 5 + rng.standard_normal(d), 1),
    "signs": (lambda rng, d: rng.choice([-1.0, 1.0], d), 1),
    "heavy-tailed": (lambda rng, d: rng.standard_t(2, d), 1),
    "power law": (lambda rng, d: rng.standard_normal(d) / (1 + np.arange(d)), 1),
}
CHANNELS = ["linear"] * 9 + ["sign", "magnitude", "quantised", "clipped", "outliers"]


@dataclass
class Trial:
    label: str
    solvable: bool
    fit: ak.Result
    mse: float


def trial(seed):
    rng = np.random.default_rng(seed)
    matrix, signal, kind = (str(rng.choice(list(names))) for names in (MATRICES, SIGNALS, CHANNELS))
    d = int(rng.choice([30, 100, 200, 300]))
    n = max(3, round(d * rng.choice([0.1, 0.3, 0.5, 0.8, 1, 1.5, 3, 5])))
    decibels = rng.choice([-10, 5, 20, 40, 60, np.inf])
    draw, density = SIGNALS[signal]
    A, x = MATRICES[matrix](rng, n, d) * 10 ** rng.uniform(-4, 4), rng.permutation(draw(rng, d))
    if kind == "linear" and rng.random() < 0.15:
        A, x = A * np.exp(2j * np.pi * rng.random((n, d))), x * np.exp(2j * np.pi * rng.random(d))
    x = x * 10 ** rng.uniform(-4, 4)
    if kind == "sign":  # the scale is lost, and is taken to be the prior's
        x = x / np.sqrt(np.mean(x**2))
    z = A @ x
    power = np.mean(abs(z) ** 2) or 1.0
    noise, size = power * 10 ** (-decibels / 10), power**0.5
    build = {
        "linear": channels.Gaussian,
        "sign": channels.Sign,
        "magnitude": channels.Magnitude,
        "quantised": lambda var: channels.Quantizer.uniform(3, 2.5 * size, var),
        "clipped": lambda var: channels.Clipped(-size, size, var),
        "outliers": lambda var: channels.Robust(var, 0.1, 20 * power) if var else channels.Robust(),
    }[kind]
    y = (channels.Robust(noise, 0.1, 20 * power) if kind == "outliers" else build(noise)).sample(
        z, rng
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ak.ConvergenceWarning)
        fit = ak.recover(A, y, channel=None if kind == "linear" else build(0))
    error = ak.relative_error(fit.x, x, align=kind == "magnitude")
    enough = min(1.5, 5 * density) * (1 if kind == "linear" else 3)
    label = f"{seed}: {n} x {d} {matrix}, {signal}, {kind}, {decibels} dB, {A.dtype}"
    return Trial(
        label, decibels >= 20 and n >= enough * d and n >= 30, fit, error**2 * np.mean(abs(x) ** 2)
    )
