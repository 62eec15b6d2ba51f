"""Restate a call in the units and layout that solvers use."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ampkit import checks
from ampkit.channels import Channel
from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.process import memory
from ampkit.compute.tree import evolve, map_leaves, take
from ampkit.compute.types import Array, Operand
from ampkit.layout import check_chain, from_grid, to_grid
from ampkit.operators import Operator
from ampkit.operators.matrices.on_device import widened
from ampkit.priors import Prior
from ampkit.recovery.call import Call, map_arrays
from ampkit.results import Result
from ampkit.solvers.interface import Request, Start
from ampkit.solvers.policy import Learned
from ampkit.solvers.start.spectral_law import starts_spectral
from ampkit.solvers.state import Problem, Readings, mean_power

# The fewest arrays of the size of y, and of x, that are held at once. A hard problem takes more.
ARRAYS_TO_ITERATE, ARRAYS_TO_START = (4, 10), (1, 2)


@dataclass(frozen=True)
class Prepared:
    call: Call
    operator: Operator
    problem: Problem
    learned: Learned
    batched: bool
    mean_weight: Operand | None  # the solver's channel is that of a reading with this weight

    @property
    def is_joint(self) -> bool:
        """Whether the batch is the columns of one problem."""
        return self.call.prior.rows is not None

    @property
    def is_symmetric(self) -> bool:
        """Whether the prior leaves a global sign or phase free. A picture is shown upright."""
        return self.call.prior.image is not None or self.call.prior.is_symmetric

    def signal(self, values: Operand, degree: int = 1, layer: int = -1) -> Array:
        """A solver's x (or, with degree 2, its variance) in the user's units and shape."""
        unit = self.problem.unit.astype(values.real.dtype)
        values = values * unit
        if degree == 2:
            values *= unit
        weights = [each.W for each in self.problem.prior.parts[1]]
        shapes = [W.input_shape for W in weights[:1]] + [W.output_shape for W in weights[:-1]]
        shapes.append(self.operator.input_shape)
        return from_grid(values, shapes[layer], self.batched)

    def some(self, problems: Array) -> Problem:
        return self.problem if len(problems) == self.problem.batch else take(self.problem, problems)

    def each(self, values: Operand) -> Any:
        """An array with a value per problem, or that value alone if there is no batch."""
        return values.ravel() if self.batched else values.item()


def _readings(call: Call, dtype: Any) -> tuple[Readings, Array, Operand | None, bool]:
    """On the solver's grid, with a stand-in for every missing y, and a mean weight of 1.

    Also each problem's count of readings and its mean weight, and whether there is a batch.
    """
    A, y = call.A, device.put(call.A.place, call.y)
    y = y.astype(np.result_type(dtype, 1j) if ew.is_complex(y) else dtype, copy=False)
    y, batched = to_grid("y", y, A.output_shape)
    observed, weights = (
        None if values is None else to_grid("y", device.put(A.place, values), A.output_shape)[0]
        for values in (call.observed, call.weights)
    )
    count, mean = np.full((len(y), 1, 1), y[0].size), None
    if observed is not None:
        lowest = np.where(observed, y.real, np.inf).min(axis=(1, 2), keepdims=True)
        y = np.where(observed, y, lowest * (1 + 1j) if ew.is_complex(y) else lowest)
        count = observed.sum((1, 2), keepdims=True)
    if weights is not None:
        seen = weights if observed is None else weights * observed
        mean = device.fetch(seen.sum((1, 2), keepdims=True) / count).astype(float)
        weights = weights / mean if observed is None else np.where(observed, weights / mean, 1)
        # A reading with less weight counts for nothing, and its variance would overflow.
        weights = np.maximum(weights, float(np.finfo(dtype).eps) ** 2).astype(dtype)
    return (
        Readings(y, None if observed is None else observed.astype(dtype), weights),
        count,
        mean,
        batched,
    )


def _per_problem[T](model: T, batch: int, dtype: Any) -> T:
    """A model whose parameters have the working precision, and the form that `average` gives."""

    def spread(value: Operand) -> Operand:
        kind = np.result_type(dtype, 1j) if ew.is_complex(value) else dtype
        values = np.full((batch, *(np.shape(value)[1:] or (1, 1))), value, kind)
        return values[0, 0, 0] if values.size == 1 else values

    return map_leaves(spread, model)


def _check_range(name: str, size: Array, dtype: Any) -> None:
    limit = float(np.finfo(dtype).max) ** 0.45
    if not np.all((1 / limit < size) & (size < limit)):
        found = size.flat[np.abs(np.log(size)).argmax()]
        raise ValueError(
            f"{name} is of size {found:.0e}, and its variance is out of {np.dtype(dtype)}'s range: "
            "rescale A or y"
        )


def _require_room(A: Operator, y: Array, dtype: Any, arrays: tuple[int, int]) -> None:
    if A.place is None and y.shape[: len(A.output_shape)] == A.output_shape:
        (n, d), problems = A.shape, y.size // A.shape[0]
        needed = problems * (arrays[0] * n + arrays[1] * d) * dtype.itemsize
        what = f"Solving {problems} problem{'s' * (problems > 1)} of {n} x {d}"
        memory.require(needed, what, memory.LESS_AT_ONCE)


def _starting_prior(call: Call, batch: int) -> Prior:
    """The prior, or the entrywise one from which a run starts, with its arrays on the grid."""
    prior, A = call.prior, call.A
    if prior.rows is not None:
        prior.rows.matrix(batch)  # which checks the number of columns
        prior = prior.with_latent(prior.rows.marginal())
    elif prior.image is not None:
        prior = prior.marginal()
    else:
        shape = call.shape if prior.parts[1] else A.input_shape
        shape = (A.shape[1] - call.covariates,) if call.covariates else shape
        prior = map_arrays(lambda values: to_grid("prior", values, shape)[0], prior)
    return prior


def _beside(A: Operator, prior: Prior, least: Any) -> Prior:
    """With its layers' weights where A is and, on a device, in at least this precision."""
    if not (layers := prior.parts[1]):
        return prior
    last = f"the prior's layers[{len(layers) - 1}]"
    check_chain("A", A.input_shape, last, layers[-1].W.output_shape)
    moved = (evolve(each, W=widened(each.W.moved(A.place), least)) for each in layers)
    return (
        evolve(prior, layers=tuple(moved))
        if A.place or any(each.W.place for each in layers)
        else prior
    )


def _unit(call: Call, y: Array, power: Operand, dtype: Any) -> Array:
    """Balance x and z about 1, if z has this power a priori. A power of two changes no digit."""
    channel, gain, size = call.channel, call.A.gain, np.full((len(y), 1, 1), power**0.5)
    if channel.degree:
        peak = np.abs(y).max(axis=(1, 2), keepdims=True).astype(float)
        size = np.where(peak > 0, peak ** (1 / channel.degree), size)
    elif (seen := channel.power(y.astype(np.result_type(y, float)))) is not None:
        size = np.where(ew.average(seen) > 0, ew.average(seen) ** 0.5, size)
    _check_range("y", size, float)
    _check_range("x", size / (gain**0.5 * call.A.scales), dtype)
    unit = np.exp2(np.rint(np.log2(size / gain**0.25)))
    if call.prior.rows is not None:  # the columns are mixed, so they need one unit
        unit[:] = np.exp2(np.rint(np.log2(unit).mean()))
    return cast(Array, unit)


def _started(
    prior: Prior,
    channel: Channel,
    readings: Readings,
    count: Array,
    power: Operand,
    learned: Learned,
) -> tuple[Prior, Channel, Operand]:
    """The model from which learning starts, and the power of z, given what y shows of that."""
    seen = channel.power(readings.y)
    if seen is not None:
        seen = readings.seen(seen if readings.weights is None else seen * readings.weights)
        seen = ew.average(seen) * (1 if readings.observed is None else readings.y[0].size / count)
        seen = np.where(seen > 0, seen, power)
    sets_unit = channel.unit_power is not None
    starts = channel.started(power if seen is None or sets_unit else seen)
    channel, (latent, layers) = evolve(channel, **learned.only("channel", starts)), prior.parts
    learns_scale = learned.scale_of(latent)
    if seen is not None and (learns_scale or not sets_unit):
        model_power, power = power, np.maximum(seen - channel.var, seen / count**0.5)
        centred = latent.is_symmetric or all(f"prior.{n}" in learned for n in latent.learnable)
        if learns_scale and centred and not any(np.any(layer.offset) for layer in layers):
            prior = prior.with_latent(latent.scaled(np.sqrt(power / model_power)))
    return prior, channel, power


def prepare(call: Call, arrays: tuple[int, int] = ARRAYS_TO_ITERATE) -> Prepared:
    A, channel, names = call.A, call.channel, set(call.learn)
    prior = _starting_prior(call, call.y.size // A.shape[0])
    weights = [layer.W for layer in prior.parts[1]]
    promoted = np.result_type(call.y, *(W.dtype for W in (A, *weights)))
    dtype = np.finfo(checks.floating_type(promoted)).dtype
    _require_room(A, call.y, dtype, arrays)
    prior = _beside(A, prior, dtype)
    readings, count, mean_weight, batched = _readings(call, dtype)
    is_complex = A.dtype.kind == "c" or prior.is_complex
    (channel if mean_weight is None else channel.weighted(1.0)).check(readings.y, is_complex)
    for name, W in [("A", A), *((f"W of layers[{k}]", W) for k, W in enumerate(weights))]:
        if not 0 < W.gain < np.inf:
            raise ValueError(f"{name} must have a finite, non-zero norm in {W.dtype}")

    # The entrywise prior that a run starts from has its scale learned, if the user's has.
    if "prior.covariance" in names or call.prior.image is not None:
        names.add("prior.var")
    if Learned(frozenset(names)).scale_of(prior.parts[0]):
        names -= {f"channel.{name}" for name in channel.unit_parameters}
    learned = Learned(frozenset(names))
    power = A.gain * A.scales**2 * mean_power(prior)
    unit = _unit(call, readings.y, power, dtype)
    readings = evolve(readings, y=readings.y * (unit**-channel.degree).astype(dtype))
    prior, channel = prior.scaled(A.scales / unit), channel.scaled(1 / unit)
    channel = channel if mean_weight is None else channel.weighted(mean_weight)
    model = (prior, channel, power / unit**2, count)
    if not call.is_fitted:
        model = (*_started(prior, channel, readings, count, power / unit**2, learned), count)
    if call.prior.image is not None:
        learned = Learned(learned.names - {"prior.var"})
    problem = Problem(
        readings,
        *_per_problem(model, len(unit), dtype),
        np.result_type(dtype, 1j) if is_complex else dtype,
        unit / A.scales,
        call.covariates,
    )
    return Prepared(call, widened(A, dtype), problem, learned, batched, mean_weight)


def checked_start(prepared: Prepared, request: Request) -> Start:
    """Where the solvers start, in their units."""
    problem, init, batch = prepared.problem, prepared.call.init, prepared.problem.batch
    name = init if isinstance(init, str) else "prior"
    checks.choice("init, unless an array or a result,", name, ("auto", "prior", "spectral"))
    is_spectral = starts_spectral(name, problem.channel, request.preprocess)
    if isinstance(init, str):
        return Start(spectral=request if is_spectral else None)
    guess, error = (init.x, init.predicted_mse) if isinstance(init, Result) else (init, 0.0)
    guess = checks.finite("init", device.put(prepared.operator.place, checks.data("init", guess)))
    x, _ = to_grid("init", guess, prepared.operator.input_shape)
    if len(x) not in (1, batch):
        raise ValueError(f"init must hold {batch} problems as y does, found {len(x)}")
    if np.iscomplexobj(x) and not problem.prior.is_complex:
        raise ValueError("init is complex, but the prior is real")
    x, real = x / problem.unit, problem.power.dtype
    if np.any(np.abs(x) ** 2 * prepared.operator.gain > 1e12 * problem.power):
        raise ValueError("init is over a million times larger than y allows")
    error = (np.reshape(error, (-1, 1, 1)) / problem.unit**2).astype(real)
    return Start(x.astype(problem.z_dtype if problem.prior.is_complex else real), error)
