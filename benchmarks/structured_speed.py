"""recover(A, y) on correlated matrices, against a bare program for the same route.

Usage: python benchmarks/structured_speed.py [rows ...]

Each matrix has twice as many columns as rows, x has 10% non-zeros, and the noise is at 40 dB.
Figures are medians over the draws. Memory is the peak beyond A, as a multiple of A.
"""

import importlib.util
import itertools
import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from harness import peak_megabytes
from scipy import linalg, signal
from threadpoolctl import threadpool_limits

import ampkit as ak

SKETCH = Path(__file__).resolve().parents[2] / "shared/sketches/correlated.py"


def chain(correlation, rng, n):
    white = rng.standard_normal((n, 2 * n + 200))
    return signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], white)[:, 200:].copy()


def factors(rng, n):
    return chain(0, rng, n) + rng.standard_normal((n, 5)) @ rng.standard_normal((5, 2 * n))


MATRICES = {
    "iid": partial(chain, 0),
    "AR 0.9": partial(chain, 0.9),
    "AR 0.7": partial(chain, 0.7),
    "AR 0.9, uneven": lambda rng, n: chain(0.9, rng, n) * rng.lognormal(size=2 * n),
    "five factors": factors,
    "0/1": lambda rng, n: (rng.random((n, 2 * n)) < 0.5) * 1.0,
}


def load_sketch():
    if not SKETCH.exists():
        print(f"The sketch is skipped: there is no {SKETCH}.\n")
        return None
    spec = importlib.util.spec_from_file_location("sketch", SKETCH)
    spec.loader.exec_module(sketch := importlib.util.module_from_spec(spec))

    def by_columns(*args, **options):
        return np.asfortranarray(linalg.cholesky(*args, **options))

    # SciPy returns the factor by rows, and BLAS would copy it in each of the sketch's solves.
    sketch.linalg = SimpleNamespace(**{**vars(linalg), "cholesky": by_columns})
    return sketch


def timed(solve, x, threads):
    """Seconds and decibels. One thread is timed by the processor, which other work cannot bias."""
    os.environ["OMP_NUM_THREADS"] = str(threads)
    clock = time.process_time if threads == 1 else time.perf_counter
    with threadpool_limits(threads):
        time.sleep(0.15)  # BLAS threads spin for a while after a call
        start = clock()
        estimate, seconds = solve(), clock() - start
    return seconds, 20 * np.log10(np.linalg.norm(estimate - x) / np.linalg.norm(x))


def trial(build, n, seed, sketch):
    rng = np.random.default_rng([n, seed])
    A, x = build(rng, n), rng.standard_normal(2 * n) * (rng.random(2 * n) < 0.1)
    y = A @ x + 0.01 * (A @ x).std() * rng.standard_normal(n)

    def ours():
        return ak.recover(A, y).x

    memory = peak_megabytes(ours) * 1e6 / A.nbytes  # which also warms up
    theirs = timed(lambda: sketch.recover(A, y)[0], x, 1) if sketch else (np.nan, np.nan)
    return *timed(ours, x, 1), timed(ours, x, 2)[0], memory, *theirs


def main(sizes):
    sketch = load_sketch()
    names = "Matrix", "Ours", "Sketch", "Ratio", "Two threads", "Ours, dB", "Sketch, dB", "Memory"
    print("|", " | ".join(names), "|\n" + "|---" * len(names) + "|")
    for n, (name, build) in itertools.product(sizes, MATRICES.items()):
        trials = [trial(build, n, seed, sketch) for seed in range(max(1, 4500 // n) | 1)]
        one, error, two, memory, theirs, their_error = np.median(trials, axis=0)
        cells = [f"{name}, {n} x {2 * n}", f"{one:.3f} s", f"{theirs:.3f} s", f"{one / theirs:.1f}"]
        cells += [f"{two:.3f} s", f"{error:.1f}", f"{their_error:.1f}", f"{memory:.1f}"]
        print("|", " | ".join(cells).replace("nan s", "-").replace("nan", "-"), "|", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main([int(size) for size in sys.argv[1:]] or [500, 1000, 2000, 4000])
