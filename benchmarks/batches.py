"""Many y for one A against a loop of single calls, and MIMO detection against linear MMSE.

Usage: python benchmarks/batches.py [columns] [mimo] [channels]
"""

import sys
import warnings
from functools import partial

import numpy as np
from harness import seconds
from threadpoolctl import threadpool_limits

import ampkit as ak
from ampkit import channels, operators, priors

QAM = priors.QAM(16)


def loop(A, y, **model):
    return [ak.recover(A, column, **model) for column in y.T]


def columns():
    print("| 64 y, 2048 x 4096 | Batch | Loop | Speed-up | Largest difference in x |")
    print("|---|---|---|---|---|")
    prior, channel = priors.BernoulliGaussian(0.1), channels.Gaussian(1e-4)
    matrix = operators.gaussian(2048, 4096, rng=0).to_dense()
    readings = channel.sample(matrix @ prior.sample((4096, 64), rng=1), rng=2)
    known = {"prior": prior, "channel": channel, "learn": False}
    for dtype in ("float64", "float32"):
        A, y = matrix.astype(dtype), readings.astype(dtype)
        for name, model in (("known", known), ("learned", {})):
            calls = [partial(solve, A, y, **model) for solve in (ak.recover, loop)]
            fit, apart = (call() for call in calls)
            gap = max(map(ak.relative_error, fit.x.T, (alone.x for alone in apart)))
            ours, theirs = seconds(*calls, repeats=3)
            times = f"{ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}"
            print(f"| {dtype}, model {name} | {times} | {gap:.0e} |", flush=True)


def linear_mmse(H, y, var):
    adjoint = H.conj().mT
    return np.linalg.solve(adjoint @ H + var * np.eye(H.shape[2]), adjoint @ y[..., None])[..., 0]


def symbol_errors(estimate, x):
    values = np.array(QAM.values)
    return np.mean(values[abs(estimate[..., None] - values).argmin(axis=-1)] != x)


def detect(count, n, d, correlation, var, learn, repeats):
    H = np.random.default_rng(0).standard_normal((count, n, 2 * d)).view(complex) / (2 * d) ** 0.5
    if correlation:  # between neighbouring antennas, at both ends
        left, right = (
            np.linalg.cholesky(correlation ** abs(np.subtract.outer(range(size), range(size))))
            for size in (n, d)
        )
        H = left @ H @ right.T
    x, noise = QAM.sample((count, d), rng=1), channels.Gaussian(var)
    y = noise.sample(operators.Stack(H) @ x, rng=2)

    def solve():
        return ak.recover(operators.Stack(H), y, QAM, noise, learn=learn)

    fit, linear = solve(), linear_mmse(H, y, var)
    baseline = partial(linear_mmse, H, y, var)
    # BLAS's threads can hinder on matrices this small, so the baseline counts at its better time.
    ours, *theirs = seconds(solve, baseline, threadpool_limits.wrap(1)(baseline), repeats=repeats)
    cells = [
        f"{count} of {n} x {d}, correlation {correlation}, noise {var}{', learned' * learn}",
        fit.solver,
        f"{symbol_errors(fit.x, x):.2%} / {symbol_errors(linear, x):.2%}",
        f"{ours:.3g} s / {min(theirs):.3g} s",
        f"{fit.converged.mean():.2%}",
        f"{np.mean(abs(fit.x - x) ** 2) / fit.predicted_mse.mean():.2f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def heading():
    print("| 16-QAM | Solver | Wrong, ours / MMSE | Time, ours / MMSE | Converged | Mse ratio |")
    print("|---|---|---|---|---|---|")


def mimo():
    heading()
    for learn in (False, True):
        detect(10_000, 64, 32, 0, 0.045, learn, repeats=5)


def other_channels():
    heading()
    for n, d, correlation, var in [(64, 32, 0.5, 0.03), (32, 32, 0, 0.01), (8, 4, 0, 0.04)]:
        detect(1000, n, d, correlation, var, learn=False, repeats=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ak.ConvergenceWarning)  # the tables count these
    groups = {"columns": columns, "mimo": mimo, "channels": other_channels}
    for name in sys.argv[1:] or groups:
        groups[name]()
        print()
