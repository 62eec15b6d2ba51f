"""Matrices that are recognised go to a cheap solver, and lose nothing by it."""

import numpy as np
import pytest
import pywt
from scipy import fft, sparse
from scipy.sparse.linalg import aslinearoperator

import ampkit as ak
from ampkit import channels, operators, priors
from ampkit.operators.algebra.deflated import deflation
from ampkit.operators.matrices.random_sparse import random_sparse
from ampkit.recovery import routes

FORMS = {"array": np.asarray, "sparse": sparse.csr_array, "operator": aslinearoperator}
WAVELETS = np.concatenate(pywt.wavedec(np.eye(128), "sym4", "periodization", 3, axis=0)).T
COSINES = fft.dct(np.eye(256), norm="ortho", axis=0)
SPARSE, NOISE = priors.BernoulliGaussian(0.1), channels.Gaussian(1e-4)


def problem(A, seed=0, prior=SPARSE, batch=()):
    x = prior.sample((A.shape[1], *batch), rng=seed)
    return x, NOISE.sample(A @ x, rng=seed + 1)


def mse(estimate, x):
    return np.mean(np.abs(estimate - x) ** 2)


def on_support(A, x, y):
    """Least squares, given which entries are not zero."""
    estimate = np.zeros_like(x)
    columns = A[:, x != 0]
    if np.iscomplexobj(A) and not np.iscomplexobj(x):
        columns, y = (np.concatenate([v.real, v.imag]) for v in (columns, y))
    estimate[x != 0] = np.linalg.lstsq(columns, y)[0]
    return estimate


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("spread", [0, 0.01, 1])
def test_orthogonal_columns_give_the_exact_posterior(form, dtype, spread):
    norms = np.random.default_rng(0).lognormal(0, spread, 128)
    A = (WAVELETS * norms).astype(dtype)
    prior, channel = priors.Gaussian(), channels.Gaussian(0.1)
    y = channel.sample(A @ prior.sample(128, rng=1), rng=2).astype(dtype)
    fit = ak.recover(FORMS[form](A), y, prior, channel, learn=False)
    assert "orthogonal columns" in fit.reason
    assert fit.x == pytest.approx(A.T @ y / (norms**2 + 0.1), abs=1e-4)
    assert fit.var == pytest.approx(0.1 / (norms**2 + 0.1), rel=1e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("A", [WAVELETS, 3 * np.random.default_rng(0).permutation(COSINES)[:150]])
def test_the_noise_is_learned_under_orthogonal_rows(form, A):
    x, y = problem(A)
    fit = ak.recover(FORMS[form](A), y)
    assert ("orthogonal columns" if A is WAVELETS else "orthogonal rows") in fit.reason
    assert mse(fit.x, x) < 1.2 * mse(ak.recover(A, y, solver="ep").x, x)
    assert fit.channel.var == pytest.approx(1e-4, rel=0.4)


def test_orthogonality_is_not_used_where_one_variance_would_mislead():
    y = problem(WAVELETS)[1]
    fits = [
        ak.recover(WAVELETS, y, mask=np.arange(128) % 3 > 0),
        ak.recover(WAVELETS, y.clip(-0.3, 0.3), channel=channels.Clipped(-0.3, 0.3, 1e-4)),
        *(
            ak.recover(A, problem(A)[1])
            for A in (COSINES[:128], WAVELETS[:110], WAVELETS + 1e-6 * COSINES[:128, :128])
        ),
    ]
    assert not any("orthogonal" in fit.reason for fit in fits)


def with_factors(count, complex=False, shape=(200, 400)):
    noise, left, right = (
        priors.Gaussian(complex=complex).sample(size, rng=seed)
        for seed, size in enumerate([shape, (shape[0], count), (count, shape[1])], 10)
    )
    return noise + left @ right


POOLS = np.random.default_rng(3).integers(2, size=(200, 400)).astype(float)
SHRUNK = {
    "pools": (POOLS, 1),
    "uneven pools": (POOLS * np.random.default_rng(4).lognormal(0, 0.5, 400), 1),
    "factors": (with_factors(5), 5),
    "tall": (with_factors(2, shape=(400, 150)), 2),
    "complex": (with_factors(3, complex=True), 3),
}


@pytest.mark.parametrize("name", SHRUNK)
def test_the_deflated_matrix_is_what_it_claims(name):
    A, count = SHRUNK[name]
    found = deflation(operators.Dense(A), float)
    U, B = found.vectors.T, found.operator
    expected = A - U * (1 - found.shrinkage) @ (U.conj().T @ A)
    assert U.shape[1] == count
    assert B.to_dense() == pytest.approx(expected)
    assert operators.Operator.to_dense(B) == pytest.approx(expected)
    assert B.entries(slice(3, 9), [5, 7]) == pytest.approx(expected[3:9, [5, 7]])
    assert B.gain == pytest.approx(np.sum(abs(expected) ** 2) / len(A))
    if name == "uneven pools":
        assert np.ravel(B.gather(1.0)) == pytest.approx(np.sum(expected**2, axis=0))
    assert np.vstack([b.to_dense() for b in B.blocks(3)]) == pytest.approx(expected)
    x = priors.Gaussian(complex=True).sample((2, 1, A.shape[1]), rng=0)
    back, z = B.sweep(x, lambda z: (2 * z,))
    assert back == pytest.approx(2 * x @ expected.T @ expected.conj())
    assert B.sweep_columns(z, lambda x: (2 * x,))[0] == pytest.approx(2 * back @ expected.T)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SHRUNK)
def test_a_mean_or_a_few_factors_go_to_gamp(name, form):
    A = SHRUNK[name][0]
    x, y = problem(A)
    fit = ak.recover(FORMS[form](A), y, SPARSE)
    assert (fit.solver, fit.status) == ("gamp", "converged")
    best = on_support(A, x, y)
    assert mse(fit.x, x) < 1.5 * mse(best, x)
    assert mse(fit.x, x) == pytest.approx(fit.predicted_mse, rel=0.6)


def test_a_large_mean_spoils_neither_x_nor_the_fit():
    A = POOLS + 100
    x, y = problem(A, prior=priors.NonNegative(0.1), batch=(3,))
    fit = ak.recover(A, y)
    assert fit.solver == "gamp"
    assert mse(A @ fit.x, y) < 1e-4
    assert mse(fit.x, x) < 2 * mse(np.transpose([*map(on_support, [A] * 3, x.T, y.T)]), x)


@pytest.mark.parametrize("form", FORMS)
def test_defects_under_a_mean_keep_a_matrix_from_gamp(form):
    twins, intercept = POOLS.copy(), POOLS.copy()
    twins[:, 7], intercept[:, 0] = 1 - twins[:, 90], 1
    for A in (twins, intercept, POOLS + np.roll(POOLS, 1, 1) + np.roll(POOLS, 2, 1)):
        assert deflation(operators.as_operator(FORMS[form](A)), float) is None


def test_gamp_still_hands_on_what_it_fails_at():
    with pytest.warns(ak.ConvergenceWarning):
        fit = ak.recover(POOLS, problem(POOLS)[1], priors.Binary(), NOISE, learn=False)
    assert "factor" in fit.reason
    assert "GAMP did not converge" in fit.reason


def scattered(per_row, shape=(400, 800), seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(shape) * (rng.random(shape) < per_row / shape[1])


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(routes, "_LEAST_WORK", 0)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("kind", ["signed", "zeros and ones", "complex"])
def test_a_random_sparse_matrix_goes_to_gamp_in_every_form(kind):
    A = scattered(16)
    A = {"signed": A, "zeros and ones": 1.0 * (A != 0), "complex": A * np.exp(9j * A)}[kind]
    prior = priors.BernoulliGaussian(0.1, complex=kind == "complex")
    x, y = problem(A, prior=prior)
    first, *others = (ak.recover(form(A), y, prior) for form in FORMS.values())
    assert (first.solver, first.status) == ("gamp", "converged")
    assert first.iterations < 20
    assert mse(first.x, x) < 1.5 * mse(on_support(A, x, y), x)
    assert mse(first.x, x) == pytest.approx(first.predicted_mse, rel=0.6)
    for fit in others:
        assert fit.x == pytest.approx(first.x, abs=1e-3)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("dtype", [np.float32, float])
def test_edge_messages_find_the_gaussian_posterior(dtype):
    """For a batch, with a mask and weights. GAMP's averages would miss these variances."""
    A, rng, prior = scattered(4, (300, 200)), np.random.default_rng(1), priors.Gaussian()
    weights = rng.lognormal(size=(300, 2)) * (rng.random((300, 2)) < 0.8)
    noise = rng.standard_normal((300, 2)) / np.sqrt(weights + (weights == 0))
    y = (A @ prior.sample((200, 2), rng=2) + noise).astype(dtype)
    given = (sparse.csr_array(A, dtype=dtype), y, prior, channels.Gaussian(1.0))
    fit = ak.recover(*given, weights=weights, learn=False, tol=1e-4)
    assert (fit.solver, fit.x.dtype) == ("gamp", dtype)
    for k, own in enumerate(weights.T):
        covariance = np.linalg.inv(np.eye(200) + A.T * own @ A)
        assert fit.x[:, k] == pytest.approx(covariance @ A.T @ (own * y[:, k]), abs=0.03)
        assert np.mean(abs(fit.var[:, k] / covariance.diagonal() - 1)) < 0.05


def test_structured_sparse_matrices_are_not_taken_for_random():
    rng, A = np.random.default_rng(2), scattered(25)
    band = sparse.diags_array(list(rng.standard_normal((9, 400))), offsets=range(9), shape=A.shape)
    graph = np.triu(scattered(8, (400, 400)) != 0, 1) * 1.0
    twins = A.copy()
    twins[:, 7] = A[:, 90]
    structured = {
        "band": band,
        "shuffled band": rng.permutation(rng.permutation(band.toarray()), axis=1),
        "blocks": np.kron(np.eye(40), np.ones((10, 20))) * scattered(500),
        "Laplacian": sparse.csgraph.laplacian(graph + graph.T),
        "twin columns": twins,
        "repeated row": np.vstack([A, A[:1]]),
        "values of rank one": (scattered(70) != 0) * np.outer(*map(rng.standard_normal, A.shape)),
    }
    for name, matrix in structured.items():
        assert random_sparse(operators.as_operator(matrix)) is None, name
    for seed in range(10):
        assert random_sparse(operators.Dense(scattered(5 + 5 * seed, seed=seed)))


@pytest.mark.usefixtures("any_size")
def test_a_positive_signal_under_sparse_pools():
    A = 1.0 * (scattered(25) != 0)
    x, y = problem(A, prior=priors.NonNegative(0.1))
    assert mse(ak.recover(sparse.csr_array(A), y).x, x) < 2 * mse(on_support(A, x, y), x)
