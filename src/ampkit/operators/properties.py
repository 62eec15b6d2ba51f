"""What is known of a matrix: its norms, and whether its entries look independent.

Operators supply raw measurements, and this module holds every threshold that judges them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.linalg.survey import Survey, probe_count
from ampkit.compute.random import normal, probe_generator
from ampkit.compute.types import Array, Operand, Shape
from ampkit.layout import grid

# Independent entries give a `correlation` of at most 1, and this leaves a margin.
MOST_CORRELATION = 1.1
# Below this a matrix is too nearly orthogonal for GAMP. It is for the exact values of a stack: a
# probed value is judged by the probe's own error.
_LEAST_CORRELATION = 0.8
# A mean or factor is harmful once it lifts sigma^2 this far over the edge for independent entries.
MOST_OVER_EDGE = 1.5

# A stack's cosines are exact, so its bar is where harm begins: in binary detection at 64 x 32, one
# pair at 0.8 or 0.9 makes GAMP err in 0.7% or 2% of problems, and EP in none. A single matrix is
# searched by the signs in 64 rows, which find a pair at 0.8 never, at 0.9 once in five times, and
# at 0.97 more often than not. A lower bar there would leave the verdict to chance.
_TWIN_COSINE, _TWIN_COSINE_IN_STACK = 0.97, 0.8

# A matrix is spiky if its entries have heavy tails (a Gaussian's kurtosis is 3), and so few of
# them carry a row or column that their sum is not Gaussian.
_FEWEST_TERMS = 30
MOST_KURTOSIS = 5
# A pattern of non-zeros shows only part of the kurtosis. The values' own multiplies it: by 1 for
# signs, and by 3 if they are Gaussian.
MOST_KURTOSIS_OF_PATTERN = 3

# Random probes that show whether columns or rows are uneven, and those that then measure them.
_PROBES_OF_COLUMNS, _PROBES_OF_ROWS, _PROBES_TO_MEASURE = 12, 4, 96
_PROBES_OF_EVENED = 16  # find how uneven a matrix remains once both of its sides are scaled


@dataclass(frozen=True)
class Norms:
    """|A|^2 taken as gain * rows[i] * columns[j] / d. A factor that is even is None."""

    gain: float
    rows: Array | None = None
    columns: Array | None = None

    @classmethod
    def of(cls, rows: Array, columns: Array, dtype: Any) -> Self:
        """From the squared norm of each row and column."""
        sides = uneven(rows, len(columns)), uneven(columns, len(rows))
        real = np.finfo(dtype).dtype
        by_row, by_column = (s if s is None else s.astype(real)[None, None] for s in sides)
        return cls(float(rows.sum()) / len(rows), by_row, by_column)

    def of_rows(self, rows: slice) -> Self:
        return self if self.rows is None else replace(self, rows=self.rows[..., rows])


@dataclass(frozen=True)
class FourthMoment:
    """sum(sigma^4)/sum(sigma^2)^2, over its value for independent entries."""

    ratio: Operand
    error: float = 1.0  # the factor by which chance may move it either way


def uneven(norms: Array, terms: float) -> Array | None:
    """Squared norms over their mean, if they vary more than sums of `terms` iid squares do."""
    deviation = norms / norms.mean() - 1
    # Such a sum has a relative variance of 2 / terms.
    even = (
        abs(deviation).max() < min(8 / terms**0.5, 0.7) and np.square(deviation).mean() < 4 / terms
    )
    return None if even else 1 + deviation


def suit_one_variance(norms: Operand) -> bool:
    """Whether columns of these squared norms are alike enough for VAMP's single variance."""
    return bool(np.std(norms) < 0.25 * np.mean(norms) and np.max(norms) < 5 * np.min(norms))


def _fourth_moment_of(found: Survey, draws: float) -> FourthMoment:
    """For a matrix that is made of so many separate numbers."""
    rows, columns = found.rows, found.columns
    # Not dot products: BLAS threads would spin on for 0.1 s, and starve the kernels.
    independent = sum(np.square(norms / norms.sum()).sum() for norms in (rows, columns))
    # One error is the probe's, and the other that of this draw of the matrix.
    probed = min(rows.size, columns.size) * probe_count(rows.size * columns.size)
    ratio, error = found.fourth / independent, 1 + 5 / probed**0.5 + 3 / draws**0.5
    # A random probe can miss the one direction in which a mean acts, so the sums measure that.
    n, d, scale = np.count_nonzero(rows), np.count_nonzero(columns), rows.sum() ** -0.5
    sums = [(found.row_sums, d), (found.column_sums, n)]
    top = max(np.square(abs(s * scale)).sum() / k for s, k in sums)  # at most the largest sigma^2
    if top > MOST_OVER_EDGE * (n**-0.5 + d**-0.5) ** 2:
        ratio = max(ratio, (MOST_CORRELATION + top**2 / independent) * error)
    return FourthMoment(float(ratio), error)


def _inverse(norms: Operand) -> Operand:
    return (norms > 0) / (norms + 1e-12 * np.mean(norms))


def _probed_norms(
    product: Callable[[Array], Array], shape: Shape, dtype: Any, few: int
) -> tuple[float, Array | None]:
    """The sum of a map's squared entries, and each output's part over the mean, if uneven."""

    for count in (few, _PROBES_TO_MEASURE):
        rng = probe_generator()
        probes = (np.sign(normal(rng, (1, *grid(shape)), dtype)) for _ in range(count))
        squares = (np.abs(product(probe)).astype(float) ** 2 for probe in probes)
        norms = sum(squares, np.zeros(1)) / count
        if not 0 < (mean := float(norms.mean())) < np.inf:
            return mean, None
        # Within twice chance's part of the variance, and none far smaller than chance would leave.
        if np.var(norms / mean) < 4 / count and norms.min() > mean * 1e-36 ** (1 / count):
            return float(norms.sum()), None
    return float(norms.sum()), (norms / mean).astype(np.finfo(dtype).dtype)


def _without_chance(samples: Array) -> Array:
    """The mean of the samples, drawn towards its own mean until its variance is the true one."""
    means = samples.mean(axis=0, dtype=float)
    chance = samples.var(axis=0, ddof=1, dtype=float).mean() / len(samples)
    share = max(1 - chance / (means.var() + 1e-300), 0)
    return np.asarray(means.mean() + (means - means.mean()) * share**0.5)


class OperatorProperties(ABC):
    """The part of an `Operator` that describes it. Each property is found when first asked for.

    Products are enough to find them all. An operator that can do better overrides a measurement:
    `_survey`, `_norms`, `_fourth_moment`, `_largest_cosine` or `_terms`.
    """

    # Whether A^H A is diagonal, which makes GVAMP as cheap as GAMP.
    has_orthogonal_columns = False
    # Whether A A^H is a multiple of the identity.
    has_orthogonal_rows = False
    # Whether each entry of A x depends on its own entry of x alone.
    is_diagonal = False
    # Whether all problems of a batch have one matrix. If not, problem k's is scales[k] times its
    # part of this operator, and what is known of the matrix has a value per problem.
    is_shared = True
    scales: Operand = 1.0
    _most_kurtosis = MOST_KURTOSIS

    def __init__(self, output_shape: Shape, input_shape: Shape, dtype: Any) -> None:
        self.output_shape = output_shape
        self.input_shape = input_shape
        self.shape = (math.prod(output_shape), math.prod(input_shape))
        self.dtype = np.dtype(dtype)

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """A x, for a batch.

        Parameters
        ----------
        x
            An array of shape (batch, rows, columns). The rows are the first axis of `input_shape`,
            or one row if that is its only axis.

        Returns
        -------
        ndarray
            A new array, which holds `output_shape` in the same way.
        """

    @abstractmethod
    def adjoint(self, z: Array) -> Array:
        """A^H z, for a batch.

        Parameters
        ----------
        z
            An array such as `forward` returns.

        Returns
        -------
        ndarray
            A new array such as `forward` takes.
        """

    @property
    def gain(self) -> float:
        """The mean squared norm of a row."""
        return self._norms.gain

    def spread(self, var: Operand) -> Operand:
        """|A|^2 var: the variance of A x if the entries of x are independent."""
        norms = self._norms
        even = norms.gain * ew.average(var if norms.columns is None else var * norms.columns)
        return even if norms.rows is None else even * norms.rows

    def gather(self, precision: Operand) -> Operand:
        """(|A|^2)^T precision."""
        norms = self._norms
        mean = ew.average(precision if norms.rows is None else precision * norms.rows)
        even = norms.gain * self.shape[0] / self.shape[1] * mean
        return even if norms.columns is None else even * norms.columns

    # In a stack, either local defect counts as twin columns and as infinite correlation. Those
    # are the two properties by which a problem passes from GAMP to the next solver.

    @cached_property
    def correlation(self) -> Operand:
        """How much wider the spectrum is than with independent entries, which give at most 1."""
        excess = self._fourth_moment.ratio / self._fourth_moment.error
        return excess if self.is_shared else np.where(self.has_twin_columns, np.inf, excess)

    @property
    def has_twin_columns(self) -> Operand:
        """Whether two columns are known to be nearly parallel."""
        if self.is_shared:
            return self._largest_cosine > _TWIN_COSINE
        return (self._largest_cosine > _TWIN_COSINE_IN_STACK) | self._has_few_terms()

    @property
    def is_spiky(self) -> bool:
        """Whether a few entries are known to carry most of each row or column."""
        return self.is_shared and self._has_few_terms()

    @property
    def suits_gamp(self) -> Operand:
        """Whether the entries look independent, which is what GAMP presumes."""
        if not self.is_shared:
            return (self.correlation > _LEAST_CORRELATION) & (self.correlation < MOST_CORRELATION)
        least = 1 / (MOST_CORRELATION * self._fourth_moment.error**2)
        # The probe sees the whole, and is blind to local defects.
        return least < self.correlation < MOST_CORRELATION and not (
            self.has_twin_columns or self.is_spiky
        )

    def _has_few_terms(self) -> Operand:
        return (self._terms < _FEWEST_TERMS) & (self._terms * self._most_kurtosis < min(self.shape))

    @cached_property
    def _survey(self) -> Survey | None:
        """Sums over the entries, if they can be read."""
        return None

    @cached_property
    def _largest_cosine(self) -> Operand:
        """Between two columns, as far as is known."""
        return 0.0

    @cached_property
    def _terms(self) -> Operand:
        """How many entries carry the shorter of a row and a column: its length over kurtosis."""
        return math.inf

    @cached_property
    def _norms(self) -> Norms:
        if (found := self._survey) is not None:
            return Norms.of(found.rows, found.columns, self.dtype)
        total, columns = _probed_norms(
            self.adjoint, self.output_shape, self.dtype, _PROBES_OF_COLUMNS
        )
        # Large columns would make the rows look uneven.
        evening = 1 if columns is None else _inverse(columns) ** 0.5
        _, rows = _probed_norms(
            lambda x: self.forward(x * evening), self.input_shape, self.dtype, _PROBES_OF_ROWS
        )
        return Norms(total / self.shape[0], rows, columns)

    @property
    def _has_summed_norms(self) -> bool:
        """Whether `_norms` come from the entries, and not from probes."""
        return self._survey is not None

    @property
    def _draws(self) -> float:
        """How many separate numbers the matrix is made of."""
        return self.shape[0] * self.shape[1]

    @cached_property
    def _fourth_moment(self) -> FourthMoment:
        found = self._survey
        if found is None or self._norms.rows is not None or self._norms.columns is not None:
            found = self._probe_evened()
        return _fourth_moment_of(found, self._draws)

    def _probe_evened(self) -> Survey:
        """A survey by products. Rows and columns are made even, or large ones would hide others."""
        real, inputs = np.finfo(self.dtype).dtype, grid(self.input_shape)

        def on_host(method: Callable[[Operand], Operand]) -> Callable[[Operand], Array]:
            return lambda values: device.fetch(method(values))

        forward, adjoint, spread, gather = map(
            on_host, (self.forward, self.adjoint, self.spread, self.gather)
        )
        right = _inverse(gather(real.type(1)))
        left = _inverse(spread(right))
        # If both sides are scaled by their raw norms, each undoes some of the other's evening.
        is_scaled_twice = self._has_summed_norms and min(np.size(left), np.size(right)) > 1
        count = _PROBES_OF_EVENED if is_scaled_twice else probe_count(math.prod(self.shape))
        signs = probe_generator().integers(2, size=(count, *inputs), dtype=np.int8) * 2 - 1
        # The last probe is constant: A's mean acts along it.
        probes = np.concatenate([signs, np.ones_like(signs[:1])]) * np.sqrt(right)
        images = forward(probes.astype(self.dtype)) * np.sqrt(left)
        row_sums, images[-1] = images[-1].copy(), 1
        back = adjoint(images * np.sqrt(left)) * np.sqrt(right)
        rows = np.broadcast_to(left * spread(right), (1, *grid(self.output_shape)))
        columns = np.broadcast_to(right * gather(left), (1, *inputs))
        if is_scaled_twice:
            rows = _without_chance(ew.abs2(images[:-1]))
            columns = _without_chance(back[:-1].real * signs)
        fourth = float(ew.abs2(back[:-1]).sum()) / count / float(rows.sum()) ** 2
        return Survey(rows, columns, row_sums, back[-1], fourth)
