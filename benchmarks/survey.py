"""Time every feature through every interface, each beside its floor.

Usage: python benchmarks/survey.py [--write] [WORD ...]

Words pick the rows whose names hold one of them. --write runs all rows, and replaces the table in
docs/performance.md.
"""

import math
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from core import photograph
from harness import peak_megabytes, seconds
from scipy import fft, linalg, sparse

import ampkit as ak
from ampkit import channels, layers, operators, priors
from ampkit.sklearn import AMPClassifier, AMPRegressor

PAGE = Path(__file__).parents[1] / "docs/performance.md"
BEGIN, END = "<!-- survey -->", "<!-- end of survey -->"
SPARSE, NOISE = priors.BernoulliGaussian(0.1), channels.Gaussian(1e-4)
COMPLEX = priors.Gaussian(complex=True)
WIDE, TALL = (3001, 6007), (8009, 2003)

# Why a row may be over 3 times its floor. The first pattern that its name matches applies.
REASONS = {
    "first ever": "Numba compiles the kernels, once",
    "^Command": "Typer, Rich and Numba take longer to start than the solve",
    "307 x 53": "Few samples, so three priors are cross-validated: 18 fits",
    "Regressor, sparse": "Python's share of a step exceeds products that take a millisecond",
    "Classifier": "X is small enough to be copied, and a step's Python matches its pass",
    "^AMPRegressor": "Validating and standardising X take passes of their own, in float64",
    "101 x 211|953 x 1901": "A is in cache, so Python's share of a step dominates",
    "^Sparse": "A pass of belief propagation costs about five pairs, and learning the rest",
    "^Wavelet": "Conjugate gradients for the image and a simulation: 20 to 30 pairs a step",
    "^Fourier": "A real x under a complex A needs conjugate gradients: 8 pairs a step",
    "^DCT|^Hadamard": "VAMP takes two pairs a step, and the learned prior costs as much as one",
    "Custom|Sigmoid": "Adaptive quadrature in NumPy, at microseconds an entry",
    "counts|read-out": "A 20-node quadrature for each reading, and the spectral start",
    "^Diffraction": "The spectral start, and a Bessel function for each reading",
    "PlusNoise|Poisson, intensity": "The spectral start, and a 20-node quadrature for each row",
    "Poisson": "A quadrature for each row, which the pass cannot vectorise",
    "Magnitude|Intensity": "The spectral start takes passes that are not counted as steps",
    "Spectral estimate, batch": "Each problem has its own Lanczos run",
    "::2": "Rows are not contiguous, so BLAS works on copied chunks, in two passes",
    "^Prior|^Channel|wide|tall": "Few short steps, of which the model and its learning take half",
}

# Each name's function returns the call, the floor of one step, and that floor's name.
ROWS = {}


def row(name, build, *args, **options):
    ROWS[name] = partial(build, *args, **options)


@cache
def pool():
    return np.random.default_rng(0).standard_normal(2**25, np.float32)


def gaussian(shape, dtype=float):
    """Cut from one pool of random numbers, since drawing them takes longer than solving."""
    real, parts = np.finfo(dtype).dtype, 1 + (np.dtype(dtype).kind == "c")
    count = parts * math.prod(shape)
    if count <= pool().size:
        values = pool()[:count].astype(real)
    else:
        values = np.random.default_rng(0).standard_normal(count, np.float32).astype(real)
    values *= (parts * shape[-1]) ** -0.5
    return values.view(dtype).reshape(shape)


def readings(A, prior, channel, shape, dtype=float):
    x = prior.sample(shape, rng=1)
    x = x.astype(dtype if np.iscomplexobj(x) else np.finfo(dtype).dtype)
    return x, channel.sample(A @ x, rng=2)


def dense(shape=WIDE, dtype=float, prior=SPARSE, channel=NOISE, store=np.asarray, batch=()):
    A = store(gaussian(shape, dtype))
    x, y = readings(A, prior, channel, (A.shape[1], *batch), dtype)
    if batch:
        return lambda: ak.recover(A, y, prior, channel), lambda: A.T @ (A @ x), "two GEMMs"
    x = x.astype(dtype)
    return lambda: ak.recover(A, y, prior, channel), lambda: A @ x, "read A"


def untold(shape, dtype=float):
    A = gaussian(shape, dtype)
    x, y = readings(A, SPARSE, NOISE, shape[1], dtype)
    return lambda: ak.recover(A, y), lambda: A @ x, "read A"


def spectral(batch=()):
    A, channel = gaussian(TALL), channels.Magnitude()
    x, y = readings(A, priors.Gaussian(), channel, (TALL[1], *batch))
    return lambda: ak.spectral(A, y, channel), lambda: [A @ x for _ in range(30)], "30 products"


def correlated(shape):
    A = gaussian(shape)
    A[:, 1:] += 0.9 * A[:, :-1]
    A[:, 2:] += 0.8 * A[:, :-2]
    _, y = readings(A, SPARSE, NOISE, shape[1])

    def factorise():
        return linalg.solve_triangular(linalg.cholesky(A @ A.T), A, trans="T")

    return lambda: ak.recover(A, y), factorise, "factorise"


def sparse_matrix(n, d, per_row):
    rng = np.random.default_rng(0)
    columns, starts = rng.integers(d, size=n * per_row), np.arange(n + 1) * per_row
    values = rng.standard_normal(n * per_row) / per_row**0.5
    return sparse.csr_array((values, columns.astype("i"), starts.astype("i")), (n, d))


def sparse_problem(*size):
    A = sparse_matrix(*size)
    x, y = readings(A, SPARSE, NOISE, A.shape[1])
    return lambda: ak.recover(A, y), lambda: A.T @ (A @ x), "two products"


def transform(kind, shape):
    rng = np.random.default_rng(0)
    signs = operators.Diagonal(rng.choice([-1.0, 1.0], shape))
    A = kind(shape, rng.random(shape) < 0.5) @ signs
    x, y = readings(A, SPARSE, NOISE, shape)
    return lambda: ak.recover(A, y, SPARSE), lambda: A.H @ (A @ x), "two products"


def diffraction(shape, channel):
    A = operators.coded_diffraction(4, shape, dtype="complex64", rng=0)
    x, y = readings(A, COMPLEX, channel, shape, "complex64")
    z = A @ x
    return (
        lambda: ak.recover(A, y, channel=channel),
        lambda: fft.ifft2(fft.fft2(z, workers=-1), workers=-1, overwrite_x=True),
        "FFTs",
    )


def convolution(*size):
    A = operators.mcc(*size, dtype="float32", rng=0)
    x, y = readings(A, SPARSE, NOISE, A.input_shape, "float32")
    return lambda: ak.recover(A, y, SPARSE), lambda: A.H @ (A @ x), "two products"


def network(layer):
    W, A = gaussian((6007, 1009)), np.random.default_rng(3).normal(0, 6007**-0.5, (2003, 6007))
    prior = priors.Network(priors.Gaussian(), [layer(W)])
    x, y = readings(A, prior, NOISE, 6007)
    return lambda: ak.recover(A, y, prior, NOISE), lambda: (A @ x, x @ W), "read A and W"


def image(shape, by_pixels):
    import pywt

    x, draws = photograph(shape) / 255, np.random.default_rng(0).random(shape)
    if by_pixels:
        kept = np.flatnonzero(draws < 0.25)
        A = operators.Sparse(sparse.eye_array(x.size, dtype="f").tocsr()[kept])
    else:
        draws *= (np.hypot(*np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")) + 0.01) ** 1.5
        A = operators.Fourier(shape, draws < np.quantile(draws, 0.25))
    y = NOISE.sample(A @ x.reshape(A.input_shape), rng=2)

    def fista_step():
        back = (A.H @ (A @ x.reshape(A.input_shape))).real.reshape(shape)
        bands = pywt.wavedec2(back, "sym4", "periodization", 4)
        return pywt.waverec2(bands, "sym4", "periodization")

    prior = priors.Wavelet(shape=shape, complex=False)
    return lambda: ak.recover(A, y, prior), fista_step, "products and wavelets"


def estimator(kind, shape, dtype=float, store=np.asarray):
    X = sparse_matrix(*shape) if len(shape) == 3 else store(gaussian(shape, dtype))
    x, y = readings(X, SPARSE, channels.Gaussian(1e-2), X.shape[1], dtype)
    y = y > 0 if kind is AMPClassifier else y
    if sparse.issparse(X):
        return lambda: kind().fit(X, y), lambda: X.T @ (X @ x), "two products"
    return lambda: kind().fit(X, y), lambda: X @ x, "read X"


def command(folder, shape, cold=False):
    A = gaussian(shape)
    files = [str(Path(folder, name)) for name in ("A.npy", "y.npy", "x.npy")]
    np.save(files[0], A)
    np.save(files[1], readings(A, SPARSE, NOISE, shape[1])[1])

    def run(*words):
        with tempfile.TemporaryDirectory() as empty:
            settings = os.environ | ({"AMPKIT_CACHE_DIR": empty} if cold else {})
            subprocess.run([sys.executable, *words], check=True, capture_output=True, env=settings)
        Path(files[2]).unlink(missing_ok=True)

    return (
        partial(run, "-m", "ampkit", "recover", *files[:2], "-o", files[2]),
        partial(run, "-c", f"import numpy, scipy.linalg; numpy.load({files[0]!r})"),
        "start Python, load A",
    )


def list_shapes():
    row("Dense, 101 x 211", untold, (101, 211))
    row("Dense, 953 x 1901", untold, (953, 1901))
    row("Dense, 3001 x 6007", untold, WIDE)
    row("Dense, 3001 x 6007, float32", untold, WIDE, "f")
    row("Dense, 9497 x 18,979, float32", untold, (9497, 18979), "f")
    row("Dense, tall, 100,003 x 211", dense, (100_003, 211))
    row("Dense, wide, 1009 x 20,011", dense, (1009, 20_011), prior=priors.BernoulliGaussian(0.005))
    row("Dense, Fortran order", dense, store=np.asfortranarray)
    row("Dense, view A[5:, 7:]", dense, store=lambda A: A[5:, 7:])
    row("Dense, view A[:, ::2]", dense, (2003, 8009), store=lambda A: A[:, ::2])
    for dtype in ("complex128", "complex64"):
        prior = priors.BernoulliGaussian(0.1, complex=True)
        row(f"Dense, 2003 x 4001, {dtype}", dense, (2003, 4001), dtype, prior)
    row("Dense, batch of 7", dense, batch=(7,))
    row("Dense, batch of 61", dense, (1499, 3001), batch=(61,))
    row("Dense, correlated, 499 x 997", correlated, (499, 997))
    row("Sparse matrix, 3001 x 6007, 50 a row", sparse_problem, 3001, 6007, 50)
    row("Sparse matrix, 30,011 x 60,013, 50 a row", sparse_problem, 30_011, 60_013, 50)


def list_models():
    for prior, shape in [
        (priors.Gaussian(), TALL),
        (priors.Binary(), (4001, 5003)),
        (priors.Discrete([-3, -1, 1, 3]), TALL),
        (priors.GaussianMixture([0.9, 0.1], [0, 1], [1e-4, 1]), WIDE),
        (priors.Laplace(), TALL),
        (priors.NonNegative(0.1), WIDE),
        (priors.Uniform(), TALL),
        (priors.Custom(lambda x: -(np.abs(x) ** 0.7)), TALL),
    ]:
        row(f"Prior {type(prior).__name__}", dense, shape, prior=prior)
    for prior in (priors.QAM(64), priors.PSK(8)):
        row(f"Prior {type(prior).__name__}", dense, (4001, 2003), complex, prior)
    row("Prior RowSparse, 5 columns", dense, prior=priors.RowSparse(0.1), batch=(5,))
    for layer in (layers.Linear, layers.ReLU, layers.Sigmoid):
        row(f"Prior Network, {layer.__name__}", network, layer)
    for name, channel in {
        "Robust": channels.Robust(1e-4),
        "Sign": channels.Sign(),
        "Probit": channels.Probit(0.1),
        "Logistic": channels.Logistic(0.2),
        "Quantizer": channels.Quantizer.uniform(3, 2.0),
        "Clipped": channels.Clipped(-1, 1, 1e-4),
        "Magnitude": channels.Magnitude(1e-4),
        "Intensity": channels.Intensity(1e-4),
        "MagnitudePlusNoise": channels.MagnitudePlusNoise(1e-2),
        "IntensityPlusNoise": channels.IntensityPlusNoise(1e-2),
        "Poisson, identity": channels.Poisson(gain=20, background=1),
        "Poisson, log": channels.Poisson("log"),
        "Poisson, intensity": channels.Poisson("intensity", gain=5),
        "Custom": channels.Custom(lambda y, z: -3 * np.log1p((y - z) ** 2 / 0.1)),
    }.items():
        row(f"Channel {name}", dense, TALL, prior=priors.Gaussian(), channel=channel)
    row("Spectral estimate", spectral)
    row("Spectral estimate, batch of 7", spectral, (7,))


def list_operators():
    for shape in [(251, 257), (811, 797)]:
        row("Diffraction, {} x {}".format(*shape), diffraction, shape, channels.Magnitude())
    for name, channel in {
        "photon counts": channels.Poisson("intensity", gain=10),
        "read-out noise": channels.IntensityPlusNoise(1e-2),
    }.items():
        row(f"Diffraction, 251 x 257, {name}", diffraction, (251, 257), channel)
    row("DCT, 100,003", transform, operators.DCT, (100_003,))
    row("Fourier, 601 x 500", transform, operators.Fourier, (601, 500))
    row("Hadamard, 2^18", transform, operators.Hadamard, (2**18,))
    row("Convolution, D = 151, P = 307, q = 997, k = 5", convolution, 151, 307, 997, 5)
    row("Wavelet prior, Fourier samples, 250 x 301", image, (250, 301), False)
    row("Wavelet prior, pixel samples, 250 x 301", image, (250, 301), True)


def list_interfaces(folder):
    row("AMPRegressor, 307 x 53", estimator, AMPRegressor, (307, 53))
    row("AMPRegressor, 3001 x 6007", estimator, AMPRegressor, WIDE)
    row("AMPRegressor, 100,003 x 211", estimator, AMPRegressor, (100_003, 211))
    row("AMPRegressor, float32, Fortran", estimator, AMPRegressor, WIDE, "f", np.asfortranarray)
    row("AMPRegressor, sparse", estimator, AMPRegressor, (10_007, 20_011, 50))
    row("AMPClassifier, 8009 x 2003", estimator, AMPClassifier, TALL)
    row("Command, 101 x 211", command, folder, (101, 211))
    row("Command, 3001 x 6007", command, folder, WIDE)
    row("Command, 3001 x 6007, first ever", command, folder, WIDE, cold=True)


def shown(duration):
    return f"{1e3 * duration:.{1 if duration < 0.01 else 0}f} ms"


def measure(name):
    call, floor, floor_name = ROWS[name]()
    result = call()
    steps = int(np.max(getattr(result, "iterations", getattr(result, "n_iter_", 1))))
    in_process = result is not None
    (ours,) = seconds(call, repeats=1, rest=0.03)
    if ours < 0.3:
        (ours,) = seconds(call, repeats=3, rest=0.03)
    memory = f"{peak_megabytes(call):.3g} MB" if in_process else ""
    (least,) = seconds(floor, repeats=5 if in_process else 1, rest=0)
    time.sleep(0.1)  # until the floor's BLAS threads have stopped spinning
    least *= steps + hasattr(result, "iterations") + hasattr(result, "n_iter_")  # and the checks
    ratio = ours / least
    if not np.all(getattr(result, "converged", True)):
        name += " (not converged)"
    reasons = (why for pattern, why in REASONS.items() if re.search(pattern, name))
    reason = next(reasons, "Unexplained") if round(ratio, 1) > 3 else ""
    cells = [name, steps, shown(ours), memory, shown(least), floor_name, f"{ratio:.1f}"]
    return "| " + " | ".join(map(str, [*cells, reason])) + " |"


def main(words):
    lines = [
        "| Work | Steps | Time | Memory | Floor | Floor of a step | Ratio | Why above 3 |",
        "|---|---|---|---|---|---|---|---|",
    ]
    print(*lines, sep="\n")
    warnings.simplefilter("ignore", ak.ConvergenceWarning)
    with tempfile.TemporaryDirectory() as folder:
        list_shapes()
        list_models()
        list_operators()
        list_interfaces(folder)
        for name in ROWS:
            if not words or "--write" in words or any(word in name for word in words):
                lines.append(measure(name))
                print(lines[-1], flush=True)
    if "--write" in words:
        table = "\n".join([BEGIN, "", *lines, "", END])
        page = re.sub(f"{BEGIN}.*{END}", lambda _: table, PAGE.read_text("utf-8"), flags=re.S)
        PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
