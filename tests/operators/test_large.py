"""Matrices that are used as stored: memory maps, HDF5, narrow types and Dask without a cluster."""

import pickle
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

import ampkit as ak
from ampkit import channels, files, operators, priors
from ampkit.cli import app
from ampkit.compute.linalg import matrix as passes
from ampkit.compute.stored import storage
from ampkit.files import hdf5, npy
from ampkit.operators import convert
from ampkit.operators.matrices.streamed import Panelled
from ampkit.sklearn import AMPRegressor

N, D = 301, 403
PRIOR = priors.BernoulliGaussian(0.1)


@pytest.fixture(autouse=True)
def small_panels(monkeypatch):
    """Stream small matrices, in several panels. The kernels still wait for large ones."""
    monkeypatch.setattr(convert, "LEAST_TO_STREAM", 1)
    monkeypatch.setattr(storage, "COPIED_BYTES", 2**17)
    monkeypatch.setattr(storage, "MOST_BYTES", 2**19)


def problem(batch=(), dtype=float):
    rng = np.random.default_rng(0)
    A = operators.gaussian(N, D, dtype=dtype, rng=rng).matrix
    x = PRIOR.sample((D, *batch), rng=rng)
    return A, x, A @ x + 0.01 * rng.standard_normal((N, *batch))


def mapped(A, path):
    np.save(path / "A.npy", A)
    return np.load(path / "A.npy", mmap_mode="r")


def dataset(A, path, matlab=False, **layout):
    with h5py.File(path / "A.mat", "w", userblock_size=512) as file:
        values = A.T if matlab else A
        if matlab and np.iscomplexobj(A):
            values = values.copy().view([("real", float), ("imag", float)])
        stored = file.create_dataset("A", data=values, **layout)
        if matlab:
            stored.attrs["MATLAB_class"] = np.bytes_("double")
    if matlab:
        with open(path / "A.mat", "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return h5py.File(path / "A.mat")["A"]


ROUTES = {
    "map": mapped,
    "map, Fortran": lambda A, p: mapped(np.asfortranarray(A), p),
    "map, big-endian": lambda A, p: mapped(A.astype(A.dtype.newbyteorder(">")), p),
    "map, strided": lambda A, p: mapped(A.repeat(2, axis=1), p)[:, ::2],
    "hdf5": dataset,
    "hdf5, big-endian": lambda A, p: dataset(A.astype(A.dtype.newbyteorder(">")), p, chunks=True),
    "hdf5, compressed": lambda A, p: dataset(A, p, chunks=(30, 100), compression="lzf"),
    "hdf5, by columns": lambda A, p: dataset(A, p, chunks=(N, 7)),
    "matlab": lambda A, p: dataset(A, p, matlab=True),
    "matlab, chunked": lambda A, p: dataset(A, p, matlab=True, chunks=(5, N)),
    "dask": lambda A, p: da.from_array(A, chunks=((1, 0, 200, 100), (400, 3))),
}


def assert_same(fit, expected, tolerance=1e-9):
    assert (fit.solver, fit.x.dtype) == (expected.solver, expected.x.dtype)
    np.testing.assert_array_equal(fit.iterations, expected.iterations)
    assert np.linalg.norm(fit.x - expected.x) < tolerance * np.linalg.norm(expected.x)
    np.testing.assert_allclose(fit.predicted_mse, expected.predicted_mse, rtol=1e3 * tolerance)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("batch", "dtype"), [((), float), ((3,), complex)])
def test_every_layout_agrees_with_memory(route, batch, dtype, tmp_path):
    A, _, y = problem(batch, dtype)
    stored, observed = ROUTES[route](A, tmp_path), np.arange(N) % 11 > 0
    assert isinstance(operators.as_operator(stored), Panelled)
    options = {"prior": PRIOR, "mask": observed, "max_iter": 8, "tol": 0}
    assert_same(ak.recover(stored, y, **options), ak.recover(A, y, **options))


@pytest.mark.parametrize(("damping", "restricts"), [("auto", False), (0.3, False), ("auto", True)])
@pytest.mark.parametrize("route", ["hdf5, compressed", "matlab, chunked"])
def test_a_file_is_read_once_an_iteration(route, damping, restricts, tmp_path, monkeypatch):
    A, x, y = problem()
    read, get = [], storage.Hdf5Matrix.__getitem__

    def counted(self, index):
        read.append((values := get(self, index)).size)
        return values

    monkeypatch.setattr(storage.Hdf5Matrix, "__getitem__", counted)
    support = (x != 0) | (np.arange(D) % 9 > 0) if restricts else None
    fit = ak.recover(ROUTES[route](A, tmp_path), y, damping=damping, support=support)
    assert ak.relative_error(fit.x, x) < 0.03
    assert fit.iterations >= 7
    assert fit.iterations <= sum(read) / A.size <= fit.iterations + 4 + 2 * restricts


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["int8", "uint8", "bool", "float16"])
def test_kernels_read_narrow_entries(kind, order, compile_everything):
    rng = np.random.default_rng(0)
    A = {"int8": rng.integers(-128, 128, (N, D)), "uint8": rng.integers(256, size=(N, D))}.get(
        kind, rng.random((N, D)) < 0.5 if kind == "bool" else rng.standard_normal((N, D)) ** 3
    )
    A = np.array(A, kind, order=order)
    x, z = rng.standard_normal(D, "f"), rng.standard_normal(N, "f")
    launches, stored = compile_everything(), operators.as_operator(A, z)
    for found, expected in [(stored @ x, A.astype("d") @ x), (stored.H @ z, z @ A.astype("d"))]:
        assert found.dtype == np.float32
        assert ak.relative_error(found, expected) < 1e-5
    assert launches


def genotypes(n, d):
    rng = np.random.default_rng(0)
    G = rng.binomial(2, rng.uniform(0.1, 0.5, d), (n, d)).astype(np.int8)
    G[:, 5] = 1
    clean = (G - G.mean(axis=0)) / np.where(G.std(axis=0) > 0, G.std(axis=0), 1)
    return G, clean, clean @ PRIOR.sample(d, rng=1) + 0.3 * rng.standard_normal(n)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("compiled", [False, True])
def test_standardized_genotypes(order, compiled, compile_everything):
    G, clean, y = genotypes(N, D)
    options = {"prior": PRIOR, "max_iter": 8, "tol": 0, "solver": "gamp"}
    expected = ak.recover(clean, y, **options)
    if compiled:
        compile_everything()
    A = operators.standardized(np.asarray(G, order=order), dtype=float)
    np.testing.assert_allclose(A.column_means, G.mean(axis=0))
    np.testing.assert_allclose(A.to_dense(), clean, atol=1e-12)
    assert A.suits_gamp
    assert_same(ak.recover(A, y, **options), expected)


def test_standardizing_options_and_a_large_mean():
    A = 1e8 + np.random.default_rng(0).standard_normal((50, 7))
    np.testing.assert_allclose(operators.standardized(A).column_scales, A.std(axis=0), rtol=1e-7)
    np.testing.assert_allclose(operators.standardized(A, scale=False).column_scales, 1)
    scaled = operators.standardized(A, centre=False).to_dense()
    np.testing.assert_allclose(scaled, A / np.sqrt(np.mean(A * A, axis=0)))


@pytest.mark.parametrize("route", ["map", "matlab, chunked"])
@pytest.mark.parametrize("dtype", [float, complex])
def test_vamp_factorises_a_file_by_its_products(route, dtype, tmp_path):
    A, x, _ = problem(dtype=dtype)
    A = (A + 0.05) * (np.exp(np.linspace(-1, 1, D)) if dtype is float else 1)
    y = A @ x + 0.01 * np.random.default_rng(1).standard_normal(N)
    options = {"prior": PRIOR, "solver": "vamp", "max_iter": 4, "tol": 0}
    stored = ROUTES[route](A, tmp_path)
    assert_same(ak.recover(stored, y, **options), ak.recover(A, y, **options), 1e-6)


@pytest.mark.parametrize("route", ["map", "hdf5, compressed", "matlab"])
def test_phase_retrieval_from_a_file(route, tmp_path):
    A, x = operators.gaussian(600, 100, complex=True, rng=0).matrix, np.exp(1j * np.arange(100))
    fit = ak.recover(ROUTES[route](A, tmp_path), abs(A @ x), channel=channels.Magnitude())
    assert fit.converged
    assert abs(np.vdot(fit.x, x)) > 0.9999 * np.linalg.norm(fit.x) * np.linalg.norm(x)


@pytest.mark.parametrize(("window", "solver"), [(1, "gamp"), (4, "vamp")])
def test_a_mean_or_a_fallback_never_converts_the_matrix(window, solver, monkeypatch):
    monkeypatch.setattr("ampkit.recovery.plan.general.MOST_EXACT_ENTRIES", 0)
    monkeypatch.setattr("ampkit.operators.matrices.forming._MOST_STORED_ENTRIES", 0)
    monkeypatch.setattr("ampkit.operators.matrices.streamed._BATCH_ENTRIES", 2**16)
    monkeypatch.setattr(passes, "MIN_ENTRIES", 2**30)
    rng = np.random.default_rng(0)
    A, x = rng.random((12000, 120)) < 0.5, rng.standard_normal(120)
    A = sum(np.roll(A, k, axis=1) for k in range(window)) > window / 2
    y = A @ x + 0.01 * rng.standard_normal(len(A))
    ak.recover(A[:500], y[:500])  # imports
    tracemalloc.start()
    fit = ak.recover(A, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fit.solver, fit.converged) == (solver, True)
    assert ak.relative_error(fit.x, x) < 1e-3
    assert peak < 3 * A.size


@pytest.mark.parametrize("route", ["map", "map, Fortran", "hdf5, compressed", "dask"])
@pytest.mark.parametrize("wrap", [lambda A: A, operators.standardized])
def test_a_bad_entry_is_named(route, wrap, tmp_path):
    A, _, y = problem()
    A[250, 17] = np.nan
    with pytest.raises(ValueError, match=r"A must be finite, found nan at index \(250, 17\)"):
        ak.recover(wrap(ROUTES[route](A, tmp_path)), y)


@pytest.mark.parametrize("route", ["map, Fortran", "matlab", "matlab, chunked"])
def test_the_command_streams(route, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "LEAST_TO_STREAM", 2**16)
    monkeypatch.setattr(npy, "LEAST_TO_MAP", 2**16)
    A, _, y = problem()
    ROUTES[route](A, tmp_path)
    np.save(tmp_path / "y.npy", y)
    source, out = next(tmp_path.glob("A.*")), tmp_path / "x.npy"
    assert isinstance(operators.as_operator(files.read(source)), Panelled)
    expected = ak.recover(A, y).x
    for extra in [], ["--shape", "13,31", "--column-major"]:
        words = ["recover", str(source), str(tmp_path / "y.npy"), "-o", str(out), *extra]
        assert CliRunner().invoke(app, words).exit_code == 0
        assert ak.relative_error(np.load(out).ravel("F"), expected) < (1e-3 if extra else 1e-9)


def test_fortran_order_in_memory_takes_one_pass(compile_everything, monkeypatch):
    A, _, y = problem()
    options = {"max_iter": 6, "tol": 0, "damping": 0.1, "prior": PRIOR}
    expected, products, forward = ak.recover(A, y, **options), [], passes.forward
    compile_everything()
    monkeypatch.setattr(passes, "forward", lambda *args: products.append(1) or forward(*args))
    assert_same(ak.recover(np.asfortranarray(A), y, **options), expected)
    assert len(products) == 1


@pytest.mark.parametrize("intercept", [True, False])
def test_an_estimator_uses_genotypes_as_stored(intercept, monkeypatch):
    G, _, y = genotypes(N, 100)
    copied = AMPRegressor(PRIOR, fit_intercept=intercept).fit(1.0 * G, y + 3)
    monkeypatch.setattr("ampkit.regression._MOST_ENTRIES_TO_DENSIFY", 0)
    monkeypatch.setattr("ampkit.regression._MOST_WORK_FOR_COVARIANCE", 0)
    stored = AMPRegressor(PRIOR, fit_intercept=intercept).fit(G, y + 3)
    assert stored._design.matrix is None
    stored = pickle.loads(pickle.dumps(stored))
    rounding = 1 + 2e-16 * (y > 0)  # constant but for its last bit, and no feature
    if intercept:
        padded = AMPRegressor(PRIOR).fit(np.c_[G, rounding], y + 3)
        np.testing.assert_allclose(padded.coef_, np.append(copied.coef_, 0), atol=1e-3)
    np.testing.assert_allclose(stored.coef_, copied.coef_, atol=1e-3)
    np.testing.assert_allclose(stored.predict(G), copied.predict(1.0 * G), atol=1e-2)
