"""Several measurement vectors that share a support: joint against apart, and against peers.

Usage: python benchmarks/rows.py [--learned] [speed] [lasso] [apart]
"""

import warnings

import numpy as np
from harness import LEARNED, main, race, seconds

import ampkit as ak
from ampkit import channels, priors

RHO, NOISE = 0.1, 1e-4
PRIOR, CHANNEL = priors.RowSparse(RHO), channels.Gaussian(NOISE)


def problem(n, d, q, dtype="float64", seed=0):
    A = np.random.default_rng(seed).standard_normal((n, d), dtype) / d**0.5
    X = PRIOR.sample((d, q), rng=seed + 100).astype(dtype)
    return A, X, CHANNEL.sample(A @ X, rng=seed + 200)


def solve(A, Y):
    return ak.recover(A, Y, PRIOR) if LEARNED else ak.recover(A, Y, PRIOR, CHANNEL, learn=False)


def textbook_mmv(A, Y):
    """AMP-MMV with the Bayes denoiser, told the model and that the columns are uncorrelated."""
    (n, d), q = A.shape, Y.shape[1]
    X, residual = np.zeros((d, q), A.dtype), Y
    while True:
        noise = float(np.mean(residual**2)) * d / n
        R = X + A.T @ residual * (d / n)
        gain, squares = 1 / (1 + noise), np.sum(R**2, axis=1, keepdims=True)
        evidence = 0.5 * (squares * gain / noise + q * float(np.log(noise * gain)))
        chance = RHO / (RHO + (1 - RHO) * np.exp(-np.clip(evidence, -50, 50)))
        X = chance * gain * R
        slope = gain * float(np.mean(chance * (1 + (1 - chance) * squares * gain / (noise * q))))
        yield X
        residual = Y - A @ X + residual * (slope * d / n)


SIZES = [(250, 1000, 4), (1000, 4000, 8), (2500, 10000, 4), (2500, 10000, 32)]


def speed():
    for n, d, q, dtype in [(*size, "float64") for size in SIZES] + [(*SIZES[2], "float32")]:
        A, X, Y = problem(n, d, q, dtype)
        name = f"{n} x {d}, q = {q}, {dtype}"
        race(name, lambda A=A, Y=Y: solve(A, Y), lambda A=A, Y=Y: textbook_mmv(A, Y), X, repeats=3)


def lasso():
    """Its penalty is chosen with the truth in hand, and the search is not timed."""
    from sklearn.linear_model import MultiTaskLasso

    lines = []
    for n, d, q in SIZES[:2]:
        A, X, Y = problem(n, d, q)
        by_column = np.asfortranarray(A)

        def fit(alpha, A=by_column, Y=Y):
            model = MultiTaskLasso(alpha, fit_intercept=False, copy_X=False, max_iter=10_000)
            return model.fit(A, Y).coef_.T

        alphas = (NOISE * q / (n * d)) ** 0.5 * np.array([0.5, 1, 2, 4])
        error, alpha = min((ak.relative_error(fit(alpha), X), alpha) for alpha in alphas)
        calls = lambda A=A, Y=Y: solve(A, Y), lambda fit=fit, alpha=alpha: fit(alpha)
        ours, theirs = seconds(*calls, repeats=3)
        lines.append(
            f"{n} x {d}, q = {q}: error {ak.relative_error(solve(A, Y).x, X):.3f} in {ours:.3f} s; "
            f"MultiTaskLasso {error:.3f} in {theirs:.3f} s"
        )
    return lines


def apart():
    """The median relative error of 5 problems, with every parameter learned."""
    warnings.simplefilter("ignore", ak.ConvergenceWarning)
    lines = ["| delta | Joint | Theory | Apart |", "|---|---|---|---|"]
    for delta in (0.13, 0.16, 0.2, 0.25, 0.3):
        draws = [problem(round(2000 * delta), 2000, 8, seed=seed) for seed in range(5)]
        joint, alone = (
            np.median([ak.relative_error(ak.recover(A, Y, prior).x, X) for A, X, Y in draws])
            for prior in (PRIOR, priors.BernoulliGaussian(RHO))
        )
        theory = ak.state_evolution(priors.RowSparse(RHO, np.eye(8)), CHANNEL, delta).mse[-1]
        lines.append(f"| {delta} | {joint:.3f} | {(theory / RHO) ** 0.5:.3f} | {alone:.3f} |")
    return lines


if __name__ == "__main__":
    main(speed, lasso, apart)
