"""Time curves and thresholds. The targets are 0.1 s for the curve, and 0.5 s for thresholds."""

from functools import partial

import numpy as np
from harness import seconds

import ampkit as ak
from ampkit import channels, priors

SPARSE, NOISY = priors.BernoulliGaussian(0.25), channels.Gaussian(1e-4)
COMPLEX = priors.Gaussian(complex=True)
MODELS = {
    "Bernoulli-Gaussian": (SPARSE, NOISY),
    "Binary perceptron": (priors.Binary(), channels.Sign()),
    "Real phase retrieval": (priors.Gaussian(), channels.Magnitude()),
    "Complex phase retrieval": (COMPLEX, channels.Magnitude()),
    "Non-negative": (priors.NonNegative(0.2), NOISY),
    "256-QAM": (priors.QAM(256), NOISY),
    "32-PSK": (priors.PSK(32), NOISY),
    "Custom prior": (priors.Custom(lambda x: -(np.abs(x) ** 0.7)), NOISY),
    "Logistic": (SPARSE, channels.Logistic(0.1)),
    "3-bit quantiser": (SPARSE, channels.Quantizer.uniform(3, 2)),
    "8-bit quantiser": (SPARSE, channels.Quantizer.uniform(8, 2)),
    "Poisson": (SPARSE, channels.Poisson(gain=30)),
    "Poisson intensities": (COMPLEX, channels.Poisson("intensity", gain=10)),
    "Magnitude plus noise": (COMPLEX, channels.MagnitudePlusNoise(1e-4)),
    "Custom channel, continuous": (
        SPARSE,
        channels.Custom(lambda y, z: -3 * np.log1p((y - z) ** 2 / 0.1)),
    ),
}


def main():
    deltas = np.linspace(0.02, 1, 50)
    slow = np.array([ak.state_evolution(SPARSE, NOISY, delta).mse[-1] for delta in deltas])
    calls = {
        "50 points, fixed_points": lambda: ak.theory.fixed_points(SPARSE, NOISY, deltas).uninformed,
        "50 points, state_evolution": lambda: ak.state_evolution(SPARSE, NOISY, deltas).mse[-1],
    }
    print("| Work | Time | Relative error |\n|---|---|---|")
    for name, call in calls.items():
        print(f"| {name} | {seconds(call)[0]:.3f} s | {np.abs(call() / slow - 1).max():.0e} |")
    for name, model in MODELS.items():
        call = partial(ak.thresholds, *model)
        error = call().accuracy
        print(f"| Thresholds: {name} | {seconds(call, repeats=3)[0]:.3f} s | {error:.0e} |")


if __name__ == "__main__":
    main()
