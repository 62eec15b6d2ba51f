"""The sampler over supports, against sums over every support and against quadrature."""

import itertools

import numpy as np
import pytest
from problems import mse
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator
from scipy.special import softmax

import ampkit as ak
from ampkit import channels, priors
from ampkit.solvers.sampling import ensemble

SAMPLED = "supports were sampled"


def blur(size, width=1.5):
    return linalg.toeplitz(np.exp(-0.5 * (np.arange(size) / width) ** 2))


def spikes(A, seed, share=0.08, noise=0.01):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=A.shape[1]) * (rng.random(A.shape[1]) < share)
    return x, A @ x + noise * rng.normal(size=A.shape[0])


def enumerated(A, y, rho, mean, noise):
    """The posterior's mean, variances and chances of being non-zero, under a slab of variance 1."""
    supports = np.array(list(itertools.product([0, 1], repeat=A.shape[1])))
    half, logs, means, squares = (1 if np.iscomplexobj(y) else 0.5), [], [], []
    for on in supports:
        B = A * on
        inverse, rest = np.linalg.inv(B @ B.conj().T + np.diag(noise)), y - B.sum(axis=1) * mean
        fit = np.linalg.slogdet(inverse)[1] - (rest.conj() @ inverse @ rest).real
        logs.append(half * fit + np.log(np.where(on, rho, 1 - rho)).sum())
        means.append(on * mean + B.conj().T @ inverse @ rest)
        squares.append(abs(means[-1]) ** 2 + on - np.diag(B.conj().T @ inverse @ B).real)
    weights = softmax(logs)
    return weights @ means, weights @ squares - abs(weights @ means) ** 2, weights @ supports


@pytest.fixture
def long_chains(monkeypatch):
    monkeypatch.setattr(ensemble, "_DRAWS", 400)


@pytest.mark.usefixtures("long_chains")
@pytest.mark.parametrize("kind", ["real", "complex", "side information"])
def test_it_finds_the_posterior_of_all_supports(kind):
    rng, A = np.random.default_rng(0), blur(10, 2.5)
    x, rho, mean, weights = np.eye(10)[3] - 0.7 * np.eye(10)[6], 0.2, 0.0, np.ones(10)
    noise = 0.1 * rng.normal(size=10)
    if kind == "complex":
        A, x = A * np.exp(1j * np.add.outer(rng.random(10), range(10))), x * (0.6 + 0.8j)
    elif kind == "side information":
        rho, mean, weights = rng.uniform(0.05, 0.5, 10), 0.5, rng.uniform(0.5, 2, 10)
    y, prior = A @ x + noise, priors.BernoulliGaussian(rho, mean, complex=kind == "complex")
    fit = ak.recover(A, y, prior, channels.Gaussian(0.01), weights=weights, learn=False)
    exact, var, chances = enumerated(A, y, rho, mean, 0.01 / weights)
    assert SAMPLED in fit.reason
    assert mse(fit.x, exact) < 0.02 * var.mean()
    assert fit.predicted_mse == pytest.approx(var.mean(), rel=0.15)
    np.testing.assert_allclose(fit.nonzero_probability, chances, atol=0.07)


@pytest.mark.usefixtures("long_chains")
def test_the_non_negative_prior_is_exact():
    A, y = blur(3, 3.0), np.array([1.0, 1.2, 0.8])
    prior, rng = priors.NonNegative(0.4, 0.7), np.random.default_rng(0)
    draws = prior.sample((400_000, 3), rng)
    weights = softmax(-np.square(y - draws @ A.T).sum(axis=1) / 0.1)
    fit = ak.recover(A, y, prior, channels.Gaussian(0.05), learn=False)
    assert SAMPLED in fit.reason
    assert fit.sample(100, rng=0).min() == 0
    np.testing.assert_allclose(fit.x, weights @ draws, atol=0.05)
    np.testing.assert_allclose(fit.nonzero_probability, weights @ (draws > 0), atol=0.05)


def test_blurred_spikes_in_every_form():
    A = blur(120)
    x, y = spikes(A, 3)
    fits = [ak.recover(form(A), y) for form in (np.array, sparse.csr_array, aslinearoperator)]
    for fit in fits:
        assert fit.converged
        assert mse(fit.x, x) < min(1e-4, 10 * fit.predicted_mse)
        assert mse(fit.x, fits[0].x) < 0.2 * fit.predicted_mse
    np.testing.assert_array_equal(ak.recover(A, y).x, fits[0].x)
    assert SAMPLED not in ak.recover(A, y, solver="ep").reason


def test_incoherent_columns_are_not_sampled():
    A = np.random.default_rng(0).normal(size=(80, 90))
    assert SAMPLED not in ak.recover(A, spikes(A, 0)[1]).reason


def test_a_quantised_blur_with_an_intercept():
    A, channel = blur(80), channels.Quantizer.uniform(7, 4.0)
    x, z = spikes(A, 1, noise=0)
    fit = ak.recover(A, channel.sample(z + 0.5, rng=0), channel=channel, covariates=np.ones(80))
    assert SAMPLED in fit.reason
    assert fit.covariate_coef[0] == pytest.approx(0.5, abs=0.03)
    assert mse(fit.x, x) < min(0.01 * np.mean(x**2), 5 * fit.predicted_mse)


@pytest.fixture(scope="module")
def copies():
    """Columns 0 to 9 are equal. One of them has an effect, as have columns 30 and 50."""
    rng = np.random.default_rng(0)
    A = rng.normal(size=(150, 60))
    A[:, 1:10] = A[:, :1]
    y = A[:, [0, 30, 50]].sum(axis=1) + 0.5 * rng.normal(size=150)
    return A, y, ak.recover(A, y)


def test_equal_columns_share_an_effect_and_a_credible_set(copies):
    fit = copies[2]
    assert fit.x[:10] == pytest.approx(0.1, rel=0.2)
    assert np.ptp(fit.x[:10]) == 0
    assert sorted(sorted(each) for each in fit.credible_sets()) == [list(range(10)), [30], [50]]
    draws = fit.sample(50, rng=0)
    assert draws.shape == (50, 60)
    assert draws[:, :10].sum(axis=1) == pytest.approx(1, abs=0.25)


def test_draws_are_saved(copies, tmp_path):
    fit = copies[2]
    fit.save(tmp_path / "fit.npz")
    loaded = ak.load(tmp_path / "fit.npz")
    np.testing.assert_array_equal(loaded.sample(5, rng=1), fit.sample(5, rng=1))
    assert str(loaded.credible_sets(0.9)) == str(fit.credible_sets(0.9))


def test_a_batch_with_a_support(copies):
    A, y, _ = copies
    fit = ak.recover(A, np.c_[y, -y], support=np.arange(60) > 4)
    assert fit.sample(3, rng=0).shape == (3, 60, 2)
    for sets in fit.credible_sets():
        assert sorted(sorted(each) for each in sets) == [list(range(5, 10)), [30], [50]]
    assert not fit.nonzero_probability[:5].any()


@pytest.mark.parametrize(
    "prior", [priors.BernoulliGaussian(0.2), priors.NonNegative(0.2), priors.Discrete([0, 1, 3])]
)
def test_draws_without_the_sampler_have_the_posteriors_moments(prior):
    A, channel = ak.operators.gaussian(300, 150, rng=0), channels.Gaussian(0.3)
    y = channel.sample(A @ prior.sample(150, rng=1), rng=2)
    fit = ak.recover(A, y, prior, channel, learn=False)
    draws = fit.sample(400, rng=0)
    assert mse(draws.mean(axis=0), fit.x) < 0.01 * fit.predicted_mse
    assert draws.var(axis=0).mean() == pytest.approx(fit.predicted_mse, rel=0.05)
    assert mse(np.mean(draws != 0, axis=0), fit.nonzero_probability) < 0.03**2
    assert len(fit.credible_sets()) == np.sum(fit.nonzero_probability >= 0.95)


def test_real_genotypes(shared_data):
    data = np.load(shared_data("genotypes/N3finemapping.npz"))
    X, y, effects = data["X"] - data["X"].mean(axis=0), data["Y"][:, 0], data["true_coef"][:, 0]
    sets = ak.recover(X, y - y.mean()).credible_sets()
    assert len(sets) >= 2
    assert all(effects[each].any() and len(each) < 60 for each in sets)
