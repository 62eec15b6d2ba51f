"""What an operator's norms and a probe of its spectrum say about it."""

from dataclasses import dataclass

import numpy as np

from ampkit.compute.matrix import probe_count
from ampkit.compute.types import Array

MOST_CORRELATION = 1.1


@dataclass(frozen=True)
class Norms:
    """|A|^2 taken as gain * rows[i] * columns[j] / d. A factor that is even is None."""

    gain: float
    rows: Array | None
    columns: Array | None


def uneven(norms: Array, terms: float) -> Array | None:
    """Squared norms over their mean, if they vary more than sums of `terms` iid squares do."""
    deviation = norms / norms.mean() - 1
    even = (
        abs(deviation).max() < min(8 / terms**0.5, 0.7) and np.square(deviation).mean() < 4 / terms
    )
    return None if even else 1 + deviation


def probe_error(n: int, d: int) -> float:
    return float(1 + 5 / (min(n, d) * probe_count(n * d)) ** 0.5 + 3 / min(n, d))


def excess_correlation(fourth: float, rows: Array, columns: Array) -> float:
    """A probe of sum(sigma^4)/sum(sigma^2)^2, over its value for independent entries.

    `rows` and `columns` are squared norms. One probe's sampling error is discounted.
    """
    # Not dot products: BLAS threads would spin on for 0.1 s, and starve the kernels.
    independent = sum(np.square(norms / norms.sum()).sum() for norms in (rows, columns))
    return float(fourth / independent / probe_error(rows.size, columns.size))
