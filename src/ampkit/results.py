"""What `recover` and `spectral` return."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from ampkit import checks
from ampkit.compute import device
from ampkit.compute.tree import evolve, map_leaves
from ampkit.compute.types import Array, Seed
from ampkit.posterior import entries
from ampkit.posterior.sets import credible_sets
from ampkit.priors import Entrywise
from ampkit.priors.atoms import point_masses

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The fields that are shaped like x, and how they scale with it.
_DEGREES = {"x": 1, "layers": 1, "debiased": 1, "var": 2, "layer_var": 2, "debiased_var": 2}
_DEGREES |= {"_probability": 0, "_draws": 1, "_clusters": 0}
_COVARIATES = {"covariate_coef": 1, "covariate_var": 2}


@dataclass(frozen=True)
class History:
    """Arrays with a row per iteration (row 0 is the start) and, for a batch, a column per problem.

    A problem that has stopped has NaN in later rows.

    Attributes
    ----------
    predicted_mse
        The mean variance of x.
    step
        The mean of |x_t - x_{t-1}|^2.
    misfit
        The measured over the predicted variance of the residuals: near 1 when all is well.
    damping
        The weight on the old messages.
    """

    predicted_mse: Array
    step: Array
    misfit: Array
    damping: Array


@dataclass(frozen=True)
class Iterate:
    """What a callback is given. In a batch, problems that have stopped keep their last values.

    Attributes
    ----------
    iteration
        0 for the start.
    x, predicted_mse, layers
        As in `Result`.
    """

    iteration: int
    x: Array
    predicted_mse: Any
    layers: tuple[Array, ...]


def map_signals[R](
    record: R, function: Callable[[Array, int], Array], covariates: bool = False
) -> R:
    """A result or an iterate, with function(values, degree) for each array shaped like x."""
    degrees, done = _DEGREES | _COVARIATES if covariates else _DEGREES, {}

    def once(degree: int, values: Array) -> Array:  # x is also the last layer
        if id(values) not in done:
            done[id(values)] = function(values, degree)
        return done[id(values)]

    fields = {name: value for name, value in vars(record).items() if name in degrees}
    return evolve(
        record, **{n: map_leaves(partial(once, degrees[n]), v) for n, v in fields.items()}
    )


def _reach(level: float) -> float:
    """Half the width of a normal interval, in standard deviations."""
    return NormalDist().inv_cdf((1 + checks.real("level", level, "(0, 1)")) / 2)


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """An estimate of the signal, with its uncertainty and the way the run ended.

    For a batch, `x` and `var` have a last axis over problems, `prior` and `channel` are tuples,
    and `predicted_mse`, `status`, `converged` and `iterations` are arrays.

    Attributes
    ----------
    x, var
        The posterior mean and variance of each entry.
    predicted_mse
        The mean of `var`.
    status, iterations
        How the run ended, as a `Status`, and after how many steps.
    solver, reason
        "gamp", "vamp" or "ep", and why. In a batch, all that gave answers are joined by "+".
    prior, channel
        The fitted models.
    history
        The course of the run.
    layers, layer_var
        For a `Network` the latent, then each layer's output. The last is x.
    debiased, debiased_var
        What y alone says of each entry, which is its true value plus Gaussian noise, and the
        variance of that noise.
    covariate_coef, covariate_var
        The coefficient of each covariate and its variance, or None if there were none.
    """

    x: Array
    var: Array
    predicted_mse: Any
    status: Any
    iterations: Any
    solver: str
    reason: str
    prior: Any
    channel: Any
    history: History
    layers: tuple[Array, ...]
    layer_var: tuple[Array, ...]
    debiased: Array
    debiased_var: Array
    covariate_coef: Array | None = field(default=None, kw_only=True)
    covariate_var: Array | None = field(default=None, kw_only=True)
    # Where supports were sampled: draws of x, and labels that stand-ins share. Otherwise NaN.
    _draws: tuple[Array, ...] = field(default=(), init=False)
    _clusters: Array | None = field(default=None, init=False)

    is_stacked: ClassVar[bool] = False

    @property
    def converged(self) -> Any:
        """Whether the iteration settled, with residuals that agree with the fitted model."""
        return self.status == "converged"

    def _by_problem(
        self, function: Callable[..., Array], *arrays: Array, together: bool = True
    ) -> Array:
        """function(prior, *arrays) for each problem, on the host."""
        arrays = tuple(map(device.fetch, arrays))
        if not np.ndim(self.status):
            return function(self.prior, *arrays)
        first = self.prior[0]
        is_uniform = together and isinstance(first, Entrywise) and not first.per_entry
        if is_uniform and all(prior is first for prior in self.prior):
            return function(first, *arrays)
        parts = [
            function(prior, *(a[..., k] for a in arrays)) for k, prior in enumerate(self.prior)
        ]
        return np.stack(parts, axis=-1)

    @cached_property
    def nonzero_probability(self) -> Array:
        """The posterior probability that each entry is not 0.

        Under the default prior it rests on evidence against 0, even if the fit has no spike there.
        Under any other prior without one, it is 1.
        """
        chances = self._by_problem(entries.nonzero_probability, self.debiased, self.debiased_var)
        if self._draws:  # the messages count as one more draw, for entries too rare to be drawn
            draws = np.array([device.fetch(draw) for draw in self._draws])
            counted = (np.count_nonzero(draws, axis=0) + chances) / (len(draws) + 1)
            chances = np.where(np.isnan(draws[0]), chances, counted)
        return self._like_x(chances)

    def sample(self, count: int, rng: Seed = None) -> Array:
        """Draws of x from its posterior.

        Where supports were sampled, they are that sampler's, and keep the dependence between
        entries. There are 32 to 640 of those, and more are repeats. Elsewhere each entry is drawn
        from its own posterior, independently of the others.

        Parameters
        ----------
        count
            The number of draws.
        rng
            A seed or a NumPy generator.

        Returns
        -------
        ndarray
            Of shape ``(count, *x.shape)``.
        """
        count, generator = checks.count("count", count), np.random.default_rng(rng)
        moments = (self.x, self.var, self.debiased, self.debiased_var)
        draws = self._by_problem(partial(entries.draws, count, generator), *moments)
        if self._draws:
            order = np.resize(generator.permutation(len(self._draws)), count)
            kept = np.array([device.fetch(self._draws[k]) for k in order])
            draws = np.where(np.isnan(kept), draws, kept)
        return self._like_x(draws)

    def credible_sets(self, level: float = 0.95) -> list[Any]:
        """Small sets of entries, each of which holds a non-zero with probability `level` or more.

        A set has several entries where their columns are too alike to be told apart.

        Parameters
        ----------
        level
            Between 0 and 1.

        Returns
        -------
        list of ndarray
            Disjoint arrays of indices into the flattened x, each with its likeliest entry first.
            For a batch or a stack, such a list for each problem.
        """
        level = checks.real("level", level, "(0, 1)")
        sampled = () if self._clusters is None else (self._clusters, *self._draws)
        found: list[Any] = []

        def find(_: Any, *own: Array) -> Array:
            found.append(credible_sets(level, *(values.ravel() for values in own)))
            return np.zeros(1)

        self._by_problem(find, self.nonzero_probability, *sampled, together=False)
        return found if np.ndim(self.status) else found[0]

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Bounds (low, high) that hold each entry's true value with probability `level`.

        They come from the posterior's mean and variance. If the prior has point masses, no such
        interval covers at the stated rate, so they surround `debiased` instead, with the larger of
        the two variances, and are widened to hold x.
        For a complex signal, the real and imaginary parts of the bounds apply to those of x.

        Parameters
        ----------
        level
            Between 0 and 1.

        Returns
        -------
        low, high
            Shaped like x.
        """
        reach = _reach(level)

        def bounds(prior: Any, x: Array, var: Array, r: Array, noise: Array) -> Array:
            atoms, power = point_masses(prior)
            unbiased = noise < 1e4 * power if atoms else False  # and measured at all
            centre, width = (
                np.where(unbiased, r, x),
                reach * np.sqrt(np.maximum(np.where(unbiased, noise, 0), var)),
            )
            if np.iscomplexobj(x):
                real, imag = (
                    bounds(prior, part(x), var / 2, part(r), noise / 2)
                    for part in (np.real, np.imag)
                )
                return real + 1j * imag
            return np.array([np.minimum(centre - width, x), np.maximum(centre + width, x)])

        low, high = self._by_problem(bounds, self.x, self.var, self.debiased, self.debiased_var)
        return self._like_x(low), self._like_x(high)

    def covariate_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Bounds that hold each covariate's true coefficient with probability `level`.

        Parameters
        ----------
        level
            Between 0 and 1.

        Returns
        -------
        low, high
            Shaped like `covariate_coef`. If that is complex, each part has its own bounds.
        """
        if self.covariate_coef is None:
            raise ValueError("this result has no covariates: pass covariates= to recover")
        coef, width = device.fetch(self.covariate_coef), np.sqrt(device.fetch(self.covariate_var))
        width = width * (_reach(level) * ((1 + 1j) * 0.5**0.5 if np.iscomplexobj(coef) else 1))
        return self._like_x(coef - width), self._like_x(coef + width)

    def _like_x(self, values: Array) -> Array:
        return cast(Array, device.unwrapped(device.put(device.place(self.x), values)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, atomically, to one .npz file that `ampkit.load` reads.

        Parameters
        ----------
        path
            The file, which is replaced if it exists.
        """
        from ampkit.files import saved

        saved.save(self, path)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the predicted error and the step size against the iteration.

        Parameters
        ----------
        ax
            Where to draw; by default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots()[1]
        for values, label, style in [
            (self.history.predicted_mse, "predicted mse", "C0-"),
            (self.history.step, "mean squared step", "C1:"),
        ]:
            ax.semilogy(values.reshape(len(values), -1), style)[0].set_label(label)
        ax.set(xlabel="iteration", ylabel="per entry")
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        ax.legend()
        return ax

    def __repr__(self) -> str:
        if np.ndim(self.status):
            ending = f"{self.converged.sum()} of {self.status.size} problems converged"
            span = f"{self.predicted_mse.min():.3g} to {self.predicted_mse.max():.3g}"
            details = [f"predicted mse: {span}"]
        else:
            ending = f"{self.status} after {self.iterations} iterations"
            details = [
                f"predicted mse: {self.predicted_mse:.3g}",
                f"prior: {self.prior}",
                f"channel: {self.channel}",
            ]
        lines = [
            f"{self.solver.upper()}: {ending}",
            f"why: {self.reason}",
            f"x: {self.x.dtype} {tuple(self.x.shape)}",
            *details,
        ]
        return "\n  ".join(lines)


@dataclass(frozen=True, repr=False, eq=False)
class RowResult(Result):
    """The result under a prior over rows: one problem, whose `x` has a last axis of q columns."""

    # The q x q mean of e e^H over the rows' errors e; None after a nonlinear layer.
    error_covariance: Array | None
    column_channels: tuple[Any, ...]  # `channel` has the mean of their parameters
    _probability: Array

    @property
    def nonzero_probability(self) -> Array:
        """For each entry, the posterior probability that its row is not 0."""
        return self._probability


@dataclass(frozen=True, repr=False, eq=False)
class StackResult(Result):
    """The result for `operators.Stack`, where the first axis of `x` runs over the matrices.

    What has a value per problem has the shape of `x` without its second axis. `prior` and
    `channel` are flat tuples in that order.
    """

    is_stacked = True

    def _by_problem(
        self, function: Callable[..., Array], *arrays: Array, together: bool = True
    ) -> Array:
        flat = (np.moveaxis(device.fetch(a), 1, 0).reshape(a.shape[1], -1) for a in arrays)
        values = super()._by_problem(function, *flat, together=together)
        shaped = values.reshape(*values.shape[:-1], *self.status.shape)
        return shaped.swapaxes(values.ndim - 2, values.ndim - 1)


@dataclass(frozen=True, eq=False)
class SpectralResult:
    """The spectral estimate, scaled to the signal's norm. For a batch, values are per problem.

    Attributes
    ----------
    x
        The estimate.
    overlap
        Its predicted squared correlation with the signal; 0 below the weak threshold.
    eigenvalue
        The largest of A^H diag(T) A, with A's rows scaled to unit norm.
    """

    x: Array
    overlap: Any
    eigenvalue: Any
