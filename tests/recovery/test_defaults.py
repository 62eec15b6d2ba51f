"""recover(A, y), with nothing else said."""

import numpy as np
import pandas as pd
import pylops
import pytest
from matrices import MATRICES, correlated, iid, sparse_problem, twin_oracle
from problems import iterates, measure, mse
from scipy import fft, sparse
from scipy.sparse.linalg import aslinearoperator
from varied import trial

import ampkit as ak
from ampkit import channels, operators, priors
from ampkit.operators import base
from ampkit.operators.matrices import dense

SPARSE, NOISY = priors.BernoulliGaussian(0.1), channels.Gaussian(1e-4)


def decibels(estimate, truth):
    return 20 * np.log10(ak.relative_error(estimate, truth, align=False))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ampkit.ConvergenceWarning")
@pytest.mark.parametrize("name", MATRICES)
def test_within_four_decibels_of_the_oracle(name):
    """The benchmark of the same name takes 20 draws, at twice this size."""
    ours, oracles = [], []
    for seed in range(9):
        A, x, y, oracle = sparse_problem(MATRICES[name], seed, 250, 500)
        if name == "near twins":
            oracle = twin_oracle(A, x, y)
        ours.append(decibels(ak.recover(A, y).x, x))
        oracles.append(decibels(oracle, x))
    assert np.median(ours) - np.median(oracles) < 4


@pytest.mark.slow
def test_no_converged_result_lies_and_solvable_problems_converge():
    """The benchmark runs 2000."""
    trials = [trial(seed) for seed in range(200)]
    assert all(np.isfinite(t.fit.x).all() for t in trials)
    assert not [t.label for t in trials if t.fit.converged and t.mse > 10 * t.fit.predicted_mse]
    assert np.mean([t.fit.converged for t in trials if t.solvable]) >= 0.95


@pytest.mark.parametrize("name", ["iid", "zeros and ones", "ill conditioned", "mostly zero"])
@pytest.mark.parametrize(("n", "rho"), [(200, 0.1), (450, 1)])
def test_noiseless_sparse_and_dense_signals(name, n, rho):
    A, x, y, _ = sparse_problem(MATRICES[name], 0, n, 300, rho, snr=1e40)
    fit = ak.recover(A, y)
    assert fit.converged
    assert decibels(fit.x, x) < -80


@pytest.mark.parametrize("build", [iid, correlated])
@pytest.mark.parametrize("rho", [0.1, 1])
def test_intervals_cover(build, rho):
    covered = []
    for seed in range(10):
        A, x, y, _ = sparse_problem(build, seed, 250 if rho < 1 else 600, 400, rho, snr=1e3)
        low, high = ak.recover(A, y).interval(0.95)
        covered.append(np.mean((low <= x) & (x <= high)))
    assert 0.93 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize(
    "prior", [None, SPARSE, priors.NonNegative(0.1), priors.Discrete([0, 1], [0.9, 0.1])]
)
def test_the_probability_of_being_non_zero_is_calibrated(prior):
    truths, chances = [], []
    for seed in range(5):
        A = operators.gaussian(1500, 3000, dtype="f", rng=seed)
        x, y = measure(A, prior or SPARSE, channels.Gaussian(0.03), seed)
        truths.append(x)
        chances.append(ak.recover(A, y, prior).nonzero_probability)
    x, chance = np.ravel(truths), np.ravel(chances)
    assert np.mean(chance) == pytest.approx(np.mean(x != 0), rel=0.2)
    for group in (chance < 0.1, (chance >= 0.1) & (chance < 0.9), chance >= 0.9):
        assert np.mean(x[group] != 0) == pytest.approx(chance[group].mean(), abs=0.06)


@pytest.mark.parametrize("name", ["iid", "correlated and uneven"])
@pytest.mark.parametrize(("gain", "size"), [(1e6, 1), (3, 1e-6), (1e-12, 7)])
def test_rescaling_rescales_the_answer_and_nothing_else(name, gain, size):
    A, _, y, _ = sparse_problem(MATRICES[name], 0, 150, 300)
    fit, scaled = ak.recover(A, y), ak.recover(gain * A, gain * size * y)
    assert (scaled.solver, scaled.iterations) == (fit.solver, fit.iterations)
    assert ak.relative_error(scaled.x / size, fit.x, align=False) < 1e-7
    assert scaled.predicted_mse / size**2 == pytest.approx(fit.predicted_mse, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "solver", "reason"),
    [
        ("iid", "gamp", "look independent"),
        ("correlated", "ep", "do not look"),
        ("near twins", "ep", "do not look"),
    ],
)
def test_the_result_says_what_ran_and_why(name, solver, reason):
    A, _, y, _ = sparse_problem(MATRICES[name], 0, 150, 300)
    fit = ak.recover(A, y)
    assert fit.solver == solver
    assert reason in fit.reason
    assert fit.reason in str(fit)


def test_a_failure_is_handed_to_the_next_solver(monkeypatch):
    A, x, y, _ = sparse_problem(MATRICES["zeros and ones"], 0, 150, 300)
    monkeypatch.setattr(operators.Dense, "suits_gamp", True)
    fit = ak.recover(A, np.stack([y, 2 * y], axis=-1))
    assert fit.solver == "ep"
    assert "GAMP did not converge, so EP ran" in fit.reason
    assert decibels(fit.x[:, 1], 2 * x) < -35


def test_only_the_failed_problems_of_a_batch_are_retried():
    A, x, y, _ = sparse_problem(iid, 0, 150, 300)
    noise = np.random.default_rng(1).standard_normal(150)
    with pytest.warns(ak.ConvergenceWarning, match="1 of 2"):
        fit = ak.recover(
            A, np.stack([y, y + noise], -1), SPARSE, channels.Gaussian(3e-3), learn=False
        )
    np.testing.assert_allclose(
        fit.x[:, 0], ak.recover(A, y, SPARSE, channels.Gaussian(3e-3), learn=False).x
    )
    assert decibels(fit.x[:, 0], x) < -35


@pytest.mark.parametrize("solver", ["vamp", "ep"])
@pytest.mark.parametrize(
    ("n", "complex_matrix", "complex_signal"),
    [(30, False, False), (80, False, True), (30, True, True), (20, True, False)],
)
def test_a_gaussian_model_gives_the_exact_posterior(solver, n, complex_matrix, complex_signal):
    rng = np.random.default_rng(0)
    A = (
        correlated(rng, n, 50)
        * rng.lognormal(size=50)
        * (np.exp(6j * rng.random((n, 50))) if complex_matrix else 1)
    )
    prior, channel = priors.Gaussian(var=2, complex=complex_signal), channels.Gaussian(0.5)
    _, y = measure(operators.Dense(A), prior, channel)
    gram, pull = A.conj().T @ A / 0.5, A.conj().T @ y / 0.5
    if complex_matrix and not complex_signal:
        gram, pull = 2 * gram.real, 2 * pull.real
    covariance = np.linalg.inv(gram + np.eye(50) / 2)
    fit = ak.recover(
        A, y, prior, channel, learn=False, solver=solver, damping=0, tol=0, max_iter=200
    )
    np.testing.assert_allclose(fit.x, covariance @ pull, atol=1e-4)
    if solver == "ep":
        np.testing.assert_allclose(fit.var, covariance.diagonal().real, rtol=1e-3)


@pytest.mark.parametrize(
    ("channel", "delta"), [(channels.Gaussian(0.05), 0.6), (channels.Sign(0.01), 2)]
)
def test_vamp_follows_the_state_evolution_of_its_spectrum(channel, delta):
    n, errors = round(1200 * delta), []
    singular = np.geomspace(1, 0.05, min(n, 1200))
    singular *= (n / np.sum(singular**2)) ** 0.5
    for seed in range(6):
        left, right = (
            operators.haar(size, len(singular), rng=2 * seed + k).matrix
            for k, size in enumerate((n, 1200))
        )
        A = operators.Dense((left * singular) @ right.T * len(singular) / (n * 1200) ** 0.5)
        x, y = measure(A, priors.Binary(), channel, seed)
        errors.append(
            [mse(e, x) for e in iterates(A, y, priors.Binary(), channel, 3, solver="vamp")]
        )
    theory = ak.state_evolution(
        priors.Binary(), channel, delta, ensemble=ak.theory.Spectrum(singular), max_iter=3
    )
    np.testing.assert_allclose(np.mean(errors, axis=0), theory.mse, rtol=0.12)


@pytest.mark.parametrize("n", [250, 700])
def test_conjugate_gradients_match_the_factorisation(n, monkeypatch):
    A, x, y, _ = sparse_problem(correlated, 0, n, 500)
    exact = ak.recover(A, y, solver="vamp")
    monkeypatch.setattr(dense, "LARGEST_TO_FACTORISE", 0)
    monkeypatch.setattr(base, "_MOST_ENTRIES_TO_FORM", 0)
    fit = ak.recover(aslinearoperator(A), y, solver="vamp")
    assert fit.converged
    assert decibels(fit.x, x) == pytest.approx(decibels(exact.x, x), abs=1)


def test_a_very_ill_conditioned_matrix_keeps_its_small_singular_values():
    u, _, vt = np.linalg.svd(iid(np.random.default_rng(0), 120, 60), full_matrices=False)
    singular = np.geomspace(1, 1e-9, 60)
    found = operators.Dense(u * singular @ vt).factorise().eigenvalues
    np.testing.assert_allclose(np.sort(found)[::-1], singular**2, rtol=1e-5)


@pytest.mark.parametrize(
    "wrap",
    [
        sparse.coo_matrix,
        sparse.csc_array,
        aslinearoperator,
        pylops.MatrixMult,
        pd.DataFrame,
        np.ndarray.tolist,
        np.asmatrix,
        lambda A: (A.dot, A.T.dot),
    ],
    ids=lambda wrap: wrap.__name__,
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_every_kind_of_matrix(wrap):
    A, x, y, _ = sparse_problem(MATRICES["zeros and ones"], 0, 120, 200)
    fit = ak.recover(wrap(A.astype(float)), pd.Series(y))
    assert decibels(fit.x, x) == pytest.approx(
        decibels(ak.recover(A.astype(bool), y.tolist()).x, x), abs=0.5
    )


def test_a_table_of_mixed_columns_and_one_with_text():
    A, _, y, _ = sparse_problem(MATRICES["zeros and ones"], 0, 40, 60)
    table = pd.DataFrame(A).astype({0: bool, 1: float, 2: "Int64"})
    np.testing.assert_allclose(ak.recover(table, y).x, ak.recover(A, y).x)
    with pytest.raises(TypeError, match="holds 'control'"):
        ak.recover(table.assign(group="control"), y)


def test_a_wrong_adjoint_is_refused():
    with pytest.raises(ValueError, match="conjugate transpose"):
        ak.recover((fft.fft, fft.ifft), np.ones(64))
    with pytest.raises(ValueError, match="not linear"):
        ak.check_operator(operators.FromFunctions(np.tanh, np.tanh, 5))


@pytest.mark.parametrize("kind", [operators.Fourier, operators.DCT, operators.Hadamard])
@pytest.mark.parametrize("prior", [None, SPARSE])
def test_large_subsampled_transforms(kind, prior):
    rng = np.random.default_rng(0)
    A = kind((128, 128), rng.random((128, 128)) < 0.4) @ operators.Diagonal(
        rng.choice([-1, 1], (128, 128))
    )
    x, y = measure(A, SPARSE, NOISY)
    fit = ak.recover(A, y, prior)
    assert (fit.solver, fit.converged) == ("vamp", True)
    assert mse(fit.x, x) == pytest.approx(fit.predicted_mse, rel=0.25)
    assert decibels(fit.x, x) < -29


def test_a_large_sparse_matrix_and_a_large_deconvolution():
    rng = np.random.default_rng(0)
    A = sparse.random_array((6000, 12000), density=0.004, rng=rng)
    for operator in (operators.as_operator(A), operators.Convolution([[[1, 0.8, 0.4]]], 20000)):
        x, y = measure(operator, SPARSE, NOISY)
        fit = ak.recover(operator, y)
        assert fit.converged
        assert mse(fit.x, x) < 3 * fit.predicted_mse < 1e-3


@pytest.mark.parametrize("name", ["zeros and ones", "ill conditioned", "correlated and uneven"])
def test_the_spectral_start_beyond_iid_matrices(name):
    A, x, y, _ = sparse_problem(MATRICES[name], 0, 1200, 300, rho=1, snr=1e40)
    estimate = ak.spectral(A, abs(y), channels.Magnitude())
    assert estimate.overlap == pytest.approx(ak.overlap(A @ estimate.x, y), abs=0.1)
    fit = ak.recover(A, abs(y), channel=channels.Magnitude())
    assert fit.converged
    assert ak.relative_error(fit.x, x) < 2e-4


def test_vamp_carries_on_when_the_denoiser_is_less_sure_than_its_input():
    assert SPARSE.moments(0.3 / 0.01, 1 / 0.01)[1] / 0.01 == pytest.approx(2.7, abs=0.05)
    fit = ak.recover(
        np.eye(40),
        np.full(40, 0.3),
        SPARSE,
        channels.Gaussian(0.01),
        learn=False,
        solver="vamp",
        tol=0,
        max_iter=30,
    )
    np.testing.assert_allclose(fit.x, SPARSE.moments(30.0, 100.0)[0], rtol=0.01)


def test_a_complex_array_is_treated_by_its_dtype():
    A, x, y, _ = sparse_problem(iid, 0, 150, 300)
    fit = ak.recover(A + 0j, y + 0j)
    assert fit.x.dtype == np.complex128
    assert fit.converged
    assert decibels(fit.x, x) < -35


def test_a_sparse_input_to_a_measured_fibre(shared_data):
    matrix = np.load(shared_data("fibre/TM_modes_5.0.npz"))["TM_corr_modes"]
    errors = []
    for seed in range(9):
        rows = np.random.default_rng(seed).choice(110, 66, replace=False)
        A = operators.Dense(matrix[rows])
        x = priors.BernoulliGaussian(0.08, complex=True).sample(110, rng=seed)
        fit = ak.recover(
            A, channels.Gaussian(1e-4 * np.mean(abs(A @ x) ** 2)).sample(A @ x, rng=seed)
        )
        assert mse(fit.x, x) < 10 * fit.predicted_mse
        errors.append(decibels(fit.x, x))
    assert np.median(errors) < -30
