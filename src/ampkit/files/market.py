"""Matrix Market files, through SciPy."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from scipy import io

from ampkit.compute.types import Array
from ampkit.files.catalogue import Catalogue, dense, sparse


def _check_numbers(path: Path, layout: str, field: str) -> None:
    """SciPy ignores the rest of a line from the first character that it does not expect."""
    marks = {b",": "decimal commas", b"D": "exponents with D", b"d": "exponents with d"}
    if field == "integer":
        marks[b"."] = "fractions"
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        lines = (line for line in iter(file.readline, b"") if line.strip()[:1] not in b"%")
        next(lines)  # the sizes
        for mark, name in marks.items():
            if content.find(mark, file.tell()) >= 0:
                raise ValueError(f"its {field} values must be as the format defines, found {name}")
        expected = 2 * (layout == "coordinate") + {"pattern": 0, "complex": 2}.get(field, 1)
        if (found := len(next(lines, b"").split())) > expected:
            raise ValueError(
                f"a line of {field} values must have {expected} numbers, found {found}"
            )


@contextmanager
def open_mtx(path: Path) -> Iterator[Catalogue]:
    rows, columns, entries, layout, field, _ = io.mminfo(str(path))

    def load() -> Array:
        _check_numbers(path, layout, field)
        return io.mmread(str(path), spmatrix=False)

    if layout == "array":
        yield {"": dense((rows, columns), complex if field == "complex" else float, load)}
    else:
        yield {"": sparse((rows, columns), 24 * entries, load)}


def write_mtx(file: IO[bytes], values: Array, name: str) -> None:
    io.mmwrite(file, values.reshape(len(values), -1), symmetry="general")
