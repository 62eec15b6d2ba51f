"""Problems on structured matrices, in every form, with signals and noise of many kinds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matrices import MATRICES
from scipy import fft, interpolate, signal, sparse, spatial
from scipy.sparse.linalg import aslinearoperator

from ampkit import channels


def _band(taps, d, first=None):
    first = -(len(taps) // 2) if first is None else first
    kept = [(tap, k) for k, tap in enumerate(taps, first) if abs(k) < d]
    return sparse.diags_array([t for t, _ in kept], offsets=[k for _, k in kept], shape=(d, d))


def blur(rng, n, d):
    width = rng.uniform(0.8, 2.5)
    return _band(np.exp(-0.5 * (np.arange(-12, 13) / width) ** 2), d)


def ricker(rng, n, d):
    t = np.arange(-16, 17) / rng.uniform(1.2, 3)
    return _band((1 - t**2) * np.exp(-(t**2) / 2), d)


def decay(rng, n, d):
    return _band(np.exp(-np.arange(40)[::-1] / rng.uniform(1, 6)), d, -39)


def splines(rng, n, d):
    knots = np.r_[[0] * 3, np.linspace(0, 1, d - 2), [1] * 3]
    return interpolate.BSpline.design_matrix(rng.random(n), knots, 3)


def dummy_codes(rng, n, d):
    sizes = np.diff(np.linspace(0, d - 1, rng.integers(3, 9)).astype(int))
    codes = [np.eye(k)[rng.choice(k, n, p=rng.dirichlet(np.full(k, 3.0)))] for k in sizes]
    return np.hstack([np.ones((n, 1)), *codes])


def graph(rng, n, d):
    """Differences along random edges, which do not see an offset."""
    heads = rng.integers(d, size=n)
    ends = np.r_[heads, (heads + rng.integers(1, d, n)) % d]
    return sparse.csr_array((np.repeat([1.0, -1.0], n), (np.tile(np.arange(n), 2), ends)), (n, d))


def pools(rng, n, d):
    return 1.0 * (rng.random((n, d)) < rng.choice([max(0.03, 4 / n), 0.15, 0.5]))


def two_bases(rng, n, d):
    return np.hstack([np.eye(d // 2), fft.dct(np.eye(d - d // 2), norm="ortho")[: d // 2]])


def genotypes(rng, n, d):
    """Mosaics of a few founders, so that neighbouring variants are linked or equal."""
    founders = rng.random((12, d)) < rng.uniform(0.15, 0.5, d)
    segment = np.cumsum(rng.random((2 * n, d)) < 0.02, axis=1)
    source = np.take_along_axis(rng.integers(12, size=(2 * n, d + 1)), segment, axis=1)
    counts = founders[source, np.arange(d)].reshape(n, 2, d).sum(axis=1)
    return counts - counts.mean(axis=0)


def factors(rng, n, d):
    return rng.normal(size=(n, d)) + rng.normal(size=(n, 4)) @ rng.normal(size=(4, d))


def steps(rng, n, d):
    return 1.0 * (np.sort(rng.random(n))[:, None] > np.arange(d) / d)


def low_pass(rng, n, d):
    angles = 2 * np.pi * np.outer(np.arange(1, 2 + d // rng.integers(4, 9)), np.arange(d)) / d
    return np.vstack([np.ones(d), np.cos(angles), np.sin(angles)])


def tomography(rng, n, d):
    side = int(d**0.5) + 1
    points = np.c_[np.divmod(np.arange(d), side)] - side / 2
    angles, shifts = rng.uniform(0, np.pi, n), rng.uniform(-0.5, 0.5, (n, 1)) * side
    return np.maximum(1 - abs(np.c_[np.cos(angles), np.sin(angles)] @ points.T - shifts), 0)


def kernels(rng, n, d):
    squares = spatial.distance.cdist(rng.random((n, 2)), rng.random((d, 2)), "sqeuclidean")
    return np.exp(-squares * d * rng.uniform(0.5, 2))


def interactions(rng, n, d):
    table = rng.normal(size=(n, count := int((2 * d) ** 0.5) + 1)) + rng.uniform(0, 2, count)
    first, second = np.triu_indices(count)
    return np.hstack([table, table[:, first] * table[:, second]])[:, :d]


def echoes(rng, n, d):
    """Convolution with a chirp."""
    t = np.linspace(0, 1, 31)
    return _band(signal.chirp(t, 1, 1, rng.uniform(4, 10)) * np.hanning(31), d)


_RANDOM = ("correlated", "correlated and uneven", "near twins", "mostly zero", "iid")
DEVELOPMENT = [blur, ricker, decay, splines, dummy_codes, graph, pools, two_bases, genotypes]
DEVELOPMENT += [factors, *map(MATRICES.get, _RANDOM)]
# No rule or constant was chosen with these in view. Once one is, move that family up.
HELD_OUT = [steps, low_pass, tomography, kernels, interactions, echoes]


def _some(rng, d):
    chosen = rng.random(d) < rng.choice([0.02, 0.05, 0.1])
    chosen[rng.integers(d)] = True
    return chosen


def _smooth(rng, d):
    return np.cos(np.outer(np.arange(d) / d, rng.uniform(3, 30, 4)) + rng.uniform(0, 7, 4)).sum(1)


# The entries of the first five are independent, as the default prior has it.
SIGNALS = {
    "sparse": lambda rng, d: rng.normal(size=d) * _some(rng, d),
    "positive": lambda rng, d: rng.exponential(size=d) * _some(rng, d),
    "dense": lambda rng, d: rng.normal(size=d),
    "heavy-tailed": lambda rng, d: rng.standard_t(2, d),
    "offset": lambda rng, d: rng.uniform(1, 6) + rng.normal(size=d) * _some(rng, d),
    "compressible": lambda rng, d: rng.normal(size=d) / rng.permutation(np.arange(1, d + 1)),
    "clustered": lambda rng, d: rng.normal(size=d) * np.repeat(_some(rng, -(-d // 5)), 5)[:d],
    "smooth": _smooth,
}
_INDEPENDENT = list(SIGNALS)[:5]
NOISES = {
    "white": lambda rng, n: rng.normal(size=n),
    "uneven": lambda rng, n: rng.normal(size=n) * rng.lognormal(-0.5, 0.7, n),
    "correlated": lambda rng, n: signal.lfilter([0.6], [1, -0.8], rng.normal(size=n)),
    "outlying": lambda rng, n: rng.normal(size=n) * np.where(rng.random(n) < 0.04, 30, 1),
}
CHANNELS = {
    "quantised": lambda size, var: channels.Quantizer.uniform(4, 3 * size, var),
    "clipped": lambda size, var: channels.Clipped(-1.5 * size, 1.5 * size, var),
    "sign": lambda size, var: channels.Sign(var),
    "magnitude": lambda size, var: channels.Magnitude(var),
    "robust": lambda size, var: channels.Robust(var, 0.05, 9 * size**2),
}
FORMS = {
    "array": lambda A: A.toarray() if sparse.issparse(A) else A,
    "sparse": sparse.csr_array,
    "operator": aslinearoperator,
}


@dataclass
class Problem:
    traits: dict[str, Any]
    matrix: Any  # an array, or a sparse one
    A: Any  # the same, in the form that the solver is given
    x: np.ndarray
    y: np.ndarray
    channel: Any  # as the user names it, without its noise level
    follows_model: bool
    is_solvable: bool


def draw(seed, families=DEVELOPMENT, sizes=(24, 60, 120, 250, 500)):
    rng = np.random.default_rng([seed, len(families)])

    def pick(options):
        return list(options)[rng.integers(len(options))]

    family, d, decibels = pick(families), pick(sizes), pick([10, 20, 30, 40, 60])
    kind, form = pick(["sparse"] * 3 + list(SIGNALS)), pick(FORMS)
    noise, reading = pick(["white"] * 5 + list(NOISES)), pick([None] * 25 + list(CHANNELS))
    n = max(6, round(d * pick([0.25, 0.5, 0.5, 1, 2, 4] if d <= 1000 else [0.25, 0.5])))
    matrix, x = family(rng, n, d) * 10 ** rng.uniform(-3, 3), SIGNALS[kind](rng, d)
    # A sign loses the scale, which is then taken to be 1.
    x = x * (np.mean(x**2) ** -0.5 if reading == "sign" else 10 ** rng.uniform(-3, 3))
    z, n = matrix @ x, matrix.shape[0]
    size = np.mean(z**2) ** 0.5 or abs(matrix).max() * abs(x).max()
    var, channel = size**2 * 10 ** (-decibels / 10), None
    if reading:
        y, noise = CHANNELS[reading](size, var).sample(z, rng), "white"
        channel = channels.Robust() if reading == "robust" else CHANNELS[reading](size, 0)
    else:
        y = z + var**0.5 * NOISES[noise](rng, n)
    traits = {"matrix": family.__name__, "n": n, "d": d, "form": form, "signal": kind}
    traits |= {"noise": noise, "channel": reading or "linear", "dB": decibels}
    # Signs and magnitudes of a structured matrix often leave many signals possible.
    is_solvable = reading not in ("sign", "magnitude") and decibels >= 20
    is_solvable &= n >= max(20, min(1.5 * d, 4 * np.count_nonzero(x)))
    holds = noise == "white" and kind in _INDEPENDENT
    return Problem(traits, matrix, FORMS[form](matrix), x, y, channel, holds, is_solvable)
