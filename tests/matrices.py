"""Matrices that people really have, as functions of (rng, n, d)."""

import itertools

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax


def iid(rng, n, d):
    return rng.standard_normal((n, d))


def zeros_and_ones(rng, n, d):
    return rng.integers(2, size=(n, d))


def ill_conditioned(rng, n, d):
    u, s, vt = np.linalg.svd(iid(rng, n, d), full_matrices=False)
    return u * np.geomspace(1, 1e-3, len(s)) @ vt


def correlated(rng, n, d):
    return lfilter([1], [1, -0.9], iid(rng, n, d + 50))[:, 50:]


def low_rank(rng, n, d):
    rank = max(1, round(0.8 * min(n, d)))
    return iid(rng, n, rank) @ iid(rng, rank, d)


def uneven_columns(rng, n, d):
    return iid(rng, n, d) * rng.lognormal(size=d)


def mostly_zero(rng, n, d):
    return iid(rng, n, d) * (rng.random((n, d)) < max(0.02, 4 / min(n, d)))


def correlated_and_uneven(rng, n, d):
    return correlated(rng, n, d) * rng.lognormal(size=d)


def shifted_with_uneven_rows(rng, n, d):
    return (correlated(rng, n, d) + 5) * rng.lognormal(0, 0.7, (n, 1))


def sparse_counts(rng, n, d):
    return rng.poisson(rng.lognormal(-2.5, 0.7, d), (n, d))


def near_twins(rng, n, d):
    A, count = iid(rng, n, d), max(1, d // 20)
    A[:, -count:] = A[:, :count] + 0.05 * iid(rng, n, count)
    return A


MATRICES = {
    build.__name__.replace("_", " "): build
    for build in (
        iid, zeros_and_ones, ill_conditioned, correlated, low_rank, uneven_columns, mostly_zero,
        correlated_and_uneven, shifted_with_uneven_rows, sparse_counts, near_twins,
    )
}  # fmt: skip


def sparse_problem(build, seed, n=500, d=1000, rho=0.1, snr=1e4):
    """(A, x, y, the posterior mean given the support and the noise level)."""
    rng = np.random.default_rng(seed)
    A = build(rng, n, d)
    x = rng.standard_normal(d) * (rng.random(d) < rho)
    noise = np.mean((A @ x) ** 2) / snr
    y = A @ x + noise**0.5 * rng.standard_normal(n)
    B, oracle = A[:, x != 0].astype(float), np.zeros(d)
    oracle[x != 0] = np.linalg.solve(B.T @ B + noise * np.eye(B.shape[1]), B.T @ y)
    return A, x, y, oracle


def twin_oracle(A, x, y, snr=1e4):
    """For `near_twins`: the posterior mean given the support, but for which twin of each pair."""
    count, noise = max(1, len(x) // 20), np.mean((A @ x) ** 2) / snr
    pairs = [(j, len(x) - count + j) for j in range(count)]
    choices = [pair for pair in pairs if np.count_nonzero(x[list(pair)]) == 1]
    known = np.setdiff1d(np.flatnonzero(x), choices)
    logs, means = [], []
    for chosen in itertools.product(*choices):
        support = np.r_[known, chosen].astype(int)
        B, mean = A[:, support], np.zeros(len(x))
        precision = B.T @ B / noise + np.eye(len(support))
        mean[support] = np.linalg.solve(precision, B.T @ y / noise)
        logs.append(0.5 * (y @ A @ mean / noise - np.linalg.slogdet(precision)[1]))
        means.append(mean)
    return softmax(logs) @ means
