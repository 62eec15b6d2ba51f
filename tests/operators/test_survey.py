"""One matrix gets one verdict, in whichever form it is given."""

import numpy as np
import pytest
from scipy import sparse

from ampkit import operators

RNG = np.random.default_rng(0)
IID = RNG.standard_normal((120, 200))
FORMS = {
    "array": operators.Dense,
    "sparse": lambda A: operators.Sparse(sparse.csr_array(A)),
    "stack": lambda A: operators.Stack(A[None]).members(),
    "functions": lambda A: operators.FromFunctions(A.dot, A.T.dot, A.shape[1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_correlation_is_seen_in_every_form(form):
    assert FORMS[form](IID).suits_gamp
    assert not FORMS[form](sum(np.roll(IID, k, axis=1) for k in range(5))).suits_gamp
    assert not FORMS[form](IID + 0.5).suits_gamp


@pytest.mark.parametrize("form", ["array", "sparse", "stack"])
@pytest.mark.parametrize(("shape", "spiky"), [((120, 100), True), ((1000, 1000), False)])
def test_heavy_tails_matter_only_if_few_entries_carry_a_row(form, shape, spiky):
    rng = np.random.default_rng(1)
    A = rng.standard_normal(shape) * (rng.random(shape) < 0.2)
    assert FORMS[form](A).suits_gamp != spiky


@pytest.mark.parametrize("form", ["array", "stack"])
def test_twin_columns(form):
    A = IID.copy()
    A[:, 7] = -2 * A[:, 90]
    assert FORMS[form](A).has_twin_columns
    assert not FORMS[form](IID).has_twin_columns


@pytest.mark.parametrize("size", [(128, 256, 256, 3), (6, 12, 512, 1), (8, 8, (12, 12), 2)])
def test_random_convolutions_suit_gamp(size):
    assert all(operators.mcc(*size, rng=seed).suits_gamp for seed in range(100, 120))


@pytest.mark.parametrize("channels", [(8, 16), (128, 256)])
def test_structured_filters_do_not(channels):
    filters = np.random.default_rng(2).standard_normal((*channels, 5))
    assert operators.Convolution(filters, 64).suits_gamp
    smooth = filters.cumsum(axis=2)
    alike = filters + filters[:1]
    for structured in (smooth, alike, filters + 1):
        assert not operators.Convolution(structured, 64).suits_gamp


@pytest.mark.parametrize("form", ["array", "functions"])
@pytest.mark.parametrize("shape", [(120, 1), (1, 200)])
def test_uneven_rows_or_columns_are_no_correlation(form, shape):
    spread = 1 if form == "array" else 0.5  # products measure norms less well
    for seed in range(10):
        rng = np.random.default_rng(seed)
        A, scales = rng.standard_normal((120, 200)), rng.lognormal(0, spread, shape)
        assert FORMS[form](A * scales).suits_gamp
        assert not FORMS[form](sum(np.roll(A, k, axis=1) for k in range(5)) * scales).suits_gamp
