"""The general solver and its parts, against direct inverses and against exact EP."""

import numpy as np
import pytest
from matrices import correlated, ill_conditioned, sparse_problem
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import ampkit as ak
from ampkit import channels, operators, priors
from ampkit.compute.random import normal
from ampkit.operators.matrices.normalised import Normalised
from ampkit.recovery.plan import general
from ampkit.solvers.measurement.active import ActiveSet, Overflow
from ampkit.solvers.measurement.cavities import BandedModel, Sites

KINDS = pytest.mark.parametrize("dtype", [np.dtype(float), np.dtype(complex)], ids=str)


def draw_sites(rng, A, x_var):
    (n, d), dtype = A.shape, A.dtype
    r, x, target = (normal(rng, (size,), dtype) for size in (d, d, n))
    return Sites(r, x_var, target, rng.uniform(1, 50, n), x, x_var, np.ones(d), np.ones(n))


def by_inverse(A, sites):
    """Each marginal of the Gaussian posterior, over its own site."""
    weighted = A.conj().T * sites.z_precision
    covariance = np.linalg.inv(weighted @ A + np.diag(1 / sites.x_var))
    mean = covariance @ (weighted @ sites.target + sites.r / sites.x_var)
    var, z_var = covariance.diagonal().real, (A @ covariance @ A.conj().T).diagonal().real
    rest = 1 / (1 / z_var - sites.z_precision)
    z_mean = rest * (A @ mean / z_var - sites.target * sites.z_precision)
    return mean / var - sites.r / sites.x_var, 1 / var - 1 / sites.x_var, z_mean, rest


def assert_close(found, expected, tolerance):
    for own, right in zip(found, expected, strict=True):
        assert np.linalg.norm(own - right) < tolerance * np.linalg.norm(right)


def active_set(A, capacity):
    return ActiveSet(A, Normalised(A, A.shape[:1], A.shape[1:]), capacity, Overflow.GIVE_UP, False)


@KINDS
@pytest.mark.parametrize("shape", [(150, 150), (200, 131), (97, 140)])
def test_a_shuffled_band_gives_the_cavities_of_a_direct_inverse(shape, dtype):
    rng, (n, d) = np.random.default_rng(0), shape
    A = normal(rng, shape, dtype) * (abs(np.arange(n)[:, None] * d / n - np.arange(d)) < 4)
    A = A[rng.permutation(n)][:, rng.permutation(d)]
    model, sites = BandedModel(sparse.csc_array(A)), draw_sites(rng, A, rng.lognormal(0, 2, d))
    assert model.band.width <= 32
    assert_close(model.cavities(sites), by_inverse(A, sites), 1e-6)


@KINDS
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csc_array])
def test_an_active_set_gives_the_cavities_of_a_direct_inverse(form, dtype):
    rng = np.random.default_rng(1)
    A = (correlated(rng, 60, 90) + normal(rng, (60, 90), dtype)) * rng.lognormal(size=90)
    model = active_set(form(A), 60)
    for _ in range(3):  # with other weights and other entries each time
        sites = draw_sites(rng, A, np.where(rng.random(90) < 0.3, 1, 1e-10))
        found, expected = model.cavities(sites), by_inverse(A, sites)
        assert_close(found, expected, 1e-3)


def test_nearly_equal_columns_are_resolved_in_double_precision():
    rng = np.random.default_rng(2)
    A = rng.normal(size=(40, 20))
    A[:, 1] = A[:, 0] + 1e-4 * rng.normal(size=40)
    sites = draw_sites(rng, A, np.full(20, 1e6))
    found, expected = active_set(A, 20).cavities(sites), by_inverse(A, sites)
    np.testing.assert_allclose(found.precision, expected[1], rtol=1e-3)


def test_columns_that_stand_in_for_each_other_are_not_all_held():
    rng = np.random.default_rng(3)
    A = rng.normal(size=(80, 60))
    A[:, :50] = A[:, :1]
    sites = draw_sites(rng, A, np.ones(60))
    expected = by_inverse(A, sites)
    found = active_set(A, 60).cavities(sites._replace(heard=expected[1]))
    np.testing.assert_allclose(found.precision, expected[1], rtol=1e-2)


@KINDS
@pytest.mark.parametrize("shape", [(80, 160), (160, 80)])
def test_one_cholesky_factor_serves_nearby_shifts(shape, dtype):
    rng = np.random.default_rng(4)
    A = correlated(rng, *shape) + normal(rng, shape, dtype)
    B = Normalised(A, shape[:1], shape[1:])
    factors, A = B.factorise(), A / np.sqrt(B.shares[0])
    gram, values = A.conj().T @ A, np.linalg.svdvals(A) ** 2
    for shift in B.gain * np.array([3, 1, 0.01, 0.03]):
        z, precisions = normal(rng, (2, 1, shape[0]), dtype), (shift, np.float64(1))
        expected = np.linalg.solve(gram + shift * np.eye(len(gram)), A.conj().T @ z[:, 0].T).T
        assert_close([factors.solve(z, *precisions, 0.0)[0][:, 0]], [expected], 0.06)
        free = np.sum(shift / (shift + values))
        assert factors.traces(*precisions).free == pytest.approx(free, rel=0.1)


@pytest.fixture(scope="module")
def problem():
    return sparse_problem(correlated, 100, 250, 500)[:3]


@pytest.mark.parametrize("is_quantised", [False, True])
def test_two_stages_reach_the_answer_of_exact_ep(problem, is_quantised):
    (A, x, y), channel = problem, None
    if is_quantised:
        channel = channels.Quantizer.uniform(6, 3 * y.std(), 1e-4 * y.var())
        y = channel.sample(A @ x, rng=0)
    fit, exact = (ak.recover(A, y, channel=channel, damping=d) for d in ("auto", 0.5))
    assert (fit.solver, fit.converged) == ("ep", True)
    assert np.linalg.norm(fit.x - exact.x) < 0.5 * np.linalg.norm(exact.x - x)
    assert fit.predicted_mse == pytest.approx(exact.predicted_mse, rel=0.3)


@pytest.mark.parametrize("form", [sparse.csr_array, aslinearoperator, np.asfortranarray])
def test_every_form_gives_the_same_answer(problem, form):
    A, x, y = problem
    # An operator's probed norm moves the start, and with it where an ambiguous entry settles.
    fit, other = ak.recover(A, y), ak.recover(form(A), y)
    share = 0.3 if form is aslinearoperator else 0.05
    assert np.linalg.norm(other.x - fit.x) < share * np.linalg.norm(fit.x - x)


def test_single_precision_does_not_limit_the_answer(problem):
    A, x, _ = problem
    assert ak.relative_error(ak.recover(A, A @ x, tol=1e-3).x, x) < 1e-8


@pytest.mark.parametrize("budget", [1, 2, 9])
def test_the_budget_the_callback_and_the_history_cover_both_stages(problem, budget):
    (A, _, y), seen = problem, []
    fit = ak.recover(A, y, max_iter=budget, tol=0, callback=seen.append)
    assert [each.iteration for each in seen] == list(range(budget + 1))
    assert fit.iterations == budget
    np.testing.assert_allclose(fit.history.predicted_mse, [each.predicted_mse for each in seen])
    np.testing.assert_array_equal(fit.x, seen[-1].x)


def test_each_problem_of_a_batch_has_its_own_stages(problem):
    A, x, y = problem
    ys = np.stack([y, y + 0.05 * y.std() * np.random.default_rng(0).normal(size=len(y))], axis=1)
    for found, own in zip(ak.recover(A, ys).x.T, ys.T, strict=True):
        alone = ak.recover(A, own).x
        assert np.linalg.norm(found - alone) < 0.5 * np.linalg.norm(alone - x)


def test_vamp_finishes_a_dense_posterior_that_is_too_large_for_ep(problem, monkeypatch):
    monkeypatch.setattr(general, "MOST_EXACT_WORK", 0)
    A, rng = problem[0], np.random.default_rng(0)
    y = A @ rng.normal(size=500) + rng.normal(size=250)
    fit = ak.recover(A, y, priors.Gaussian(), channels.Gaussian(1.0), learn=False, tol=1e-4)
    assert_close([fit.x], [A.T @ np.linalg.solve(A @ A.T + np.eye(250), y)], 0.01)


def test_a_long_band_is_solved_exactly():
    rng, size = np.random.default_rng(0), 3000
    A = sparse.diags_array([0.5, 1, 0.5], offsets=[-1, 0, 1], shape=(size, size)).tocsc()
    y = A @ rng.normal(size=size) + 0.1 * rng.normal(size=size)
    fit = ak.recover(
        operators.Sparse(A), y, priors.Gaussian(), channels.Gaussian(0.01), learn=False
    )
    expected = sparse.linalg.spsolve(A @ A + 0.01 * sparse.eye_array(size), A @ y)
    assert fit.solver == "ep"
    assert_close([fit.x], [expected], 1e-6)


def test_held_entries_do_not_make_a_noisy_problem_overconfident():
    A, x, y, _ = sparse_problem(ill_conditioned, 50, 400, 800, snr=10)
    fit = ak.recover(A, y)
    assert np.mean((fit.x - x) ** 2) < 3 * fit.predicted_mse
