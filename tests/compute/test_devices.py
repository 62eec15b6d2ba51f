"""JAX, PyTorch and the strict array API give NumPy's answers, and keep arrays where they are."""

import logging
import pickle

import numpy as np
import pytest
from libraries import NAMES, ON_GPU, converter

import ampkit as ak
from ampkit import channels, layers, operators, priors
from ampkit.compute import device
from ampkit.compute.device import array, compiling
from ampkit.solvers import on_device

SPARSE, NOISE, MAGNITUDE = (
    priors.BernoulliGaussian(0.15),
    channels.Gaussian(1e-3),
    channels.Magnitude(),
)
COMPLEX = priors.Gaussian(complex=True)


@pytest.fixture(autouse=True)
def as_if_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(device.Place, "is_host_memory", False)


@pytest.fixture(params=NAMES)
def put(request):
    return converter(request.param)


def dense(n, d, **options):
    matrix = operators.gaussian(n, d, rng=0, **options).matrix
    return lambda put: put(matrix)


def convolution(*sizes, **options):
    A = operators.mcc(*sizes, rng=0)
    return lambda put: operators.Convolution(put(A.filters), A.positions, **options)


def diffraction(count):
    masks = operators.coded_diffraction(count, (24, 20), rng=0).masks
    return lambda put: operators.CodedDiffraction(put(masks))


def uneven(put):
    return put(dense(180, 300)(np.asarray) * np.geomspace(0.3, 3, 300))


def network(put):
    first, second = dense(240, 120)(put), operators.gaussian(300, 240, rng=1)  # one is NumPy's
    return priors.Network(priors.Gaussian(), [layers.ReLU(first, 0.1), layers.Linear(second)])


# The operator, the true prior and channel, and the options. "known" passes the prior.
CASES = {
    "learned": (dense(180, 300), SPARSE, NOISE, {"known": False}),
    "single precision": (dense(180, 300, dtype="float32"), SPARSE, NOISE, {"learn": False}),
    "uneven columns": (uneven, SPARSE, NOISE, {"learn": False}),
    "vamp": (uneven, SPARSE, NOISE, {"solver": "vamp", "learn": False}),
    "vamp, real by complex": (dense(110, 300, complex=True), SPARSE, NOISE, {"solver": "vamp"}),
    "signs": (dense(400, 150), priors.Binary(), channels.Sign(0.01), {}),
    "masked batch": (dense(200, 300), SPARSE, NOISE, {"batch": (3,), "learn": False}),
    "spectral": (dense(400, 120), priors.Gaussian(), MAGNITUDE, {"learn": False}),
    "diffraction": (diffraction(4), COMPLEX, MAGNITUDE, {"learn": False}),
    "convolution": (convolution(40, 60, 8, 3), SPARSE, NOISE, {"learn": False}),
    "convolution, vamp": (
        convolution(40, 60, (3, 4), (2, 2), method="fft"),
        SPARSE,
        NOISE,
        {"solver": "vamp", "learn": False},
    ),
    "arrays": (dense(180, 300), priors.BernoulliGaussian(np.linspace(0, 0.2, 300)), NOISE, {}),
    "layers": (dense(260, 300), network, NOISE, {"learn": False}),
}


def solve(name, put, **extra):
    build, prior, channel, options = CASES[name]
    options, (truth, prior) = (
        options | extra,
        (prior(f) if callable(prior) else prior for f in (np.asarray, put)),
    )
    A, batch = operators.as_operator(build(np.asarray)), options.pop("batch", ())
    x = truth.sample(A.input_shape + batch, rng=1)
    y = channel.sample(A @ (x if prior.is_complex else x.astype(np.finfo(A.dtype).dtype)), rng=2)
    if batch:
        options["mask"] = put(np.random.default_rng(3).random(y.shape) < [1, 0.9, 0.7])
    return ak.recover(
        build(put), put(y), prior if options.pop("known", True) else None, channel, **options
    )


@pytest.fixture
def transfers(monkeypatch):
    """The shapes of the arrays that come to the host while the loop runs."""
    shapes, fetch, run = [], array.fetch, on_device.iterate

    def counted(value):
        shapes.extend([value.shape] if type(value) is device.DeviceArray else [])
        return fetch(value)

    def watched(*args):
        with monkeypatch.context() as patch:
            for module in (device, array, compiling, device.functions):
                patch.setattr(module, "fetch", counted)
            return run(*args)

    monkeypatch.setattr(on_device, "iterate", watched)
    return shapes


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("library", NAMES if ON_GPU else NAMES[1:])  # JAX is slow to compile
def test_agrees_with_numpy(library, name, transfers):
    check_agreement(name, converter(library), transfers)


def check_agreement(name, put, transfers):
    expected, fit = solve(name, np.asarray), solve(name, put)
    example = put(expected.x)
    assert fit.reason == expected.reason
    assert np.all(fit.converged)
    np.testing.assert_array_equal(fit.iterations, expected.iterations)
    tolerance = 1e-4 if expected.x.dtype == np.float32 else 1e-8
    for found, wanted in [(fit.x, expected.x), (fit.var, expected.var)]:
        assert (type(found), found.device) == (type(example), example.device)
        assert device.fetch(found).dtype == wanted.dtype
        assert np.linalg.norm(device.fetch(found) - wanted) < tolerance * np.linalg.norm(wanted)
    assert 0 < max(map(np.prod, transfers)) < 100  # a few numbers for each problem


@pytest.mark.parametrize(
    "name", ["learned", "masked batch", "diffraction", "convolution, vamp", "layers", "arrays"]
)
def test_jax_agrees_and_compiles_the_step_once(name, transfers, caplog):
    put = converter("jax")
    with pytest.importorskip("jax").log_compiles(), caplog.at_level(logging.WARNING):
        for _ in range(2):
            check_agreement(name, put, transfers)
    assert sum(line.startswith("Compiling jit(advance)") for line in caplog.messages) == 1


def test_jax_in_its_default_single_precision():
    jax, A = pytest.importorskip("jax"), dense(180, 300)(np.asarray)
    y = NOISE.sample(A @ SPARSE.sample(300, rng=1), rng=2)
    with jax.enable_x64(False):
        fit = ak.recover(jax.numpy.asarray(A), y, SPARSE, solver="vamp")
    assert fit.x.dtype == np.float32
    assert ak.relative_error(fit.x, ak.recover(A, y, SPARSE, solver="vamp").x) < 1e-3


def test_the_rest_of_the_interface(put, tmp_path):
    A, seen = diffraction(4), []
    x = COMPLEX.sample((24, 20), rng=1)
    y, kind = abs(A(put) @ put(x)), type(put(x))
    start, expected = (
        ak.spectral(A(put), y, MAGNITUDE),
        ak.spectral(A(np.asarray), device.fetch(y), MAGNITUDE),
    )
    assert ak.relative_error(start.x, expected.x) < 1e-8
    fit = ak.recover(A(put), y, COMPLEX, MAGNITUDE, init=start.x, learn=False, callback=seen.append)
    assert "host" not in fit.reason
    assert ak.relative_error(fit.x, x) < 1e-4
    assert {type(v) for v in (start.x, seen[0].x, *fit.interval(), fit.nonzero_probability)} == {
        kind
    }
    fit.save(tmp_path / "fit.npz")
    np.testing.assert_array_equal(ak.load(tmp_path / "fit.npz").x, device.fetch(fit.x))


@pytest.mark.parametrize(
    "options",
    [
        {"channel": channels.Poisson("log", background=0.1), "prior": SPARSE, "learn": False},
        {"prior": priors.RowSparse(0.2)},
        {"support": SPARSE.sample(300, rng=1) != 0},
        {"solver": "ep"},
    ],
)
def test_what_needs_numpy_still_answers_on_the_device(options, put):
    A = dense(180, 300)(np.asarray)
    y = options.get("channel", NOISE).sample(A @ SPARSE.sample(300, rng=1), rng=2)
    fit = ak.recover(put(A), put(y), **options)
    assert type(fit.x) is type(put(y))
    np.testing.assert_allclose(device.fetch(fit.x), ak.recover(A, y, **options).x, atol=1e-7)


@pytest.mark.parametrize("library", NAMES[1:])
def test_host_only_parts_take_device_arrays(library):
    put, A = converter(library), dense(300, 60)(np.asarray)
    y, channel = (
        abs(A @ np.ones(60)),
        channels.Custom(lambda y, z: -50 * (y - z) ** 2, symmetric=True),
    )
    operator = pickle.loads(pickle.dumps(operators.as_operator(put(A))))
    start = ak.spectral(operator, put(y), channel).x
    assert ak.relative_error(start, ak.spectral(A, y, channel).x) < 1e-8
    draws = [priors.Network(SPARSE, [layers.ReLU(W)]).sample(rng=0) for W in (put(A), A)]
    np.testing.assert_allclose(*draws)
    runs = [
        ak.general.GAMP(SPARSE, NOISE).run(*data, max_iter=1) for data in [(put(A), put(y)), (A, y)]
    ]
    np.testing.assert_allclose(*(run.estimates[-1] for run in runs))


def test_either_array_may_be_numpys(put):
    A = dense(180, 300)(np.asarray)
    y = NOISE.sample(A @ SPARSE.sample(300, rng=1), rng=2)
    model = {"prior": SPARSE, "channel": NOISE, "learn": False}
    for fit in (ak.recover(put(A), y, **model), ak.recover(A, put(y), **model)):
        assert type(fit.x) is type(put(y))
        np.testing.assert_allclose(device.fetch(fit.x), ak.recover(A, y, **model).x, atol=1e-9)


def test_a_cpu_tensor_is_read_where_it_lies(monkeypatch):
    torch, matrix = pytest.importorskip("torch"), dense(180, 300)(np.asarray)
    monkeypatch.undo()
    A, y = torch.from_numpy(matrix).requires_grad_(), matrix @ SPARSE.sample(300, rng=1)
    assert np.shares_memory(operators.as_operator(A).moved(None).matrix, matrix)
    np.testing.assert_array_equal(
        ak.recover(A, torch.from_numpy(y)).x.numpy(), ak.recover(matrix, y).x
    )


def test_bad_input(put):
    A, y = dense(180, 300)(np.asarray), np.ones(180)
    with pytest.raises(ValueError, match=r"y must be finite, found nan at index \(7,\)"):
        ak.recover(put(A), put(np.where(np.arange(180) == 7, np.nan, y)))
    with pytest.raises(ValueError, match=r"A must be finite, found inf at index \(0, 3\)"):
        ak.recover(put(np.where(np.arange(300) == 3, np.inf, A)), put(y))
    with pytest.raises(ValueError, match="y must have shape"):
        ak.recover(put(A), put(y[1:]))
