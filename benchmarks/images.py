"""Image priors against L1-wavelet reconstruction: python benchmarks/images.py [GROUP ...].

The groups are the kinds of sampling below, and `mri`, which needs SigPy and ../shared/data.
Times are of the processor, so run this on one thread (OMP_NUM_THREADS=1).
"""

import sys
import time
from pathlib import Path

import numpy as np
import pylops
from scipy import sparse
from skimage import color, data, transform
from skimage.restoration import denoise_tv_chambolle

import ampkit as ak
from ampkit import channels, operators, priors

PHOTOGRAPHS = ["camera", "astronaut", "coffee", "chelsea", "rocket"]
NOISE = 0.01
FISTA_STEPS = 300


def photograph(name, size):
    image = getattr(data, name)() / 255
    image = color.rgb2gray(image) if image.ndim == 3 else image
    return transform.resize(image[: min(image.shape), : min(image.shape)], (size, size))


def sampling(kind, rng):
    """A quarter as many readings as pixels, by an operator of norm about 1."""
    size = 64 if kind == "gaussian" else 256
    shape, draws = (size, size), rng.random((size, size))
    if kind == "gaussian":
        return operators.Dense(rng.standard_normal((size**2 // 4, size**2)) / (1.5 * size)), size
    if kind == "transform":
        signs = operators.Diagonal(rng.choice([-1.0, 1.0], shape))
        return operators.DCT(shape, draws < 0.25) @ signs, size
    if kind == "pixels":
        return operators.Sparse(
            sparse.eye_array(size**2).tocsr()[np.flatnonzero(draws < 0.25)]
        ), size
    order = draws * (np.hypot(*np.meshgrid(*[np.fft.fftfreq(size)] * 2)) + 0.01) ** 1.5
    return operators.Fourier(shape, order < np.quantile(order, 0.25)), size


def timed(function, *args, **options):
    start = time.process_time()
    return function(*args, **options), time.process_time() - start


def psnr(estimate, x):
    return -10 * np.log10(np.mean((estimate.ravel() - x.ravel()) ** 2))


def total_variation(noisy, sigma):
    return denoise_tv_chambolle(noisy, weight=0.8 * sigma, max_num_iter=20, eps=0)


def fista(A, y, x):
    """The PSNR at the best penalty and step, and the time to come within 0.1 dB of it."""
    if A.dtype.kind == "c":
        A, y = A.real_form(), np.concatenate([y.real, y.imag])
    W = pylops.signalprocessing.DWT2D(x.shape, wavelet="sym4", level=len(x).bit_length() - 4)
    products = (lambda v: (A @ v.reshape(A.input_shape)).ravel(), lambda z: (A.H @ z).ravel())
    B, truth = pylops.FunctionOperator(*products, *A.shape) @ W.H, W @ x.ravel()

    def run(penalty, steps, callback=None):
        pylops.optimization.sparsity.fista(
            B, y, niter=steps, eps=penalty, alpha=1.0, tol=0, callback=callback
        )

    def curve(penalty):
        scores = []
        run(penalty, FISTA_STEPS, lambda c: scores.append(psnr(c, truth)))
        return np.array(scores)

    # Walk along a grid of factors of two until the best penalty has worse ones on both sides.
    curves, best = {}, 0.008
    while missing := [p for p in (best / 2, best, 2 * best) if p not in curves]:
        curves |= {penalty: curve(penalty) for penalty in missing}
        best = max(curves, key=lambda penalty: curves[penalty].max())
    steps = int(np.argmax(curves[best] > curves[best].max() - 0.1)) + 1
    return curves[best].max(), timed(run, best, steps)[1]


def photographs(kind):
    rng, rows = np.random.default_rng(0), []
    A, size = sampling(kind, rng)
    layout = {"shape": (size, size), "complex": False}
    models = [priors.Wavelet(**layout), priors.Denoiser(total_variation, **layout)]
    for name in PHOTOGRAPHS:
        x = photograph(name, size)
        y = channels.Gaussian(NOISE**2).sample(A @ x.reshape(A.input_shape), rng)
        rows.append(list(fista(A, y, x)))
        for prior in models[: 1 if kind == "pixels" else 2]:
            if name == PHOTOGRAPHS[0]:
                ak.recover(A, y, prior, max_iter=2, tol=0)  # imports and compilation
            fit, seconds = timed(ak.recover, A, y, prior)
            score = psnr(fit.x, x)
            rows[-1] += [score, seconds, fit.predicted_mse * 10 ** (score / 10)]
        report(f"{kind}, {name}", rows[-1])
    report(f"{kind}, mean", np.mean(rows, axis=0))


def report(name, row):
    cells = [f"{row[0]:.1f} dB, {row[1]:.2f} s"]
    cells += [f"{a:.1f} dB, {b:.2f} s, {c:.2f}" for a, b, c in np.reshape(row[2:], (-1, 3))]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def mri():
    from sigpy.mri import app

    kspace = np.load(Path(__file__).parents[2] / "shared/data/mri/cartesian_ksp.npy")
    for seed in range(3):
        held = kspace.any(axis=0) & (np.random.default_rng(seed).random(kspace.shape[1:]) < 0.1)
        held[99:131, 74:106] = False  # the centre is needed for the maps
        kept = kspace * ~held

        def error(maps, x, held=held):
            return ak.relative_error(operators.MultiCoil(maps, held) @ x, kspace[:, held])

        A, calibration = timed(operators.MultiCoil.from_kspace, kept)
        fit, seconds = timed(ak.recover, A, kept[:, A.mask], priors.Wavelet())
        print(f"ours: {error(A.maps, fit.x):.4f} in {calibration:.2f} + {seconds:.2f} s")
        maps, calibration = timed(app.EspiritCalib(kept, show_pbar=False).run)
        trials = []
        for penalty in (0.0015, 0.003, 0.005, 0.008):
            x, seconds = timed(app.L1WaveletRecon(kept, maps, penalty, show_pbar=False).run)
            trials.append((error(maps, x), calibration, seconds, penalty))
        print("SigPy: {:.4f} in {:.2f} + {:.2f} s, at penalty {}".format(*min(trials)), flush=True)


if __name__ == "__main__":
    print("| Work | FISTA | Wavelet: PSNR, time, predicted/true mse | Total variation |")
    for group in sys.argv[1:] or ["transform", "gaussian", "pixels", "fourier", "mri"]:
        mri() if group == "mri" else photographs(group)
