"""Weights for the readings, covariates, and priors with a parameter for each entry."""

import json

import numpy as np
import pytest
from problems import measure, mse
from scipy import optimize, sparse, special
from skimage import data, transform
from typer.testing import CliRunner

import ampkit as ak
from ampkit import channels, layers, operators, priors
from ampkit.cli import app

SPARSE, NOISE = priors.BernoulliGaussian(0.1), channels.Gaussian(0.01)
SOLVERS = pytest.mark.parametrize("solver", ["gamp", "vamp", "ep"])
SETTLED = {"learn": False, "tol": 0, "max_iter": 120, "damping": 0.3}
A = operators.gaussian(150, 200, rng=0).matrix
RNG = np.random.default_rng(0)
WEIGHTS, COUNTS = 10 ** RNG.uniform(2, 5, 150), RNG.integers(0, 4, 150)
COLUMNS = np.c_[RNG.normal(50, 5, 150), np.ones(150), A[:, :20].sum(axis=1)]
COEF = np.array([0.1, 1e3, -1])


def uneven(z, weights, seed=2):
    return z + np.random.default_rng(seed).standard_normal(z.shape) / np.sqrt(weights)


@pytest.mark.parametrize(
    ("prior", "channel"), [(SPARSE, NOISE), (priors.Gaussian(), channels.Poisson("log"))]
)
def test_integer_weights_agree_with_repeated_rows(prior, channel):
    _, y = measure(operators.Dense(A), prior, channel)
    options = SETTLED | {"solver": "ep", "max_iter": 40}
    fit = ak.recover(A, y, prior, channel, weights=COUNTS, **options)
    repeated = ak.recover(A.repeat(COUNTS, 0), y.repeat(COUNTS), prior, channel, **options)
    # EP takes each copy of a count apart, so that is the same only to its accuracy.
    tolerance = 1e-5 if channel.is_linear else 0.02
    assert ak.relative_error(fit.x, repeated.x, align=False) < tolerance
    assert fit.predicted_mse == pytest.approx(repeated.predicted_mse, rel=tolerance)


@SOLVERS
def test_weights_and_arrays_give_the_gaussian_posterior_mean(solver):
    rng = np.random.default_rng(1)
    mean, var, y = rng.normal(size=200), rng.uniform(0.5, 2, 200), rng.normal(size=150)
    weights, prior = COUNTS * 30.0, priors.Gaussian(mean, var)
    fit = ak.recover(A, y, prior, channels.Gaussian(3), weights=weights, solver=solver, **SETTLED)
    stiffness = (A.T * weights / 3) @ A + np.diag(1 / var)
    exact = np.linalg.solve(stiffness, A.T @ (weights * y) / 3 + mean / var)
    np.testing.assert_allclose(fit.x, exact, atol=1e-5)


@SOLVERS
def test_the_noise_of_unit_weight_is_learned(solver):
    x = SPARSE.sample(200, rng=1)
    y = uneven(A @ x, WEIGHTS / 5)
    fit = ak.recover(A, y, weights=WEIGHTS, solver=solver)
    assert fit.converged
    assert fit.channel.var == pytest.approx(5, rel=0.35)
    signals = SPARSE.sample((200, 8), rng=2)
    readings = np.stack([uneven(z, WEIGHTS / 5, seed) for seed, z in enumerate((A @ signals).T)], 1)
    fits = ak.recover(A, readings, weights=WEIGHTS, solver=solver)
    assert fits.predicted_mse.mean() == pytest.approx(mse(fits.x, signals), rel=0.3)
    assert mse(fit.x, x) < 0.2 * mse(ak.recover(A, y, solver=solver).x, x)
    scaled = ak.recover(A, y, weights=WEIGHTS * 1e-9, solver=solver)
    np.testing.assert_allclose(scaled.x, fit.x, atol=1e-7)


def test_no_weight_is_a_mask():
    _, y = measure(operators.Dense(A), SPARSE, NOISE)
    y[COUNTS == 0] = np.nan
    fit, masked = ak.recover(A, y, weights=COUNTS > 0), ak.recover(A, y, mask=COUNTS > 0)
    np.testing.assert_allclose(fit.x, masked.x, atol=1e-9)


def _network(size):
    return priors.Network(priors.Gaussian(), [layers.ReLU(operators.gaussian(200, size, rng=3))])


@pytest.mark.parametrize(
    ("prior", "channel", "shape"),
    [
        (SPARSE, channels.Sign(1e-3), (200,)),
        (SPARSE, channels.Clipped(-0.4, 0.4, 1e-3), (200,)),
        (priors.Gaussian(), channels.Magnitude(1e-3), (200,)),
        (priors.RowSparse(0.1, 0.5 + np.eye(2)), NOISE, (200, 2)),
        (_network(5), NOISE, (200,)),
        (_network(100), NOISE, (200,)),
    ],
    ids=["signs", "clipped", "phaseless", "rows", "latent", "layers"],
)
def test_weights_help_under_other_channels_and_priors(prior, channel, shape):
    B, x = operators.gaussian(800, 200, rng=0), prior.sample(shape, rng=1)
    weights = np.where(np.arange(800) % 2, 1, 0.01)
    z = uneven((B @ x).T, weights / channel.var).T
    y = channel.with_parameters(var=0.0).sample(z)
    fit, plain = (ak.recover(B, y, prior, channel, weights=w) for w in (weights, None))
    assert fit.converged
    assert ak.relative_error(fit.x, x) < 0.6 * ak.relative_error(plain.x, x)


def test_weights_under_coloured_aliasing():
    image = transform.resize(data.camera() / 255, (64, 64))
    B = operators.DCT((64, 64), np.add.outer(*[np.arange(64)] * 2) < 62)
    weights = np.where(np.arange(B.shape[0]) % 5, 1e3, 30)
    y = uneven(B @ image, weights)
    fit, plain = (ak.recover(B, y, priors.Wavelet(), weights=w) for w in (weights, None))
    assert "subband" in fit.reason
    assert mse(fit.x, image) < 0.6 * mse(plain.x, image)
    assert fit.channel.var == pytest.approx(1, rel=0.2)


@SOLVERS
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_covariates_are_those_of_generalised_least_squares(solver, form):
    prior = priors.Gaussian(var=0.1)
    y = uneven(A @ prior.sample(200, rng=1) + COLUMNS @ COEF, WEIGHTS / 100)
    options = SETTLED | {"weights": WEIGHTS, "covariates": COLUMNS, "solver": solver}
    fit = ak.recover(form(A), y, prior, channels.Gaussian(100), **options | {"max_iter": 300})
    inverse = np.linalg.inv(0.1 * A @ A.T + np.diag(100 / WEIGHTS))
    covariance = np.linalg.inv(COLUMNS.T @ inverse @ COLUMNS)
    coef, deviation = covariance @ COLUMNS.T @ inverse @ y, np.sqrt(covariance.diagonal())
    np.testing.assert_allclose((fit.covariate_coef - coef) / deviation, 0, atol=0.01)
    np.testing.assert_allclose(fit.covariate_var, deviation**2, rtol=0.03)
    np.testing.assert_allclose(fit.x, 0.1 * A.T @ inverse @ (y - COLUMNS @ coef), atol=1e-3)
    assert fit.predicted_mse == pytest.approx(fit.var.mean())


def test_covariates_under_a_logistic_channel_are_the_likeliest():
    rng = np.random.default_rng(0)
    B, C = operators.gaussian(2000, 20, rng=0), np.c_[np.ones(2000), rng.normal(3, 2, 2000)]
    y = channels.Logistic().sample(C @ [-3, 0.4], rng)
    fit = ak.recover(
        B, y, priors.Gaussian(var=1e-6), channels.Logistic(), covariates=C, learn=False
    )
    best = optimize.minimize(lambda coef: np.logaddexp(0, -y * (C @ coef)).sum(), [0, 0]).x
    chance = special.expit(C @ best)
    var = np.linalg.inv((C.T * chance * (1 - chance)) @ C).diagonal()
    np.testing.assert_allclose((fit.covariate_coef - best) / var**0.5, 0, atol=0.2)
    np.testing.assert_allclose(fit.covariate_var, var, rtol=0.05)


def test_a_covariates_interval_covers():
    x = SPARSE.sample((200, 400), rng=1)
    fit = ak.recover(A, NOISE.sample(A @ x + (COLUMNS @ COEF)[:, None], rng=2), covariates=COLUMNS)
    low, high = fit.covariate_interval()
    assert 0.93 < np.mean((low < COEF[:, None]) & (COEF[:, None] < high)) < 0.97
    errors = (fit.covariate_coef - COEF[:, None]) / np.sqrt(fit.covariate_var)
    assert np.all(abs(errors.mean(axis=1)) < 3 / 400**0.5)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.filterwarnings("ignore::ampkit.ConvergenceWarning")
def test_an_intercepts_interval_allows_for_the_unknown_scale_of_x(is_complex):
    B, channel = operators.gaussian(400, 300, complex=is_complex, rng=0), channels.Probit(0.3)
    x = priors.BernoulliGaussian(0.1, var=5, complex=is_complex).sample((300, 100), rng=1)
    intercept = 1 - 0.5j * is_complex if is_complex else 1
    y = channel.sample(B @ x + intercept, rng=2)
    fit = ak.recover(B, y, None, channel, covariates=np.ones(400), learn=False, solver="gamp")
    assert 0.4 < np.mean(abs(fit.covariate_coef - intercept) ** 2 / fit.covariate_var) < 1.5


def test_an_indicator_of_one_reading_takes_its_residual():
    _, y = measure(operators.Dense(A), SPARSE, NOISE)
    fit = ak.recover(A, y + np.eye(150)[0], covariates=np.eye(150)[0])
    assert fit.covariate_coef[0] == pytest.approx(y[0] + 1 - A[0] @ fit.x, abs=0.02)


def test_covariates_do_not_spread_an_outlier():
    x, y = measure(operators.Dense(A), SPARSE, channels.Gaussian(1e-4))
    y[0] = 1e9
    fit = ak.recover(A, y + 3, None, channels.Robust(), covariates=np.ones(150))
    assert fit.covariate_coef[0] == pytest.approx(3, abs=0.005)
    assert mse(fit.x, x) < 1e-4


def test_covariates_count_only_where_y_was_observed():
    _, y = measure(operators.Dense(A), SPARSE, NOISE)
    seen = np.arange(150) % 3 > 0
    fit = ak.recover(A, y, covariates=np.where(seen[:, None], COLUMNS, np.nan), mask=seen)
    expected = ak.recover(A[seen], y[seen], covariates=COLUMNS[seen])
    assert np.all(abs(fit.covariate_coef - expected.covariate_coef) < 0.3 * fit.covariate_var**0.5)
    for mask in (np.c_[seen, seen], np.c_[seen, seen | True]):
        with pytest.raises(ValueError, match=r"covariate 1 .* on the observed readings"):
            ak.recover(A, np.c_[y, y], covariates=np.c_[np.ones(150), ~seen], mask=mask)


def test_a_stack_takes_the_weights_of_one_problem():
    stack, y = operators.Stack(np.stack([A, -A])), np.stack([uneven(A[:, 0], WEIGHTS)] * 2)
    one, each = (ak.recover(stack, y, weights=w) for w in (WEIGHTS, np.stack([WEIGHTS] * 2)))
    np.testing.assert_array_equal(one.x, each.x)


def side_information(seed):
    chances = np.where(np.random.default_rng(seed).random(200) < 0.5, 0.9, 0.0)
    return chances, priors.BernoulliGaussian(chances).sample(200, rng=seed)


@SOLVERS
def test_a_chance_for_each_entry_is_held_and_helps(solver):
    chances, x = side_information(1)
    y = channels.Gaussian(1e-4).sample(A[:120] @ (5 * x), rng=2)
    fit = ak.recover(A[:120], y, priors.BernoulliGaussian(chances), solver=solver)
    assert fit.converged
    assert ak.relative_error(fit.x, 5 * x) < 0.02
    assert fit.prior.var == pytest.approx(25, rel=0.4)
    np.testing.assert_array_equal(fit.prior.rho, chances)
    assert not fit.nonzero_probability[chances == 0].any()


def test_symbols_with_their_own_probabilities_match_a_sum_over_strings():
    rng, symbols = np.random.default_rng(0), np.array([-1.0, 0, 1])
    B, chances = rng.normal(size=(4, 3)), rng.dirichlet([1, 1, 1], 3)
    y = channels.Gaussian(0.3).sample(B @ [1, 0, -1], rng)
    fit = ak.recover(B, y, priors.Discrete(symbols, chances), channels.Gaussian(0.3), learn=False)
    strings = np.indices((3, 3, 3)).reshape(3, -1).T
    weights = chances[np.arange(3), strings].prod(axis=1)
    weights *= np.exp(-np.sum((y - symbols[strings] @ B.T) ** 2, axis=1) / 0.6)
    np.testing.assert_allclose(fit.x, weights @ symbols[strings] / weights.sum(), atol=1e-3)


def test_all_three_in_a_batch_a_stack_and_a_saved_result(tmp_path):
    chances, x = (np.stack(v, axis=-1) for v in zip(*map(side_information, (1, 2)), strict=True))
    weights = np.c_[WEIGHTS, WEIGHTS[::-1]]
    y = uneven(A @ x + (COLUMNS @ COEF)[:, None], weights)

    def solve(A, y, chances, weights, **options):
        prior = priors.BernoulliGaussian(chances)
        return ak.recover(A, y, prior, weights=weights, covariates=COLUMNS, solver="ep", **options)

    batch, seen = solve(A, y, chances, weights), []
    alone = solve(A, y[:, 1], chances[:, 1], weights[:, 1], callback=seen.append)
    stack = solve(operators.Stack([A, A]), y.T, chances.T, weights.T)
    inside = solve(A, y[:, 1], chances[:, 1], weights[:, 1], support=chances[:, 1] > 0, init=alone)
    np.testing.assert_array_equal(seen[-1].x, alone.x)
    assert ak.relative_error(alone.x, x[:, 1]) < 0.05
    assert ak.relative_error(inside.x, alone.x) < 0.01
    for name in ("x", "covariate_coef", "covariate_var", "nonzero_probability"):
        for found in (getattr(batch, name)[:, 1], getattr(stack, name)[1]):
            np.testing.assert_allclose(found, getattr(alone, name), rtol=0.01, atol=2e-3)
    for fit in (batch, stack, inside):
        fit.save(tmp_path / "fit.npz")
        loaded = ak.load(tmp_path / "fit.npz")
        np.testing.assert_array_equal(loaded.covariate_interval(), fit.covariate_interval())
        np.testing.assert_array_equal(loaded.interval(), fit.interval())
        prior = loaded.prior if fit is inside else loaded.prior[1]
        np.testing.assert_array_equal(prior.rho, chances[:, 1])


def test_all_three_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chances, x = side_information(1)
    y = uneven(A @ x + COLUMNS @ COEF, WEIGHTS)
    for name, values in {"A": A, "y": y, "w": WEIGHTS, "C": COLUMNS[:, ::2], "p": chances}.items():
        np.savetxt(f"{name}.csv", values, delimiter=",")
    words = "recover A.csv y.csv --weights w.csv --covariates C.csv --intercept --json - --prior"
    done = CliRunner().invoke(app, [*words.split(), "bernoulli-gaussian:rho=@p.csv", "-o", "x.npy"])
    prior, columns = priors.BernoulliGaussian(chances), COLUMNS[:, [1, 0, 2]]
    fit = ak.recover(A, y, prior, weights=WEIGHTS, covariates=columns)
    np.testing.assert_allclose(np.load("x.npy"), fit.x, atol=1e-9)
    np.testing.assert_allclose(json.loads(done.stdout)["covariate_coef"], fit.covariate_coef)
    done = CliRunner().invoke(app, [*words.split(), "groups:labels=@p.csv", "-o", "p.csv"])
    assert done.exit_code == 2
    assert "would overwrite" in done.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.ones(149)}, r"weights must have y's shape \(150,\)"),
        ({"weights": -WEIGHTS}, "weights must not be negative"),
        ({"weights": WEIGHTS * np.nan}, "weights must be finite"),
        ({"weights": 0 * WEIGHTS}, "at least one entry"),
        ({"covariates": COLUMNS.T}, r"covariates must have the shape \(150,\)"),
        ({"covariates": COLUMNS * np.inf}, "covariates must be finite"),
        ({"covariates": COLUMNS[:, [0, 1, 0]]}, "covariate 2 .* is zero or a combination"),
        ({"covariates": COLUMNS, "prior": _network(5)}, "covariates need a prior on single"),
        ({"prior": priors.Gaussian(np.ones(150))}, r"mean must be a number or have x's shape"),
        ({"prior": priors.Gaussian(np.ones(200)), "learn": {"prior.mean"}}, "each name in learn"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        ak.recover(A, np.ones(150), **options)
