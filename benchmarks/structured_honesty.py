"""Is `recover` right, and honest, on the problems of tests/structured.py?

Usage: python benchmarks/structured_honesty.py development|held-out|large SEED COUNT [FILE.csv]
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed
from scipy import sparse
from sklearn.linear_model import LassoCV, RidgeCV

import ampkit as ak

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
import structured  # noqa: E402

SETS = {
    "development": (structured.DEVELOPMENT,),
    "held-out": (structured.HELD_OUT,),
    "large": (structured.DEVELOPMENT + structured.HELD_OUT, (1500, 4000, 10_000)),
}
MOST_FOR_RIVALS = 1000  # columns


@Memory(ROOT / "build/rivals", verbose=0).cache
def rivals_error(A, y, x):
    """The least mse of least squares, ridge and the Lasso, each tuned by cross-validation."""
    A = A.toarray() if sparse.issparse(A) else A
    size, height = np.linalg.norm(A) / A.shape[1] ** 0.5, np.mean(y**2) ** 0.5
    A, y = A / size, y / height
    ridge = RidgeCV(np.geomspace(1e-7, 1e3, 21), fit_intercept=False)
    lasso = LassoCV(alphas=40, eps=1e-4, fit_intercept=False)
    found = [np.linalg.lstsq(A, y)[0], ridge.fit(A, y).coef_, lasso.fit(A, y).coef_]
    return min(np.mean((each * height / size - x) ** 2) for each in found)


def trial(name, seed):
    warnings.simplefilter("ignore")
    problem, start = structured.draw(seed, *SETS[name]), time.process_time()
    fit, x = ak.recover(problem.A, problem.y, channel=problem.channel), problem.x
    seconds = time.process_time() - start
    if problem.traits["channel"] == "magnitude" and fit.x @ x < 0:
        x = -x
    low, high = fit.interval()
    seen = abs(problem.matrix).sum(axis=0) > 0
    has_rivals = problem.channel is None and x.size <= MOST_FOR_RIVALS
    return {"seed": seed, **problem.traits} | {
        "holds": problem.follows_model,
        "solvable": problem.is_solvable,
        "solver": fit.solver,
        "status": fit.status,
        "power": np.mean(x**2),
        "mse": np.mean((fit.x - x) ** 2),
        "claim": fit.predicted_mse,
        "seen ratio": np.sum((fit.x - x)[seen] ** 2) / np.sum(fit.var[seen]),
        "cover": np.mean((low <= x) & (x <= high)),
        "rival": rivals_error(problem.matrix, problem.y, problem.x) if has_rivals else np.nan,
        "seconds": seconds,
    }


def report(trials):
    done, compared = trials[trials.status == "converged"], trials.dropna(subset="rival")
    ratio, seen = done.mse / done.claim, done["seen ratio"]
    counts = {
        "Converged": trials.status == "converged",
        "Converged, of the solvable": trials[trials.solvable].status == "converged",
        "Understate tenfold": ratio > 10,
        "Understate tenfold, where the model holds": ratio[done.holds] > 10,
        "Overstate tenfold": ratio < 0.1,
        "Understate, where the model holds, on columns that are not 0": seen[done.holds] > 10,
        "Overstate, on columns that are not 0": seen < 0.1,
        "Ten times worse than the best rival": compared.mse > 10 * compared.rival,
    }
    for name, flags in counts.items():
        print(f"| {name} | {flags.sum()} of {len(flags)} | {flags.mean():.1%} |")
    print(f"| 95% intervals cover, where the model holds | | {done[done.holds].cover.mean():.1%} |")
    times = f"{trials.seconds.median():.2f} s, {trials.seconds.max():.0f} s"
    print(f"| Median and longest time | | {times} |")


def main(name, first, count, path=None):
    seeds = range(int(first), int(first) + int(count))
    trials = pd.DataFrame(Parallel(-1)(delayed(trial)(name, seed) for seed in seeds))
    if path:
        trials.to_csv(path, index=False)
    report(trials)


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in SETS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
