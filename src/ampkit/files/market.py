"""Matrix Market files, through SciPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from scipy import io

from ampkit.compute.types import Array
from ampkit.files.catalogue import Catalogue, dense, sparse


@contextmanager
def open_mtx(path: Path) -> Iterator[Catalogue]:
    rows, columns, entries, layout, field, _ = io.mminfo(str(path))
    load = partial(io.mmread, str(path), spmatrix=False)
    if layout == "array":
        yield {"": dense((rows, columns), complex if field == "complex" else float, load)}
    else:
        yield {"": sparse((rows, columns), 24 * entries, load)}


def write_mtx(file: IO[bytes], values: Array, name: str) -> None:
    io.mmwrite(file, values.reshape(len(values), -1), symmetry="general")
