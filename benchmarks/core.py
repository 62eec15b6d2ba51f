"""Dense and coded-diffraction recovery against the textbook baselines.

Usage:
python benchmarks/core.py [--learned] [small] [sparse] [other_shapes] [phase] [diffraction]
    [non_negative] [start]
"""

import subprocess
import sys

import numpy as np
import textbook
from harness import main, model, race, seconds
from scipy import fft

import ampkit as ak
from ampkit import channels, operators, priors


def sparse_problem(n, d, rho, dtype, order="C", **timing):
    prior, channel = priors.BernoulliGaussian(rho), channels.Gaussian(1e-4)
    A = np.asarray(operators.gaussian(n, d, dtype=dtype, rng=0).matrix, order=order)
    x = prior.sample(d, rng=1).astype(dtype)
    y = channel.sample(A @ x, rng=2)
    race(
        f"Sparse, {n} x {d}, {dtype}" + ", Fortran order" * (order == "F"),
        lambda: ak.recover(A, y, **model(prior, channel)),
        lambda: textbook.dense_gamp(A, y, rho, 1e-4),
        x,
        read=lambda: A @ x,
        **timing,
    )


def small():
    sparse_problem(250, 500, 0.1, "float64", repeats=200, rest=0)


def sparse():
    for size in [(4096, 8192), (7001, 12007)]:
        for dtype in ("float64", "float32"):
            sparse_problem(*size, 0.25, dtype, repeats=7)


def other_shapes():
    sparse_problem(4096, 8192, 0.25, "float64", "F")
    sparse_problem(1000, 2000, 0.25, "float64")


def phase_problem(d, dtype):
    is_complex = np.dtype(dtype).kind == "c"
    A = operators.gaussian(6001, d, dtype=dtype, rng=0).matrix
    x = priors.Gaussian(complex=is_complex).sample(d, rng=1).astype(dtype)
    y = np.abs(A @ x)
    race(
        f"Phase retrieval, 6001 x {d}, {dtype}",
        lambda: ak.recover(A, y, channel=channels.Magnitude()),
        lambda: textbook.amplitude_flow(A, y),
        x,
    )


def phase():
    for d, dtype in [
        (2999, "float64"),
        (2999, "float32"),
        (2000, "complex128"),
        (2000, "complex64"),
    ]:
        phase_problem(d, dtype)


def diffraction_problem(count, name, image):
    masks = operators.coded_diffraction(count, image.shape, dtype="complex64", rng=0).masks
    y = np.abs(operators.CodedDiffraction(masks) @ image)
    race(
        f"Diffraction, 820 x 1280, {count} masks, {name}",
        lambda: ak.recover(operators.CodedDiffraction(masks), y, channel=channels.Magnitude()),
        lambda: textbook.hybrid_input_output(masks, y),
        image,
        repeats=3,
    )


def photograph(shape):
    from matplotlib import cbook
    from PIL import Image

    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        return np.asarray(image.convert("L").resize(shape[::-1]), np.float32)


def diffraction():
    speckle = priors.Gaussian(complex=True).sample((820, 1280), rng=1).astype(np.complex64)
    for count in (3, 4):
        diffraction_problem(count, "photograph", photograph((820, 1280)))
        diffraction_problem(count, "speckle", speckle)


def error_reduction(masks, y):
    """Alternate between the measured magnitudes and the non-negative images, from a flat one."""
    unmask = masks.conj() / len(masks)
    x = np.full(masks.shape[1:], np.sqrt(np.mean(y * y)), y.dtype)
    while True:
        z = fft.fft2(masks * x, norm="ortho", workers=-1, overwrite_x=True)
        z *= y / np.maximum(np.abs(z), 1e-30)
        z = fft.ifft2(z, norm="ortho", workers=-1, overwrite_x=True)
        x = np.maximum((unmask * z).real.sum(axis=0), 0)
        yield x


def non_negative_problem(image):
    A = operators.coded_diffraction(2, image.shape, dtype="complex64", rng=0)
    y = np.abs(A @ image)
    race(
        "Diffraction, {} x {}, 2 masks, non-negative photograph".format(*image.shape),
        lambda: ak.recover(A, y, priors.NonNegative(), channels.Magnitude()),
        lambda: error_reduction(A.masks, y),
        image,
        repeats=3,
    )


def non_negative():
    for shape in [(820, 1280), (243, 257)]:
        non_negative_problem(photograph(shape))


def start():
    bare, loaded = seconds(
        *(
            lambda c=code: subprocess.run([sys.executable, "-c", c], check=True)
            for code in ("", "import ampkit")
        )
    )
    return [f"import ampkit: {loaded - bare:.2f} s"]


if __name__ == "__main__":
    main(small, sparse, other_shapes, phase, diffraction, non_negative, start)
