"""Time JAX, PyTorch and CuPy beside NumPy, after running their tests.

Usage: python benchmarks/devices.py cpu|gpu [--no-tests]

GPU targets: an iteration within 1.3 times of reading A twice, and the photograph in 0.2 s.
"""

import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from core import photograph
from harness import seconds

import ampkit as ak
from ampkit import channels, operators, priors

TESTS = Path(__file__).parents[1] / "tests"
PRIOR, NOISE = priors.BernoulliGaussian(0.25), channels.Gaussian(1e-4)


def finished(values):
    """Reading one entry waits for the device."""
    return complex(values.reshape(-1)[0])


def dense(put, n, d):
    host = operators.gaussian(n, d, dtype="float32", rng=0).matrix
    x = PRIOR.sample(d, rng=1).astype("float32")
    A, y, x = put(host), put(NOISE.sample(host @ x, rng=2)), put(x)

    def solve(**options):
        return finished(ak.recover(A, y, PRIOR, NOISE, learn=False, **options).x)

    calls = [
        solve,
        lambda: solve(damping=0, tol=0, max_iter=5),
        lambda: solve(damping=0, tol=0, max_iter=25),
        lambda: [finished(A @ x) for _ in range(20)],
    ]
    start = time.perf_counter()
    solve()
    first = time.perf_counter() - start
    whole, short, long, read = seconds(*calls, repeats=3)
    return f"{first:.2f} s", f"{whole:.2f} s", f"{(long - short) / (2 * read):.2f}"


def diffraction(put):
    image = photograph((820, 1280))
    host = operators.coded_diffraction(4, image.shape, dtype="complex64", rng=0)
    A, y = operators.CodedDiffraction(put(host.masks)), put(np.abs(host @ image))

    def solve():
        return ak.recover(A, y, channel=channels.Magnitude()).x

    if (error := ak.relative_error(solve(), image)) > 1e-3:
        raise RuntimeError(f"the photograph has error {error}")
    return f"{seconds(lambda: finished(solve()), repeats=3)[0]:.2f} s"


def main(where, *flags):
    os.environ["AMPKIT_TEST_DEVICE"] = where
    if "--no-tests" not in flags:
        files = (TESTS / f"compute/test_{name}.py" for name in ("devices", "foreign_inputs"))
        subprocess.run([sys.executable, "-m", "pytest", *files], check=True)
    sys.path.insert(0, str(TESTS))
    from libraries import converter

    names = ["jax", "torch", *["cupy"] * (where == "gpu")]
    libraries = {name: converter(name) for name in names if importlib.util.find_spec(name)}
    n, d = (16384, 32768) if where == "gpu" else (4096, 8192)
    print(f"| Library | {n} x {d}: first call | Later | Iteration over two reads | Photograph |")
    print("|---|---|---|---|---|")
    for name, put in {"numpy": np.asarray, **libraries}.items():
        print("|", " | ".join([name, *dense(put, n, d), diffraction(put)]), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["cpu"], ["gpu"]):
        sys.exit(__doc__)
    main(*sys.argv[1:])
