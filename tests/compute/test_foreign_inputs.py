"""Unusual arrays of other libraries give the right answer, or a refusal that says what to do."""

import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from libraries import NAMES, ON_GPU, converter
from scipy.sparse import csr_array

import ampkit as ak
from ampkit import layers, operators, priors
from ampkit.compute import device
from ampkit.compute.device import admission, functions
from ampkit.compute.stored import storage
from ampkit.operators import convert

SPARSE = priors.BernoulliGaussian(0.1)
A, X = operators.gaussian(60, 80, rng=0).matrix, SPARSE.sample(80, rng=1)
Y = A @ X
THIN = A * (np.abs(A) > 0.05)
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="AMPKIT_TEST_DEVICE is not gpu")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(device.Place, "is_host_memory", False)


def masked(values):
    mask = np.zeros(values.shape, bool)
    mask.flat[-1] = True
    return np.ma.array(values, mask=mask)


class Variable:
    """Gives a masked array when converted, as netCDF's do."""

    def __init__(self, values):
        self.values = masked(values)

    def __array__(self, dtype=None, copy=None):
        return self.values


def unannounced(values):
    """Only the last chunk is masked, and Dask does not know."""
    lazy = da.from_array(values, chunks=20)
    last = tuple(count - 1 for count in lazy.numblocks)
    return lazy.map_blocks(
        lambda chunk, block_id: masked(chunk) if block_id == last else chunk, meta=values[:0]
    )


@pytest.mark.parametrize(
    "wrap",
    [lambda v: da.from_array(masked(v), chunks=20), unannounced, Variable, lambda v: [*masked(v)]],
    ids=["dask", "last chunk", "variable", "list"],
)
@pytest.mark.parametrize("name", ["A", "y", "mask", "init", "support"])
def test_a_mask_is_never_dropped(name, wrap):
    arguments = {"A": A, "y": Y, "mask": Y < 9, "init": X, "support": X < 9}
    with pytest.raises(ValueError, match=f"{name} has masked entries"):
        ak.recover(**arguments | {name: wrap(arguments[name])})


@pytest.mark.parametrize("on_cluster", [False, True])
def test_nor_is_that_of_a_streamed_matrix(on_cluster, monkeypatch):
    from distributed import Client

    monkeypatch.setattr(convert, "LEAST_TO_STREAM", 1)
    options = {"processes": False, "n_workers": 1, "dashboard_address": None}
    with Client(**options) if on_cluster else nullcontext():
        with pytest.raises(ValueError, match="A has masked entries"):
            ak.recover(unannounced(A), Y)
        whole = operators.as_operator(da.from_array(np.ma.array(A, mask=False), chunks=20))
        np.testing.assert_allclose(whole @ X, Y)


def test_a_masked_number_is_not_zero():
    with pytest.raises(ValueError, match="mean has masked entries"):
        priors.Gaussian(mean=np.ma.masked)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_keep_their_values(torch):
    z = torch.tensor([1 + 2j, -3 + 0.5j])
    for tensor, expected in [
        (z.to(torch.complex32), [1 + 2j, -3 + 0.5j]),
        (z.to(torch.complex32).conj(), [1 - 2j, -3 - 0.5j]),
        (z.conj(), [1 - 2j, -3 - 0.5j]),
        (z.conj().imag, [-2, -0.5]),
        (z.real.to(torch.bfloat16), [1, -3]),
        (z.real.to(torch.float8_e4m3fn), [1, -3]),
        (z.real.to_mkldnn(), [1, -3]),
        (torch.quantize_per_tensor(z.imag, 0.5, 3, torch.quint8), [2, 0.5]),
        (torch.tensor([2**24 + 1], dtype=torch.uint32), [2**24 + 1]),
        ([*z.real.to(torch.bfloat16).requires_grad_()], [1, -3]),
    ]:
        assert storage.in_memory("y", tensor).tolist() == expected
        assert device.fetch(ak.checks.data("y", tensor)).tolist() == expected


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_without_plain_values_are_refused(torch):
    y = torch.tensor(Y)
    for tensor, message in [
        (y.to_sparse(), "y must be a dense array"),
        (y.to("meta"), "y is on PyTorch's meta device"),
        (torch.nested.nested_tensor([y, y[1:]]), "y must be a rectangular array"),
        (torch.masked.masked_tensor(y, y > 0), "y is a masked tensor"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ak.recover(A, tensor)
    with pytest.raises(TypeError, match=r"y is being transformed by torch\.func"):
        torch.func.vmap(lambda y: ak.recover(A, y).x)(y[None])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sparse_tensors(torch):
    put = converter("torch")
    dense = put(THIN).requires_grad_()
    for matrix in (dense.to_sparse(), dense.to_sparse_csc(), dense.detach().to_sparse_bsr((2, 2))):
        np.testing.assert_array_equal(operators.as_operator(matrix).to_dense(), THIN)
    fit = ak.recover(dense.to_sparse_csr(), put(THIN @ X))
    assert fit.x.device == dense.device
    assert ak.relative_error(fit.x, X) < 1e-3


@needs_gpu
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_matrices_of_cupy(form):
    put, sparse = converter("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    fit = ak.recover(sparse.csr_matrix(put(THIN)).asformat(form), y := put(THIN @ X))
    assert type(fit.x) is type(y)
    assert ak.relative_error(fit.x, X) < 1e-3


def test_sparse_matrices_of_jax():
    put, thin = converter("jax"), csr_array(THIN)
    from jax.experimental import sparse

    rows = tuple(map(put, (thin.data, thin.indices, thin.indptr)))
    padded = np.append(thin.data, 1), np.vstack([np.argwhere(THIN), THIN.shape])
    for kind, parts in [(sparse.BCOO, tuple(map(put, padded))), (sparse.BCSR, rows)]:
        matrix = kind(parts, shape=THIN.shape)
        np.testing.assert_array_equal(operators.as_operator(matrix).to_dense(), THIN)
    with pytest.raises(TypeError, match="y must be a dense array"):
        ak.recover(A, matrix)
    with pytest.raises(TypeError, match="pass it as a SciPy sparse matrix"):
        ak.recover(sparse.CSR(rows, shape=THIN.shape), Y)


def test_jit_is_refused_with_a_way_out():
    put, jax = converter("jax"), sys.modules["jax"]
    matrix, y = put(A), put(Y)
    for traced in (
        lambda y: ak.recover(A, y).x,
        lambda y: ak.recover(matrix * y[0], Y).x,
        lambda _: ak.recover(matrix, y).x,
    ):
        with pytest.raises(TypeError, match=r"jax\.pure_callback"):
            jax.jit(traced)(y)
    way_out = jax.jit(lambda y: jax.pure_callback(lambda y: ak.recover(A, np.array(y)).x, X, y))
    assert ak.relative_error(way_out(y), X) < 1e-3


def test_a_sharded_array_is_refused():
    pytest.importorskip("jax")
    program = """
import jax, numpy as np, pytest, ampkit as ak
def spread(devices):
    mesh = jax.sharding.Mesh(np.array(devices), "i")
    return jax.device_put(np.eye(4), jax.NamedSharding(mesh, jax.sharding.PartitionSpec("i")))
with pytest.raises(ValueError, match="A is sharded over 2 devices"):
    ak.recover(spread(jax.devices()), np.ones(4))
z = ak.operators.as_operator(spread(jax.devices()[1:])) @ np.arange(4.0)
assert z.device == jax.devices()[1] and z.tolist() == [0, 1, 2, 3]
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | flags)


def test_jax_multiplies_in_full_precision_outside_a_compiled_call():
    put, jax = converter("jax"), sys.modules["jax"]
    place = device.place(matrix := put(A.astype("float32")))
    program = jax.make_jaxpr(lambda a: (device.DeviceArray(a, place) @ X).data)(matrix)
    assert "precision=(Precision.HIGHEST" in str(program)


def test_autocast_is_ignored(torch, accelerator):
    matrix, y = (converter("torch")(values).float() for values in (A, Y))
    with torch.autocast(y.device.type, torch.bfloat16):
        fit = ak.recover(matrix, y, SPARSE)
    assert torch.equal(fit.x, ak.recover(matrix, y, SPARSE).x)


def test_tf32_is_noticed(torch):
    place = device.Place(device.place(torch.ones(1)).xp, torch.device("cuda"))
    assert not functions._rounds_products(place)
    torch.set_float32_matmul_precision("high")
    try:
        assert functions._rounds_products(place)
    finally:
        torch.set_float32_matmul_precision("highest")


@needs_gpu
@pytest.mark.parametrize("library", NAMES)
def test_tf32_rounds_the_librarys_products_but_not_ours(library):
    pytest.importorskip(library)
    program = f"""
import numpy as np, ampkit as ak, libraries
A, x = (ak.operators.gaussian(512, 512, dtype="float32", rng=k).matrix for k in range(2))
exact, (A, x) = A.astype(float) @ x, map(libraries.converter({library!r}), (A, x))
if {library == "torch"}:
    __import__("torch").set_float32_matmul_precision("high")
assert ak.relative_error(A @ x, exact) > 1e-4
assert ak.relative_error(ak.operators.as_operator(A) @ x, exact) < 2e-6
"""
    path = os.pathsep.join(sys.path)
    environment = os.environ | {"CUPY_TF32": "1", "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)


@pytest.mark.parametrize("library", NAMES[1:])
def test_and_avoided_in_pieces(library, monkeypatch):
    monkeypatch.setattr(functions, "_rounds_products", lambda place: True)
    monkeypatch.setattr(functions, "_MOST_ENTRIES_TO_WIDEN", 1000)
    single = A.astype("float32")
    matrix = device.wrapped(converter(library)(single))
    exact = single.astype(float) @ single.T
    np.testing.assert_array_equal(device.fetch(matrix @ matrix.T), exact.astype("float32"))


@pytest.mark.parametrize("library", NAMES[1:])
@pytest.mark.parametrize("kind", ["gamp", "vamp", "multiple", "layer"])
def test_a_single_precision_matrix_is_widened_once(library, kind, accelerator, monkeypatch):
    put, single, copies = converter(library), A.astype("float32"), []
    xp = device.place(put(Y)).xp
    astype = xp.astype
    monkeypatch.setattr(xp, "astype", lambda x, to: copies.append(x.shape) or astype(x, to))

    def solve(put):
        if kind == "layer":
            prior = priors.Network(SPARSE, [layers.Linear(put(single))])
            outer = operators.gaussian(90, 60, rng=2).matrix
            return ak.recover(put(outer), put(outer @ Y), prior, max_iter=5, tol=0, solver="gamp")
        W = 2 * operators.as_operator(put(single)) if kind == "multiple" else put(single)
        return ak.recover(W, put(Y), SPARSE, solver="vamp" if kind == "vamp" else "gamp")

    fit = solve(put)
    assert sum(np.prod(shape) for shape in copies if np.prod(shape) > 500) == A.size
    assert ak.relative_error(fit.x, solve(np.asarray).x) < 1e-4


def test_a_stand_in_for_cupy(monkeypatch):
    class OnSecondCard:
        device, get = SimpleNamespace(id=1), Y.copy

    current = SimpleNamespace(id=0)
    cuda = SimpleNamespace(Device=lambda: current)
    cupy = SimpleNamespace(__name__="cupy", ndarray=OnSecondCard, cuda=cuda)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(ValueError, match=r"y is on GPU 1.*with cupy.cuda.Device\(1\)"):
        device.wrapped(y := OnSecondCard(), "y")
    current.id = 1
    assert admission.on_one_device("y", y) is y
    np.testing.assert_array_equal(device.fetch(device.DeviceArray(y, device.Place(cupy, 1))), Y)
