"""Convolutional and multi-layer recovery, and multi-layer state evolution.

Usage: python benchmarks/convolution.py [headline] [shapes] [theory]
"""

import numpy as np
import textbook
from harness import main, race, seconds

import ampkit as ak
from ampkit import channels, layers, operators, priors

PRIOR, CHANNEL = priors.BernoulliGaussian(0.25), channels.Gaussian(1e-4)


def problem(outputs, inputs, shape, taps, dtype):
    A = operators.mcc(outputs, inputs, shape, taps, dtype=dtype, rng=0)
    x = PRIOR.sample(A.input_shape, rng=1).astype(dtype)
    y = CHANNEL.sample(A @ x, rng=2)

    def solve():
        return ak.recover(operators.Convolution(A.filters, shape), y, PRIOR, CHANNEL, learn=False)

    return A.filters, x, y, solve


def one_dimension(outputs, inputs, positions, taps, dtype):
    filters, x, y, solve = problem(outputs, inputs, positions, taps, dtype)
    race(
        f"Convolution, D = {outputs}, P = {inputs}, q = {positions}, k = {taps}, {dtype}",
        solve,
        lambda: textbook.convolution_gamp(filters, y, 0.25, 1e-4),
        x,
        repeats=3,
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
    return [f"D = 154, P = 256, 64 x 64, 3 x 3 taps: {fit.status} in {fit.iterations} steps, {time:.2f} s"]


def theory():
    weights = [operators.gaussian(8, 4, rng=0), *[operators.Dense(np.eye(8))] * 2]
    network = priors.Network(priors.Gaussian(), [layers.ReLU(W) for W in weights])
    times = seconds(*(lambda d=delta: ak.state_evolution(network, CHANNEL, d) for delta in (0.5, 0.75, 1.5)))
    return [f"Fixed point of 3 ReLU layers at delta 0.5, 0.75 and 1.5: {np.round(times, 2)} s"]


if __name__ == "__main__":
    main(headline, shapes, theory)
