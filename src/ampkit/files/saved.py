"""A result as one file: a zip of .npy arrays and a JSON index. docs/files.md defines it."""

import json
import math
import os
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from ampkit.compute import device
from ampkit.compute.tree import as_tuple
from ampkit.files import atomic, catalogue, npy
from ampkit.files.descriptions import Described, build, describe
from ampkit.priors.atoms import point_masses
from ampkit.version import __version__

_INDEX, _FORMAT, _VERSION = "ampkit.json", "ampkit-result", 1
# These lists are the format. They do not follow the classes.
FIELDS = (
    *("x", "var", "predicted_mse", "status", "iterations", "solver", "reason", "prior", "channel"),
    *("layers", "layer_var", "debiased", "debiased_var"),
)
HISTORY = ("predicted_mse", "step", "misfit", "damping")
COVARIATES = ("covariate_coef", "covariate_var")
ROWS = ("error_covariance", "column_channels")


class _Encoder:
    """Turns values into strict JSON, and puts each array into the archive once."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.stored: dict[int, tuple[str, Any]] = {}  # which keeps each array, and so its id

    def __call__(self, value: Any, place: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, complex):
            return {"complex": self([value.real, value.imag], place)}
        if isinstance(value, list | tuple):
            return [self(item, f"{place}.{k}") for k, item in enumerate(value)]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return {"array": self.store(value, place)}
        if hasattr(value, "tocsr"):
            value = value.tocsr()
            parts = {name: getattr(value, name) for name in ("data", "indices", "indptr", "shape")}
            return {"csr": self.each(parts, place)}
        model = describe(value)
        parts = {
            key: self.each(getattr(model, key), f"{place}.{key}")
            for key in ("arguments", "learned")
        }
        return {"model": model.name, "text": model.text, **parts}

    def each(self, values: dict[str, Any], place: str = "") -> dict[str, Any]:
        return {k: self(v, f"{place}.{k}" if place else k) for k, v in values.items()}

    def store(self, values: Any, name: str) -> str:
        if id(values) not in self.stored:
            self.stored[id(values)] = name, values
            npy.write_member(self.archive, name, values)
        return self.stored[id(values)][0]


class _Decoder:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.arrays: dict[str, Any] = {}

    def __call__(self, data: Any) -> Any:
        match data:
            case list():
                return tuple(map(self, data))
            case {"float": text}:
                return float(text)
            case {"complex": parts}:
                return complex(*self(parts))
            case {"array": name}:
                if name not in self.arrays:
                    self.arrays[name] = npy.read_member(self.archive, name)
                return self.arrays[name]
            case {"csr": parts}:
                from scipy.sparse import csr_array

                data, indices, indptr, shape = map(
                    self.each(parts).get, ("data", "indices", "indptr", "shape")
                )
                matrix: Any = csr_array((data, indices, indptr), shape)  # type: ignore[arg-type]
                matrix.check_format()
                return matrix
            case {"model": name, "text": text, "arguments": arguments, "learned": learned}:
                return build(Described(name, text, self.each(arguments), self.each(learned)))
        return data

    def each(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in values.items()}


def _on_host(value: Any) -> Any:
    return tuple(map(device.fetch, value)) if type(value) is tuple else device.fetch(value)


def write_to(file: IO[bytes], result: Any) -> None:
    fields = {name: getattr(result, name) for name in FIELDS}
    fields |= {f"history.{name}": getattr(result.history, name) for name in HISTORY}
    if result.covariate_coef is not None:
        fields |= {name: getattr(result, name) for name in COVARIATES}
    if hasattr(result, "column_channels"):
        fields |= {name: getattr(result, name) for name in ROWS}
    if result._draws:
        fields |= {"draws": np.array(_on_host(result._draws)), "clusters": result._clusters}
    if result.is_stacked:
        fields["stacked"] = True
    # Derived from the prior, which may not come back whole.
    fields["nonzero_probability"] = result.nonzero_probability
    fields = {name: _on_host(value) for name, value in fields.items()}
    fields["point_masses"] = [point_masses(prior) for prior in as_tuple(result.prior)]
    with ZipFile(file, "w") as archive:
        index = {"format": _FORMAT, "version": _VERSION, "written_by": f"ampkit {__version__}"}
        index["result"] = _Encoder(archive).each(fields)
        archive.writestr(_INDEX, json.dumps(index, allow_nan=False))


def save(result: Any, path: str | os.PathLike[str]) -> None:
    with atomic.replacing(Path(path).expanduser()) as file:
        write_to(file, result)


def is_result(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with catalogue.reading(path), ZipFile(path) as archive:
        return _INDEX in archive.namelist()


def read(path: Path) -> dict[str, Any]:
    """The result's fields, by their names in the format."""
    with catalogue.reading(path), ZipFile(path) as archive:
        if _INDEX not in archive.namelist():
            raise ValueError("it is not a saved result. For a plain array, use ampkit.files.read")
        size = sum(entry.size for entry in npy.members(archive).values())
        catalogue.require_room(size + 10 * archive.getinfo(_INDEX).file_size, str(path))
        index = json.loads(archive.read(_INDEX))
        if (index["format"], index["version"]) != (_FORMAT, _VERSION):
            raise ValueError(
                f"it is {index['format']} version {index['version']}, and this release reads "
                f"{_FORMAT} up to version {_VERSION}: upgrade ampkit"
            )
        return _Decoder(archive).each(index["result"])
