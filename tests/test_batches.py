"""Many y for one matrix."""

from functools import partial

import numpy as np
import pytest

import ampkit as ak
from ampkit import operators, priors
from ampkit.solvers import loop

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
    monkeypatch.setattr(loop, "Settings", partial(loop.Settings, drop_share=share))
    kept = ak.recover(A, y, SPARSE, callback=seen[1].append)
    assert len(set(dropped.iterations)) > 2
    np.testing.assert_array_equal(kept.iterations, dropped.iterations)
    np.testing.assert_array_equal(kept.status, dropped.status)
    np.testing.assert_allclose(kept.x, dropped.x, atol=1e-9)
    np.testing.assert_allclose(kept.var, dropped.var, atol=1e-9)
    np.testing.assert_allclose(kept.history.step, dropped.history.step, rtol=1e-6)
    np.testing.assert_allclose(*([each.x for each in run] for run in seen), atol=1e-9)
