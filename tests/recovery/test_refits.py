"""Data on which learning alone would collapse, and residuals that do not fit the model."""

import numpy as np
import pytest
from problems import mse
from scipy import linalg, signal

import ampkit as ak
from ampkit import channels, operators, priors


def spikes(rng, size, share=0.1):
    return rng.normal(size=size) * (rng.random(size) < share)


def test_a_polynomial_in_its_own_units(tmp_path):
    rng, x = np.random.default_rng(5), np.array([30, 2, -0.01, 2e-5])
    A = np.vander(rng.uniform(0, 300, 60), 4, increasing=True)
    y = A @ x + 0.5 * rng.normal(size=60)
    fit, errors = ak.recover(A, y), 0.5 * np.linalg.norm(np.linalg.pinv(A), axis=1)
    assert np.all(abs(fit.x - np.linalg.lstsq(A, y)[0]) < errors)
    assert fit.var**0.5 == pytest.approx(errors, rel=0.4)
    fit.save(tmp_path / "fit.npz")
    np.testing.assert_array_equal(ak.load(tmp_path / "fit.npz").interval(), fit.interval())


def test_a_wide_table_in_its_own_units():
    rng = np.random.default_rng(0)
    units, effects = 10 ** rng.uniform(-3, 3, 200), spikes(rng, 200)
    A = rng.normal(size=(120, 200))
    fit = ak.recover(A * units, A @ effects + 0.05 * rng.normal(size=120))
    assert ak.relative_error(fit.x * units, effects, align=False) < 0.02


@pytest.mark.parametrize("bright", [[1e5], [3e6, -1e6, 2e6]])
def test_bright_sources_hide_nothing(bright):
    rng = np.random.default_rng(0)
    A, x = rng.normal(size=(400, 200)), spikes(rng, 200)
    x[: len(bright)] = bright
    y = A @ x + 0.01 * rng.normal(size=400)
    assert mse(ak.recover(A, y).x, x) < mse(np.linalg.lstsq(A, y)[0], x)


def test_a_bright_source_costs_a_wide_problem_nothing():
    rng = np.random.default_rng(10)
    A, x, bright = rng.normal(size=(150, 300)), spikes(rng, 300), 1e6 * np.eye(300)[3]
    y = A @ x + 0.01 * rng.normal(size=150)
    assert mse(ak.recover(A, y + A @ bright).x, x + bright) < 1.5 * mse(ak.recover(A, y).x, x)


@pytest.mark.parametrize("transform", [operators.DCT, operators.Fourier])
def test_an_offset_that_one_reading_sees(transform):
    rng = np.random.default_rng(1)
    keep = np.r_[True, rng.random(255) < 0.5]
    A, x = transform((256,), keep).to_dense(), 20 + spikes(rng, 256, 0.06)
    fit = ak.recover(A, A @ x + 0.01 * rng.normal(size=keep.sum()))
    assert mse(fit.x, x) < min(2e-4, 5 * fit.predicted_mse)
    assert fit.covariate_coef is None


def test_a_dense_signal_is_not_left_in_the_noise():
    rng, A = np.random.default_rng(0), np.tril(linalg.toeplitz(0.6 ** np.arange(200)))
    x = rng.normal(size=200)
    assert ak.relative_error(ak.recover(A, A @ x).x, x) < 1e-3


def test_a_small_exact_fit_knows_it():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(12, 4))
    assert ak.recover(A, A @ [3, 1, -2, 0.5] + 0.01 * rng.normal(size=12)).predicted_mse < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_selects_nothing(seed):
    rng = np.random.default_rng(seed)
    fit = ak.recover(rng.normal(size=(100, 1000)), rng.normal(size=100))
    assert fit.nonzero_probability.mean() < 0.5
    assert not fit.credible_sets()


def test_a_dense_signal_is_non_zero_where_it_shows():
    rng = np.random.default_rng(0)
    A, x = rng.normal(size=(300, 100)), rng.normal(size=100)
    fit = ak.recover(A, A @ x + 0.1 * rng.normal(size=300))
    assert fit.nonzero_probability[abs(x) > 0.05].min() > 0.99


@pytest.mark.parametrize("size", [3, 1e4])
def test_outliers_are_fitted_robustly_unless_a_channel_is_named(size):
    rng = np.random.default_rng(0)
    A, x = rng.normal(size=(250, 300)), spikes(rng, 300)
    clean = A @ x + 0.05 * rng.normal(size=250)
    y = clean + size * spikes(rng, 250, 0.05)
    fit, best = ak.recover(A, y), ak.recover(A, clean)
    assert isinstance(fit.channel, channels.Robust)
    assert isinstance(best.channel, channels.Gaussian)
    assert mse(fit.x, x) < 2 * mse(best.x, x)
    assert isinstance(ak.recover(A, y, channel=channels.Gaussian()).channel, channels.Gaussian)


def test_a_complex_signal_under_a_real_prior_is_noticed():
    rng, prior = np.random.default_rng(0), priors.BernoulliGaussian(0.1)
    A, x = rng.normal(size=(200, 600)).view(complex), spikes(rng, 300)
    noise = 0.1 * rng.normal(size=400).view(complex)
    assert ak.recover(A, A @ x + noise, prior).converged
    with pytest.warns(ak.ConvergenceWarning, match="residuals"):
        ak.recover(A, A @ (x * np.exp(2j * np.pi * rng.random(300))) + noise, prior)


def test_correlated_noise_widens_the_error():
    A, true, claimed = np.repeat(np.eye(20), 30, axis=0)[:-1], 0, 0
    A[::7] += 0.3 * np.roll(A[::7], 1, axis=1)
    for rng in map(np.random.default_rng, range(10)):
        x = rng.normal(size=20)
        fit = ak.recover(A, A @ x + signal.lfilter([0.06], [1, -0.8], rng.normal(size=599)))
        true, claimed = true + mse(fit.x, x), claimed + fit.predicted_mse
    assert 0.5 < true / claimed < 2  # it would be 10 for white noise of the same size
