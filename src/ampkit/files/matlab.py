"""MATLAB's .mat files up to version 7, through SciPy. Version 7.3 is HDF5."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import matlab

from ampkit.compute.types import Array, Shape
from ampkit.files import hdf5
from ampkit.files.catalogue import Catalogue, Entry, dense, describe, sparse

_MOST_COMPRESSION = 1032  # of zlib


def _fields(struct: Array) -> Catalogue:
    return {name: _loaded(struct[name].item()) for name in struct.dtype.names or ()}


def _loaded(value: Any) -> Entry:
    if hasattr(value, "toarray"):
        return sparse(value.shape, 0, lambda: value)
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        return Entry("struct", fields=partial(_fields, value))
    return dense(np.shape(value), np.asarray(value).dtype, lambda: value)


def _variable(path: Path, name: str, shape: Shape, kind: str) -> Entry:
    def load() -> Any:
        # mat_dtype=True would restore the class too, but it drops imaginary parts.
        return matlab.loadmat(str(path), variable_names=[name], spmatrix=False)[name]

    def load_in_class() -> Any:
        """MATLAB stores whole numbers in a narrower type than their class."""
        values = load()
        return values if values.dtype.kind == "c" else values.astype(dtype, copy=False)

    if kind == "sparse":
        return sparse(shape, 0, load)
    if kind == "struct" and math.prod(shape) == 1:
        return Entry(f"struct, whose fields are {name}.FIELD", fields=lambda: _fields(load()))
    if (dtype := hdf5.MATLAB_TYPES.get(kind)) is None:
        return Entry(describe(shape, kind))
    entry = dense(shape, dtype, load_in_class)
    if kind == "logical":  # which may be sparse
        return replace(entry, size=min(entry.size, _MOST_COMPRESSION * path.stat().st_size))
    return entry


@contextmanager
def open_mat(path: Path) -> Iterator[Catalogue]:
    with open(path, "rb") as file:
        if file.read(12) == b"# Created by":
            raise ValueError("it is in Octave's text format: save it again with save -v7")
    if matlab.matfile_version(str(path))[0] == 2:
        with hdf5.open_hdf5(path) as found:
            yield found
    else:
        listed = matlab.whosmat(str(path), chars_as_strings=False)
        yield {v[0]: _variable(path, *v) for v in listed if not v[0].startswith("__")}


def write_mat(file: Any, values: Array, name: str) -> None:
    matlab.savemat(file, {name: values}, oned_as="column")
