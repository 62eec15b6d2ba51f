"""The contract of every channel. The likelihoods here are stated apart from the package's."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import ampkit as ak
from ampkit import channels
from ampkit.compute.fusion import fuse
from ampkit.compute.random import normal

NOISE = 0.3


def gaussian(y, z):
    return np.exp(-(np.abs(y - z) ** 2) / NOISE * (1 if np.iscomplexobj(z) else 0.5))


def sign(y, z):
    if np.iscomplexobj(z):
        return sign(y.real, z.real * 2**0.5) * sign(y.imag, z.imag * 2**0.5)
    return stats.norm.cdf(y * z / NOISE**0.5)


def magnitude(y, z):
    if np.iscomplexobj(z):
        return np.exp(-((y - abs(z)) ** 2) / NOISE) * special.i0e(2 * y * abs(z) / NOISE)
    return gaussian(y, z) + gaussian(-y, z)


# Each channel, and its likelihood p(y | z) up to a factor in y.
CASES = [
    (channels.Gaussian(NOISE), gaussian),
    (channels.Sign(NOISE), sign),
    (channels.Magnitude(NOISE), magnitude),
    (channels.Intensity(NOISE), lambda y, z: magnitude(np.sqrt(y), z)),
]
NOISELESS = [channels.Gaussian(0), channels.Sign(), channels.Magnitude(), channels.Intensity()]
every_channel = pytest.mark.parametrize("channel", [c for c, _ in CASES] + NOISELESS, ids=repr)
every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])


def draw(channel, dtype, size, v):
    rng = np.random.default_rng(0)
    p = (1 - v) ** 0.5 * normal(rng, size, dtype)
    z = p + v**0.5 * normal(rng, size, dtype)
    return p, z, channel.sample(z, rng)


@pytest.mark.parametrize(("channel", "likelihood"), CASES, ids=[repr(c) for c, _ in CASES])
@every_dtype
def test_moments_match_quadrature(channel, likelihood, dtype):
    p, _, y = draw(channel, dtype, 6, 0.5)
    is_complex = np.iscomplexobj(p)
    steps = np.linspace(-8, 8, 401 if is_complex else 20001)
    offsets = np.add.outer(steps, 1j * steps).ravel() if is_complex else steps
    for v in [0.05, 0.5, 1.5]:
        z = p[:, None] + offsets
        weights = likelihood(y[:, None], z) * np.exp(-(abs(offsets) ** 2) / v / (2 - is_complex))
        weights /= weights.sum(axis=1, keepdims=True)
        mean = np.sum(weights * z, axis=1)
        var = np.sum(weights * abs(z - mean[:, None]) ** 2, axis=1)
        found = channel.moments(y, p, v)
        assert found[0].dtype == dtype
        np.testing.assert_allclose(found[0], mean, rtol=2e-5, atol=2e-6)
        np.testing.assert_allclose(found[1], var, rtol=2e-5)


@every_channel
@pytest.mark.parametrize("dtype", [float, complex])
def test_claimed_variance_is_the_sampled_error(channel, dtype):
    v = 0.4
    p, z, y = draw(channel, dtype, 300_000, v)
    mean, var = channel.moments(y, p, v)
    error = np.mean(abs(mean - z) ** 2)
    assert np.mean(var) == pytest.approx(error, rel=0.02, abs=1e-12)
    information = ak.theory.information(channel, v, is_complex=dtype is complex)
    assert v - v * v * information == pytest.approx(error, rel=0.02, abs=1e-9)


@every_channel
@every_dtype
def test_extreme_beliefs(channel, dtype):
    y = channel.sample(np.array([[0], [1e-8], [1], [-1], [1e3]], dtype), rng=0)
    p = np.array([0, 1e-20, 1, -1, 40, -1e3], dtype)
    for v in [1e-14, 1e-4, 1.0, 1e14]:
        mean, var = channel.moments(y, p, v)
        assert np.isfinite(mean).all()
        assert np.all((var >= 0) & np.isfinite(var))


@every_channel
@pytest.mark.parametrize("dtype", [float, complex])
def test_the_kernel_agrees_with_numpy(channel, dtype, compile_everything):
    p, _, y = draw(channel, dtype, (2, 3, 101), 0.1)
    plain = channel.score(y, p, 0.1)
    launches = compile_everything()
    compiled = fuse(lambda p, y: channel.score(y, p, 0.1), p, y)
    assert launches
    for ours, theirs in zip(compiled, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


@every_channel
def test_scaling_and_pickling(channel):
    z = np.linspace(-2, 2, 50)
    scaled = channel.scaled(4.0).sample(4 * z, rng=0)
    np.testing.assert_allclose(scaled, 4**channel.degree * channel.sample(z, rng=0))
    assert pickle.loads(pickle.dumps(channel)) == channel


def test_a_sign_far_against_the_belief():
    mean, var = channels.Sign().moments(np.ones(1), np.array([-40.0]), 1.0)
    expected = stats.truncnorm(40, np.inf, loc=-40)
    assert mean == pytest.approx(expected.mean(), rel=1e-9)
    assert var == pytest.approx(expected.var(), rel=1e-6)


def test_negative_noise_is_refused():
    with pytest.raises(ValueError, match="var must be in"):
        channels.Gaussian(-1)
