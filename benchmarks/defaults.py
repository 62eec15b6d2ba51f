"""recover(A, y) and the estimators, with nothing tuned, against oracles and cross-validation.

Usage: python benchmarks/defaults.py [oracle] [lasso] [hard] [honesty] [tables] [genotypes]
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LassoCV

import ampkit as ak
from ampkit.sklearn import AMPRegressor
from ampkit.solvers.policy import Learned
from ampkit.solvers.sampling.chain import Chain, LinearModel
from ampkit.solvers.sampling.neighbours import Neighbours
from ampkit.solvers.sampling.slabs import slabs_of

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))  # the problems are those of the tests
import tables as data  # noqa: E402
from matrices import MATRICES, sparse_problem  # noqa: E402
from varied import trial  # noqa: E402


def decibels(estimate, truth):
    return 20 * np.log10(ak.relative_error(estimate, truth, align=False))


def timed(call, *args):
    time.sleep(0.15)  # BLAS threads spin for a while after a call
    start = time.perf_counter()
    return call(*args), time.perf_counter() - start


def header(*names):
    print("\n|", " | ".join(names), "|\n" + "|---" * len(names) + "|")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def least_error(A, x, y):
    """That of the posterior mean under the true model, by chains that start at the truth."""
    noise, A = np.mean((A @ x) ** 2) / 1e4, np.asfortranarray(A, float)
    slabs = slabs_of(ak.priors.BernoulliGaussian(0.1), Learned(frozenset()))
    model = LinearModel(A, y, len(y), noise, noise, False, slabs, Neighbours(A), x)
    chain, total = Chain(model, np.random.SeedSequence(0)), np.zeros_like(x)
    for _ in range(400):
        chain.redraw_model(0)
        chain.sweep(x != 0, np.full(len(x), 0.1), 1)
        total += chain.x
    return decibels(total / 400, x)


def oracle():
    header("Matrix", "Solver", "Oracle, dB", "Ours, dB", "Gap", "Gap of a long chain", "Converged")
    for name, build in MATRICES.items():
        problems = [sparse_problem(build, seed) for seed in range(20)]
        fits = Parallel(-1)(delayed(ak.recover)(A, y) for A, _, y, _ in problems)
        best = np.median([decibels(mean, x) for _, x, _, mean in problems])
        ours = np.median([decibels(fit.x, p[1]) for fit, p in zip(fits, problems, strict=True)])
        least = ""
        if ours - best > 2:
            errors = Parallel(-1)(delayed(least_error)(*problem[:3]) for problem in problems)
            least = f"{np.median(errors) - best:.1f}"
        solvers = "/".join(sorted({fit.solver for fit in fits}))
        figures = (f"{value:.1f}" for value in (best, ours, ours - best))
        row(name, solvers, *figures, least, sum(fit.converged for fit in fits))


def against_lasso(cases):
    header("Matrix", "Ours", "LassoCV", "Speed-up", "Less error, dB")
    for name, n, d in cases:
        A, x, y, _ = sparse_problem(MATRICES[name], 0, n, d)
        ak.recover(A, y)
        fit, ours = timed(ak.recover, A, y)
        model, theirs = timed(LassoCV(fit_intercept=False).fit, A, y)
        gain = decibels(model.coef_, x) - decibels(fit.x, x)
        row(
            f"{name}, {n} x {d}",
            f"{1e3 * ours:.0f} ms",
            f"{1e3 * theirs:.0f} ms",
            f"{theirs / ours:.1f}",
            f"{gain:.1f}",
        )


def lasso():
    against_lasso([("iid", n, 2 * n) for n in (250, 500, 1000, 2000)])


def hard():
    against_lasso([(name, 500, 1000) for name in MATRICES if name != "iid"])


def honesty():
    trials = Parallel(-1)(delayed(trial)(seed) for seed in range(2000))
    converged, solvable = [t for t in trials if t.fit.converged], [t for t in trials if t.solvable]
    print(f"\n{len(converged)} of {len(trials)} converged;", end=" ")
    print(f"{sum(t.fit.converged for t in solvable)} of the {len(solvable)} solvable ones.")
    for t in converged:
        if t.mse > 10 * t.fit.predicted_mse:
            print(f"Error {t.mse / t.fit.predicted_mse:.0f} times the prediction in {t.label}")


def scores(draws, seeds):
    header("Table", "AMPRegressor", "LassoCV", "RidgeCV")
    for name, draw in draws.items():
        splits = map(draw, range(seeds))
        each = [[AMPRegressor().fit(*s[:2]).score(*s[2:]), *data.rival_scores(*s)] for s in splits]
        row(name, *(f"{score:.3f}" for score in np.mean(each, axis=0)))


def tables():
    scores(data.TABLES, 5)


def genotypes():
    path = ROOT.parent / "shared/data/genotypes/N3finemapping.npz"
    scores({f"genotypes, trait {k + 1}": data.genotypes(path, k) for k in (0, 1)}, 2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    groups = {g.__name__: g for g in (oracle, lasso, hard, honesty, tables, genotypes)}
    for name in sys.argv[1:] or groups:
        groups[name]()
