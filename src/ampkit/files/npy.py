"""NumPy's .npy and .npz files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy

from ampkit.compute.types import Array, Shape
from ampkit.files.catalogue import Catalogue, Entry, dense, describe, sparse

if TYPE_CHECKING:
    from zipfile import ZipFile

LEAST_TO_MAP = 2**26


def _header(file: IO[bytes]) -> tuple[Shape, np.dtype[Any]]:
    early = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if early else npy.read_array_header_2_0)(file)
    return shape, dtype


@contextmanager
def open_npy(path: Path) -> Iterator[Catalogue]:
    with open(path, "rb") as file:
        shape, dtype = _header(file)
        stored = path.stat().st_size - file.tell()
    entry = dense(shape, dtype, partial(np.load, path, allow_pickle=False))
    if entry.size > stored:
        raise ValueError(
            f"it declares {entry.description}, of {entry.size:,} bytes, but holds {stored:,}"
        )
    if entry.size >= LEAST_TO_MAP:
        entry = Entry(entry.description, partial(np.load, path, mmap_mode="r", allow_pickle=False))
    yield {"": entry}


def read_member(archive: "ZipFile", name: str) -> Array:
    with archive.open(f"{name}.npy") as file:
        return npy.read_array(file, allow_pickle=False)


def write_member(archive: "ZipFile", name: str, values: Array) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        npy.write_array(file, values, allow_pickle=False)


def members(archive: "ZipFile") -> Catalogue:
    found = {}
    for name in (name[:-4] for name in archive.namelist() if name.endswith(".npy")):
        with archive.open(f"{name}.npy") as file:
            shape, dtype = _header(file)
        entry = dense(shape, dtype, partial(read_member, archive, name))
        size = math.prod(shape) * dtype.itemsize
        found[name] = entry if entry.load else Entry(describe(shape, dtype), size=size)
    return found


@contextmanager
def open_npz(path: Path) -> Iterator[Catalogue]:
    from zipfile import ZipFile

    with ZipFile(path) as archive:
        found = members(archive)
        is_sparse = {"format", "shape", "data"} <= found.keys() and not found["format"].load
        if is_sparse and found["shape"].size <= 16:  # as scipy.sparse.save_npz writes
            from scipy.sparse import load_npz

            shape, size = read_member(archive, "shape"), sum(e.size for e in found.values())
            found = {"": sparse(tuple(shape.tolist()), size, partial(load_npz, path))}
        yield found


def write_npy(file: IO[bytes], values: Array, name: str) -> None:
    np.save(file, values, allow_pickle=False)


def write_npz(file: IO[bytes], values: Array, name: str) -> None:
    """np.savez would take the names "file" and "allow_pickle" for its own arguments."""
    from zipfile import ZipFile

    with ZipFile(file, "w") as archive:
        write_member(archive, name, values)
