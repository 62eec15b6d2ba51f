"""Random problems for the tests."""

import numpy as np

import ampkit as ak


def measure(A, prior, channel, seed=0, unit_norm=False):
    """A signal from the prior and its measurements, in A's precision."""
    x = prior.sample(A.input_shape, rng=seed + 1000)
    if unit_norm:
        x *= np.sqrt(prior.power / np.mean(np.abs(x) ** 2))
    x = x.astype(np.result_type(np.finfo(A.dtype).dtype, 1j if prior.is_complex else 1.0))
    return x, channel.sample(A @ x, rng=seed + 2000)


def iterates(A, y, prior, channel, steps, **options):
    """The plain iterates that state evolution describes, from the start on."""
    seen = []
    options |= {"learn": False, "damping": 0, "tol": 0, "max_iter": steps}
    ak.recover(A, y, prior, channel, callback=lambda it: seen.append(it.x), **options)
    return seen


def mse(estimate, truth):
    return float(np.mean(np.abs(estimate - truth) ** 2))
