"""Check the arguments of a call, and fill in its defaults. All is still in the user's terms."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ampkit import channels, checks, priors
from ampkit.channels import Channel
from ampkit.compute import device
from ampkit.compute import elementwise as ew
from ampkit.compute.tree import map_leaves
from ampkit.compute.types import Array, Operand, Shape
from ampkit.layout import to_grid
from ampkit.operators import FromFunctions, Operator, Stack
from ampkit.operators.real_linear import RealLinear, has_imaginary_part
from ampkit.priors import Prior


@dataclass(frozen=True)
class Call:
    A: Operator
    y: Array
    observed: Array | None  # shaped like y
    weights: Array | None  # shaped like y, and positive
    prior: Prior
    channel: Channel
    learn: frozenset[str]
    init: Any
    # The prior as the result reports it, and the shape that it describes in each problem.
    given: Prior
    shape: Shape
    covariates: int = 0  # how many of A's last columns
    is_fitted: bool = False  # whether the prior and the channel are already near their best


def map_arrays(function: Callable[[Array], Array], prior: Prior) -> Prior:
    """Change each of the prior's parameters that has a value for every entry."""
    if not prior.per_entry:
        return prior
    latent = map_leaves(lambda v: function(v) if np.ndim(v) else v, prior.parts[0])
    return prior.with_latent(latent)


def real_linear(A: Operator) -> RealLinear | None:
    return A.real_linear if isinstance(A, FromFunctions) else None


def _like_y(name: str, values: Array, y: Array, A: Operator) -> Array:
    if isinstance(A, Stack) and values.shape == A.output_shape[1:]:
        values = np.broadcast_to(values, A.output_shape)
    if values.shape not in (y.shape, A.output_shape):
        raise ValueError(f"{name} must have y's shape {y.shape}, found {values.shape}")
    values = device.put(device.place(y), values)
    return values if values.shape == y.shape else np.broadcast_to(values[..., None], y.shape)


def _observed(A: Operator, y: Array, mask: Any, weights: Any) -> tuple[Array | None, Array | None]:
    """Where y counts, and with what positive weight."""
    observed = None
    if mask is not None:
        observed = _like_y("mask", checks.flags("mask", mask, "y was observed"), y, A)
    if weights is None:
        return observed, None
    weights = checks.floating(checks.array("weights", weights))
    if weights.dtype.kind == "c":
        raise TypeError(f"weights must be real, found dtype {weights.dtype}")
    weights = _like_y("weights", weights, y, A)
    weights = checks.finite(
        "weights", weights if observed is None else np.where(observed, weights, 0)
    )
    if (least := weights.min().item()) < 0:
        raise ValueError(f"weights must not be negative, found {least:g}")
    return (None, weights) if least else (weights > 0, np.where(weights > 0, weights, 1))


def _learned_names(learn: Any, prior: Prior, channel: Channel) -> set[str]:
    latent = prior.rows or prior.image or prior.parts[0]
    known = {f"prior.{name}" for name in latent.learnable if name not in prior.per_entry}
    known |= {f"channel.{name}" for name in channel.learnable}
    if isinstance(learn, bool | np.bool_):
        return known if learn else set()
    if not isinstance(learn, Collection):
        raise TypeError(f"learn must be True, False or a collection of names, found {learn!r}")
    names = [learn] if isinstance(learn, str) else learn
    return {checks.choice("each name in learn", name, sorted(known)) for name in names}


def _check_arrays(prior: Prior, shape: Shape, A: Operator, batch: Shape) -> None:
    shapes = [shape, A.input_shape if isinstance(A, Stack) else shape]
    shapes = list(dict.fromkeys([*shapes, shapes[-1] + batch]))

    def check(name: str, values: Operand) -> None:
        if np.ndim(values) and values.shape not in shapes:
            raise ValueError(
                f"the prior's {name} must be a number or have x's shape, "
                f"{' or '.join(map(str, shapes))}, found {values.shape}"
            )

    for name in prior.per_entry:
        map_leaves(partial(check, name), getattr(prior.parts[0], name))


def checked_call(
    A: Operator,
    y: Array,
    prior: Any,
    channel: Any,
    *,
    mask: Any = None,
    weights: Any = None,
    learn: Any = False,
    init: Any = "auto",
) -> Call:
    y, pair, names = device.put(A.place, checks.data("y", y)), real_linear(A), set()
    if y.shape[: len(A.output_shape)] != A.output_shape or y.ndim > len(A.output_shape) + 1:
        to_grid("y", y, A.output_shape)  # which says what is wrong
    if pair and A.dtype.kind != "c":
        if has_imaginary_part(y):
            raise ValueError("y is complex, but A gives only real values: pass y.real")
        y = y.real
    observed, weights = _observed(A, y, mask, weights)
    checks.finite("y", y if observed is None else np.where(observed, y, 0))
    of_one_problem = tuple(range(isinstance(A, Stack), len(A.output_shape)))
    if observed is not None and not observed.any(axis=of_one_problem).all():
        name = "mask" if weights is None else "mask and weights"
        raise ValueError(f"{name} must mark at least one entry of each problem as observed")

    is_complex = pair.has_complex_x if pair else A.dtype.kind == "c" or ew.is_complex(y)
    if channel is None:
        channel, names = channels.Gaussian(), {"channel.var"}
    if prior is None:
        prior = priors.Flexible(complex=is_complex)
        names |= {f"prior.{name}" for name in prior.learnable}
    checks.instance("prior", prior, Prior, "priors.Gaussian()")
    checks.instance("channel", channel, Channel, "channels.Gaussian(var=0.01)")
    if prior.image is not None:  # pictures are mostly real, whatever A is
        is_complex = ew.is_complex(y) and not pair
    shape = pair.shape if pair else A.input_shape[isinstance(A, Stack) :]
    prior = prior.suited(shape, is_complex)
    if isinstance(A, FromFunctions) and not prior.is_complex:
        A = A.of_real_signal()
    if isinstance(prior, priors.Network):
        shape = prior.layers[0].W.input_shape
    names |= _learned_names(learn, prior, channel)
    _check_arrays(prior, shape, A, y.shape[len(A.output_shape) :])
    return Call(A, y, observed, weights, prior, channel, frozenset(names), init, prior, shape)
