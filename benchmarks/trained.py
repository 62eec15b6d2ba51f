"""Trained networks as priors, against L-BFGS on the latent with restarts.

    python benchmarks/trained.py [DECODER.npz]

The file holds W1, b1, W2 and b2 of x = sigmoid(W2 relu(W1 z + b1) + b2). Made-up networks with
decaying spectra and non-zero means follow it.
"""

import itertools
import sys
import time
import warnings

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import ampkit as ak
from ampkit import channels, layers, priors

NOISE, PROBLEMS, MOST_STARTS = 1e-4, 40, 12


def lbfgs(weights, A, y, rng):
    """The most probable latent. It knows the noise, and restarts until its residual is that small.

    It works in the weights' precision, with an exact gradient, and starts first from zero.
    """
    *hidden, (last, last_bias) = weights
    A, y = A.astype(last.dtype), y.astype(last.dtype)

    def decode(z):
        values = [z.astype(last.dtype)]
        for W, bias in hidden:
            values.append(np.maximum(W @ values[-1] + bias, 0))
        return values[1:], expit(last @ values[-1] + last_bias)

    def loss(z):
        values, x = decode(z)
        residual = A @ x - y
        pull = (residual @ A * x * (1 - x)) @ last
        for (W, _), value in zip(hidden[::-1], values[::-1], strict=True):
            pull = (pull * (value > 0)) @ W
        return 0.5 * (float(residual @ residual) / NOISE + z @ z), pull / NOISE + z

    size, best = weights[0][0].shape[1], None
    # The loosest tolerance that costs no accuracy, to 0.1 dB in the median.
    options = {"ftol": 1e-4, "maxcor": 20}
    for start in range(MOST_STARTS):
        z = rng.standard_normal(size) * (start > 0)
        found = minimize(loss, z, jac=True, method="L-BFGS-B", options=options)
        best = found if best is None or found.fun < best.fun else best
        if 2 * best.fun < len(y) + 4 * (2 * len(y)) ** 0.5:
            break
    return decode(best.x)[1]


def made_up(widths, seed):
    rng, weights = np.random.default_rng(seed), []
    for d, n in itertools.pairwise(widths):
        rank = min(n, d)
        left, right = (np.linalg.qr(rng.standard_normal((size, rank)))[0] for size in (n, d))
        W = left * np.arange(1, rank + 1) ** -0.6 @ right.T
        W = W / W.std() * (4 if n == widths[-1] else 1.4) / d**0.5 - 2 / d
        weights.append((W.astype("f"), rng.normal(0, 0.4, n).astype("f")))
    return weights


def model(weights, var=0):
    stack = [layers.ReLU(*pair) for pair in weights[:-1]] + [layers.Sigmoid(*weights[-1], var)]
    return priors.Network(priors.Gaussian(), stack), channels.Gaussian(NOISE)


def batch(weights, count=100, problems=100):
    """One matrix and many signals, which `recover` takes in one call."""
    (prior, channel), rng = model(weights), np.random.default_rng(0)
    x = np.stack([prior.sample(rng=rng) for _ in range(problems)], axis=-1)
    A = rng.standard_normal((count, len(x))) / len(x) ** 0.5
    y, single = channel.sample(A @ x, rng=rng), A.astype(weights[-1][0].dtype)
    for name, solve in [
        ("ours", lambda: ak.recover(A, y, prior, channel).x),
        ("L-BFGS", lambda: np.transpose([lbfgs(weights, single, each, rng) for each in y.T])),
    ]:
        start = time.perf_counter()
        errors = np.linalg.norm(solve() - x, axis=0) / np.linalg.norm(x, axis=0)
        decibels = 20 * np.log10(np.median(errors))
        each = 1e3 * (time.perf_counter() - start) / problems
        print(f"Batch of {problems}, {name}: {decibels:.1f} dB, {each:.1f} ms each")


def noisy_output(weights, count=100, var=3e-3, problems=8):
    """The signal lies off the network's range, which the baseline has no way to model."""
    (prior, channel), rng, rows = model(weights, var), np.random.default_rng(0), []
    for _ in range(problems):
        x = prior.sample(rng=rng)
        A = rng.standard_normal((count, len(x))) / len(x) ** 0.5
        y, start = channel.sample(A @ x, rng=rng), time.perf_counter()
        fit = ak.recover(A, y, prior, channel)
        rows.append([time.perf_counter() - start, np.mean((fit.x - x) ** 2) / fit.predicted_mse])
    seconds, ratio = np.mean(rows, axis=0)
    print(f"Output noise {var}: {seconds:.2f} s, error over claim {ratio:.2f}")


def race(name, weights, count, inpaint=False):
    prior, channel = model(weights)
    size, rows, ratios, converged = len(weights[-1][1]), [], [], 0
    for seed in range(-1, PROBLEMS):  # the first only warms up
        rng = np.random.default_rng(1001 + seed)
        if inpaint:
            A = np.eye(size)[rng.choice(size, count, replace=False)]
        else:
            A = rng.standard_normal((count, size)) / size**0.5
        x = prior.sample(rng=rng)
        y = channel.sample(A @ x, rng=rng)
        times = [time.perf_counter()]
        fit = ak.recover(A, y, prior, channel)
        times.append(time.perf_counter())
        theirs = lbfgs(weights, A, y, rng)
        times.append(time.perf_counter())
        if seed >= 0:
            errors = [ak.relative_error(each, x, align=False) for each in (fit.x, theirs)]
            rows.append([*20 * np.log10(errors), *1e3 * np.diff(times)])
            ratios.append(np.mean((fit.x - x) ** 2) / fit.predicted_mse)
            converged += fit.converged
    median, worst, mean = (f(rows, axis=0) for f in (np.median, np.max, np.mean))
    print(
        f"| {name} | {median[0]:.1f} / {median[1]:.1f} | {worst[0]:.1f} / {worst[1]:.1f} "
        f"| {mean[2]:.0f} / {mean[3]:.0f} | {mean[3] / mean[2]:.1f} ({median[3] / median[2]:.1f}) "
        f"| {np.median(ratios):.1f} ({max(ratios):.1f}) | {converged} |",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ak.ConvergenceWarning)
    print(
        "| Problem | Median error, dB | Worst, dB | Mean time, ms | Speed-up (of medians) "
        f"| Error over claim (worst) | Converged of {PROBLEMS} |\n" + "|---" * 7 + "|"
    )
    for path in sys.argv[1:]:
        with np.load(path) as file:
            decoder = [(file["W1"], file["b1"]), (file["W2"], file["b2"])]
        race("Digits, 100 measurements", decoder, 100)
        race("Digits, 50 measurements", decoder, 50)
        race("Digits, 200 pixels", decoder, 200, inpaint=True)
    race("8-64-256, 40 measurements", made_up([8, 64, 256], 0), 40)
    race("32-256-512-2048, 200 measurements", made_up([32, 256, 512, 2048], 1), 200)
    race("100-500-3072, 500 measurements", made_up([100, 500, 3072], 2), 500)
    if sys.argv[1:]:
        batch(decoder)
        noisy_output(decoder)
