"""Convolutional and multi-layer recovery, and multi-layer state evolution.

Usage: python benchmarks/convolution.py [--learned] [headline] [shapes] [theory] [agreement]
"""

import itertools

import numpy as np
import textbook
from harness import main, model, race, seconds

import ampkit as ak
from ampkit import channels, layers, operators, priors

PRIOR, CHANNEL = priors.BernoulliGaussian(0.25), channels.Gaussian(1e-4)


def problem(outputs, inputs, shape, taps, dtype):
    A = operators.mcc(outputs, inputs, shape, taps, dtype=dtype, rng=0)
    x = PRIOR.sample(A.input_shape, rng=1).astype(dtype)
    y = CHANNEL.sample(A @ x, rng=2)

    def solve():
        return ak.recover(operators.Convolution(A.filters, shape), y, **model(PRIOR, CHANNEL))

    return A.filters, x, y, solve


def one_dimension(outputs, inputs, positions, taps, dtype):
    filters, x, y, solve = problem(outputs, inputs, positions, taps, dtype)
    race(
        f"Convolution, D = {outputs}, P = {inputs}, q = {positions}, k = {taps}, {dtype}",
        solve,
        lambda: textbook.convolution_gamp(filters, y, 0.25, 1e-4),
        x,
        repeats=5,
    )


def headline():
    for dtype in ("float32", "float64"):
        one_dimension(512, 1024, 1024, 3, dtype)


def shapes():
    one_dimension(5000, 10000, 10, 3, "float32")
    one_dimension(307, 512, 1000, 31, "float32")
    *_, solve = problem(154, 256, (64, 64), 3, "float32")
    fit = solve()
    (time,) = seconds(solve, repeats=3)
    return [
        f"D = 154, P = 256, 64 x 64, k = 3 x 3: {fit.status}, {fit.iterations} steps, {time:.2f} s"
    ]


def gap(name, draw, prior, delta, steps, trials, solver="gamp"):
    """The largest relative gap between the mean error of plain iterates and state evolution."""
    errors, theories = [], []
    for seed in range(trials):
        A, known = draw(seed), prior(seed)
        x = known.sample(A.input_shape, rng=1000 + seed).astype(A.dtype)
        seen, y = [], CHANNEL.sample(A @ x, rng=2000 + seed)
        options = {"learn": False, "damping": 0, "tol": 0, "max_iter": steps, "solver": solver}
        ak.recover(A, y, known, CHANNEL, callback=seen.append, **options)
        errors.append([np.mean((iterate.x - x) ** 2) for iterate in seen])
        theories.append(
            ak.state_evolution(known, CHANNEL, delta, solver=solver, max_iter=steps).mse
        )
    gaps = np.mean(errors, axis=0) / np.mean(theories, axis=0) - 1
    early, worst = abs(gaps[:4]).max(), abs(gaps).max()
    return f"| {name} | {trials} | {early:.1%} | {worst:.1%} | {gaps[-1]:+.1%} |"


def matrices(size, **options):
    return lambda n, d, seed: operators.mcc(n, d, size, 3, dtype="f", rng=seed, **options)


def dense(n, d, seed):
    return operators.gaussian(n, d, dtype="f", rng=seed)


def one_layer_gap(name, matrix, inputs, trials, solver="gamp"):
    def draw(seed):
        return matrix(round(0.6 * inputs), inputs, seed)

    return gap(name, draw, lambda seed: PRIOR, 0.6, 30, trials, solver)


def network_gap(name, matrix, width, build, depth):
    def prior(seed):
        widths = enumerate(itertools.pairwise([width] + [2 * width] * depth), 10 * seed + 1)
        return priors.Network(priors.Gaussian(), [build(matrix(n, d, k)) for k, (d, n) in widths])

    def draw(seed):
        return matrix(3 * width // 2, 2 * width, 10 * seed)

    return gap(f"{name}, {depth} x {build.__name__}", draw, prior, 0.75, 30, 5)


def agreement():
    rows = [
        "| Model | Trials | Gap to t = 3 | Largest gap | At t = 30 |\n|---|---|---|---|---|",
        one_layer_gap("Dense, d = 8000", dense, 8000, 10),
        one_layer_gap("P = q = 1024", matrices(1024), 1024, 2),
        one_layer_gap("P = 10000, q = 10", matrices(10), 10000, 2),
        one_layer_gap(
            "P = 1000, q = 16, taps 1 : 0.3 : 0.05", matrices(16, profile=[1, 0.3, 0.05]), 1000, 10
        ),
        one_layer_gap("VAMP, P = 100, q = 10", matrices(10), 100, 40, "vamp"),
    ]
    for build, depth in itertools.product([layers.Linear, layers.ReLU], [1, 2, 3]):
        rows.append(network_gap("Dense, P = 2000", dense, 2000, build, depth))
        rows.append(network_gap("P = 500, q = 10", matrices(10), 500, build, depth))
    return rows


def theory():
    weights = [operators.gaussian(8, 4, rng=0), *[operators.Dense(np.eye(8))] * 2]
    network = priors.Network(priors.Gaussian(), [layers.ReLU(W) for W in weights])
    times = seconds(
        *(lambda d=delta: ak.state_evolution(network, CHANNEL, d) for delta in (0.5, 0.75, 1.5))
    )
    return [f"Fixed point of 3 ReLU layers at delta 0.5, 0.75 and 1.5: {np.round(times, 2)} s"]


if __name__ == "__main__":
    main(headline, shapes, theory, agreement)
