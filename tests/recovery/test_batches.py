"""Many y for one matrix."""

from functools import partial

import numpy as np
import pytest

import ampkit as ak
from ampkit import channels, operators, priors
from ampkit.compute.linalg.krylov import conjugate_gradients
from ampkit.recovery import api
from ampkit.recovery.plan import general

SPARSE = priors.BernoulliGaussian(0.1)


def sparse_batch(A, batch):
    x = SPARSE.sample((A.shape[1], batch), rng=1)
    noise = np.random.default_rng(2).standard_normal((A.shape[0], batch))
    return x, A @ x + noise * np.geomspace(1e-3, 0.3, batch)


@pytest.mark.parametrize("share", [0.5, 1.0])
def test_finished_problems_may_idle_in_the_state(monkeypatch, share):
    A = operators.gaussian(150, 300, rng=0)
    y, seen = sparse_batch(A, 6)[1], ([], [])
    dropped = ak.recover(A, y, SPARSE, callback=seen[0].append)
    monkeypatch.setattr(api, "Policy", partial(api.Policy, drop_share=share))
    kept = ak.recover(A, y, SPARSE, callback=seen[1].append)
    assert len(set(dropped.iterations)) > 2
    np.testing.assert_array_equal(kept.iterations, dropped.iterations)
    np.testing.assert_array_equal(kept.status, dropped.status)
    np.testing.assert_allclose(kept.x, dropped.x, atol=1e-9)
    np.testing.assert_allclose(kept.var, dropped.var, atol=1e-9)
    np.testing.assert_allclose(kept.history.step, dropped.history.step, rtol=1e-6)
    np.testing.assert_allclose(*([each.x for each in run] for run in seen), atol=1e-9)


def correlated(n, d):
    A = operators.gaussian(n, d, rng=0).to_dense()
    return A @ np.linalg.cholesky(0.7 ** abs(np.subtract.outer(range(d), range(d)))).T


CASES = {
    "gamp": (operators.gaussian(150, 300, rng=0).to_dense(), "auto"),
    "small ep": (correlated(50, 80), "auto"),
    "tall ep": (correlated(60, 30), "ep"),
    "vamp": (correlated(150, 300), "vamp"),
}


@pytest.mark.filterwarnings("ignore::ampkit.ConvergenceWarning")
@pytest.mark.parametrize(
    "model", [{}, {"prior": SPARSE, "channel": channels.Gaussian(1e-3), "learn": False}]
)
@pytest.mark.parametrize("case", CASES)
def test_a_batch_agrees_with_its_problems_apart_whatever_their_neighbours(case, model):
    (A, solver), rng = CASES[case], np.random.default_rng(3)
    good = channels.Gaussian(1e-3).sample(A @ SPARSE.sample((A.shape[1], 5), rng=1), rng=2)
    noise, dense = rng.standard_normal(len(A)), A @ rng.standard_normal(A.shape[1])
    y = np.column_stack([0 * noise, 1e30 * good[:, 0], noise, dense, good])
    fit = ak.recover(A, y, solver=solver, max_iter=100, **model)
    assert np.isfinite(fit.x).all()
    assert fit.converged[4:].all()
    for k in range(4, 9):
        alone = ak.recover(A, y[:, k], solver=solver, max_iter=100, **model)
        assert fit.iterations[k] == alone.iterations
        np.testing.assert_allclose(fit.x[:, k], alone.x, atol=1e-6)
        assert fit.channel[k].var == pytest.approx(alone.channel.var, rel=1e-5)


def test_nan_is_placed_in_its_column():
    y = np.ones((50, 4))
    y[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"y must be finite, found nan at index \(7, 2\)"):
        ak.recover(CASES["small ep"][0], y)


def test_a_costly_batch_shares_one_factorisation(monkeypatch):
    A, calls, eigh = CASES["vamp"][0], [], np.linalg.eigh
    x = SPARSE.sample((300, 6), rng=1)
    y = channels.Gaussian(1e-4).sample(A @ x, rng=2)
    apart = ak.recover(A, y, SPARSE)
    monkeypatch.setattr(general, "MOST_EXACT_WORK", 3 * 150 * A.size)
    monkeypatch.setattr(np.linalg, "eigh", lambda gram: (calls.append(1), eigh(gram))[1])
    fit = ak.recover(A, y, SPARSE)
    assert (apart.solver, fit.solver, len(calls)) == ("ep", "vamp", 1)
    assert np.linalg.norm(fit.x - x) < 1.15 * np.linalg.norm(apart.x - x)


def test_conjugate_gradients_solve_each_problem_and_drop_those_that_are_done():
    rng, sizes = np.random.default_rng(0), []
    gram, shifts = np.cov(rng.standard_normal((40, 60))), np.array([0.01, 1, 100, 1])
    target = rng.standard_normal((4, 1, 40)) * np.array([1, 1, 1, 0])[:, None, None]

    def product(v, problems):
        sizes.append(len(v))
        return v @ gram + shifts[problems, None, None] * v

    residual = target - product(start := np.sign(target), np.arange(4))
    x = conjugate_gradients(product, start, residual, 200, least_residual=1e-18)
    expected = np.linalg.solve(gram + shifts[:, None, None] * np.eye(40), target.mT).mT
    np.testing.assert_allclose(x, expected, atol=1e-7)
    assert set(sizes) == {1, 2, 3, 4}
