"""The operator, measurements and start that the files of `ampkit recover` describe."""

import dataclasses
import math
import re
from enum import StrEnum
from typing import Any, cast

import numpy as np

from ampkit import checks, operators
from ampkit.compute.tree import evolve
from ampkit.compute.types import Array, Shape
from ampkit.files import catalogue, formats
from ampkit.files.settings import Settings, UnclearText
from ampkit.operators.algebra.restriction import Restricted
from ampkit.operators.matrices.streamed import Panelled
from ampkit.priors import Prior

_ROLES = ("A", "y", "observed", "weights", "covariates", "support", "prior", "init")
_WORDS = {"true": True, "yes": True, "false": False, "no": False}


class Kind(StrEnum):
    matrix = "matrix"
    masks = "masks"
    filters = "filters"


class Axis(StrEnum):
    first = "first"
    last = "last"


class Reader:
    """Reads each file with the settings that `--text [ROLE:]NAME=VALUE` gives it."""

    def __init__(self, settings: list[str]) -> None:
        self.settings: dict[str, dict[str, Any]] = {role: {} for role in _ROLES}
        names = [field.name for field in dataclasses.fields(Settings)]
        roles = {role.lower(): role for role in _ROLES}
        for setting in settings:
            if not (found := re.fullmatch(r"(?:(\w+):)?(\w+)=(.+)", setting)):
                raise ValueError(f"--text must be like y:header=true, found {setting!r}")
            role, name, value = found.groups()
            checks.choice("the setting in --text", name, names)
            is_count = name in ("skip", "index") and value.isdecimal()
            value = int(value) if is_count else value.strip("'")
            if role:
                role = checks.choice("the file in --text", roles.get(role.lower(), role), _ROLES)
            for each in [role] if role else _ROLES:
                self.settings[each][name] = _WORDS.get(str(value).lower(), value)

    def matrix(self, role: str, source: str) -> Any:
        settings = self.settings[role] if formats.is_table(formats.split(source)[0]) else {}
        try:
            return formats.read(source, **settings)
        except UnclearText as error:
            ways = {way.lower().replace("'", ""): when for way, when in error.choices.items()}
            if ways.pop("missing=true", None) and role == "y":
                ways["missing=true"] = "to leave out what was not measured"
            raise ValueError(UnclearText(error.cause, ways).explain(f"--text {role}:")) from None

    def array(self, role: str, source: str) -> Array:
        if hasattr(values := self.matrix(role, source), "toarray"):
            catalogue.require_room(math.prod(values.shape) * values.dtype.itemsize, source)
            values = values.toarray()
        return cast(Array, np.atleast_1d(values))

    def measurements(
        self, source: str, observed: str | None, vector: bool
    ) -> tuple[Array, Array | None]:
        """y, and where it was observed or None for everywhere. A `vector` is one problem's y."""
        self.settings["y"].setdefault("vector", vector)
        y = self.array("y", source)
        mask = self.array("observed", observed) != 0 if observed else None
        if self.settings["y"].get("missing") and (mask is None or mask.shape == y.shape):
            mask = ~np.isnan(y) if mask is None else mask & ~np.isnan(y)
        return y, mask

    def optional(self, role: str, source: str | None) -> Array | None:
        return self.array(role, source) if source else None

    def parameter(self, shape: Shape | None, source: str) -> Array:
        """One of the prior's, for a matrix that takes a signal of this shape flattened."""
        values = self.array("prior", source)
        is_shaped = shape and values.shape[: len(shape)] == shape
        return values.reshape(-1, *values.shape[len(shape or ()) :]) if is_shaped else values

    def signal(self, role: str, source: str, shape: Shape, A: operators.Operator) -> Array:
        """An array in the signal's `shape`, in the one that A takes."""
        values = self.array(role, source)
        if values.shape[: len(shape)] == shape:
            return values.reshape(A.input_shape + values.shape[len(shape) :])
        return values


def parse_shape(sizes: str) -> Shape:
    if not re.fullmatch(r"[1-9]\d*([,x] ?[1-9]\d*)*", sizes):
        raise ValueError(f"--shape must be like 64,48, found {sizes!r}")
    return tuple(map(int, re.split("[,x]", sizes)))


def shaped(prior: Prior, shape: Shape | None) -> tuple[Prior, Shape | None]:
    """The prior and the signal's shape, which either --shape or an image prior may give."""
    if prior.image is None:
        return prior, shape
    if shape and prior.image.shape not in (None, shape):
        raise ValueError(f"--shape must be the prior's, {prior.image.shape}, found {shape}")
    shape = shape or prior.image.shape
    return evolve(prior, shape=shape), shape


def from_matrix(A: Any, y: Array, shape: Shape | None, column_major: bool) -> Any:
    if A.ndim < 2 and len(y) in (1, A.size):
        A = A.reshape(len(y), -1)
    if A.ndim != 2:
        raise ValueError(
            f"A must be a matrix, found shape {A.shape}. For masks or filters, pass --operator"
        )
    if len(y) != A.shape[0] or y.ndim > 2:
        hint = ""
        if abs(len(y) - A.shape[0]) == 1:
            hint = ". If a text file starts with a row of numeric labels, pass --text "
            hint += f"{'y' if len(y) > A.shape[0] else 'A'}:header=true"
        elif len(y) == A.shape[1] or y.shape[-1] == A.shape[0]:
            hint = ". Is one of them transposed?"
        raise ValueError(
            f"y must have a row for each of the {A.shape[0]} rows of A, which has shape {A.shape}, "
            f"found shape {y.shape}{hint}"
        )
    if shape is not None and math.prod(shape) != A.shape[1]:
        raise ValueError(f"--shape must have A's {A.shape[1]} columns as entries, found {shape}")
    operator = operators.as_operator(A, y)
    if shape is None or not column_major:
        return operator
    order = np.arange(A.shape[1]).reshape(shape, order="F").ravel()
    if isinstance(operator, Panelled):
        return Restricted(operator, order)
    return operators.as_operator(
        A.tocsc()[:, order] if hasattr(A, "tocsc") else np.take(A, order, axis=1), y
    )


def from_masks(masks: Array, axis: Axis | None, *readings: Array) -> tuple[Any, ...]:
    """The operator, and each array that is laid out as y with the axis over masks first."""
    if masks.ndim == 3 and axis is None and len(masks) > masks.shape[2]:
        raise ValueError(
            f"masks of shape {masks.shape} may be {masks.shape[2]} masks stacked as in MATLAB, or "
            f"{len(masks)} narrow ones: pass --mask-axis last, or --mask-axis first"
        )
    arrays = [masks, *readings]
    if masks.ndim == 2:
        arrays = [None if each is None else each[None] for each in arrays]
    elif axis is Axis.last:
        arrays = [a if a is None or a.ndim < 3 else np.moveaxis(a, 2, 0) for a in arrays]
    return operators.CodedDiffraction(arrays[0]), *arrays[1:]


def from_filters(filters: Array, *readings: Array) -> tuple[Any, ...]:
    """The operator, and each array that is laid out as y with an axis over channels."""
    y, *rest = (a[None] if a is not None and a.ndim == 1 else a for a in readings)
    if filters.ndim not in (3, 4) or y.ndim < filters.ndim - 1:
        raise ValueError(
            "filters must be (D, P, k) with y (D, q), or (D, P, k1, k2) with y (D, h, w), "
            f"found filters {filters.shape} and y {y.shape}"
        )
    return operators.Convolution(filters, y.shape[1 : filters.ndim - 1]), y, *rest


def with_intercept(covariates: Array | None, shape: Shape) -> Array:
    ones = np.ones((*shape, 1))
    if covariates is None:
        return ones
    if shape not in (covariates.shape, covariates.shape[:-1]):
        return covariates  # which `recover` refuses
    return np.concatenate([ones, covariates.reshape(*shape, -1)], axis=-1)
