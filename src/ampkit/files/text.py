"""Tables of numbers as text. NumPy parses them, once it is certain which cells are the numbers."""

import csv
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NoReturn

import numpy as np

from ampkit import checks
from ampkit.compute.types import Array
from ampkit.files.catalogue import require_room

_MARKS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "point": "."}
_REAL = r"(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[ed][+-]?\d+)?|inf(?:inity)?|nan)"
_NUMBER = re.compile(rf"\(?[+-]?{_REAL}(?:[ij]| *(?:\+-|[+-]) *{_REAL}[ij])?\)?", re.I | re.A)
_WHOLE = re.compile(r"-?\d{1,18}")
_MISSING = re.compile(r"|-+|\.|\?|n/?a|<na>|null|none|missing|#[a-z/0]+[!?]|#n/a", re.I)
# Blank rows and comments, but not a spreadsheet's #DIV/0!
_SKIPPED = re.compile(r"[\s,;]*$|\s*(%|#(?![A-Z/0]+[!?]|N/A))")
_INDEX_NAME = re.compile(r"(.*[ _.])?(id|idx|index)|row|no\.?|unnamed: 0", re.I)
_SAMPLE_LINES, _SAMPLE_LETTERS = 100, 50_000


class UnclearText(ValueError):
    """A table that needs one of `choices`, which are settings of `read`, to be understood."""

    def __init__(self, cause: str, choices: dict[str, str] | None = None) -> None:
        super().__init__(cause)
        self.cause, self.choices = cause, choices or {}

    def explain(self, prefix: str = "") -> str:
        ways = [f"{prefix}{setting} {when}" for setting, when in self.choices.items()]
        return f"{self.cause}. Pass {', or '.join(ways)}" if ways else self.cause

    def __str__(self) -> str:
        return self.explain()


@dataclass(frozen=True)
class Settings:
    """How to read a table. None leaves it to the file, where that allows one reading only."""

    encoding: str = "utf-8"
    skip: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    index: bool | None = None
    missing: bool = False

    def __post_init__(self) -> None:
        checks.count("skip", self.skip, least=0)
        if self.decimal is not None:
            checks.choice("decimal", self.decimal, ("point", "comma", ".", ","))
        if self.delimiter is not None and len(_MARKS.get(self.delimiter, self.delimiter)) != 1:
            checks.choice("delimiter, unless one character,", self.delimiter, list(_MARKS)[:4])
        for name in ("header", "index", "missing"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise ValueError(f"{name} must be True or False, found {value!r}")


def _is_name(cell: str) -> bool:
    """Whether a cell is a word, and so neither a number, nor a mistyped or missing one."""
    is_value = _NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell)
    return not is_value and bool(re.match(r"\W*[^\W\d]", cell))


def _counts(cells: list[str], first: int) -> bool:
    return all(cell == str(k) for k, cell in enumerate(cells, first))


def _all_whole(rows: list[list[str]]) -> bool:
    return all(_WHOLE.fullmatch(cell) for row in rows for cell in row)


class _Table:
    """The lines of a file, less those found to be no data, and where each stood."""

    def __init__(self, path: Path, text: str, settings: Settings) -> None:
        self.path, self.settings = path, settings
        self.names: list[str] = []
        self.lines = [
            (number, line)
            for number, line in enumerate(text.split("\n")[settings.skip :], settings.skip + 1)
            if line and (line[0] in "-0123456789" or not _SKIPPED.match(line))
        ]

    def refuse(self, cause: str, choices: dict[str, str] | None = None) -> NoReturn:
        raise UnclearText(f"cannot read {self.path}: {cause}", choices)

    @cached_property
    def delimiter(self) -> str:
        if (given := self.settings.delimiter) is not None:
            return _MARKS.get(given, given)
        last = [re.sub(r'"[^"]*"', "0", line).strip() for _, line in self.lines[-3:]]
        last = last[-2:] if len(self.lines) == 3 else last[-1:] if len(last) == 2 else last
        marks = ";\t" if self.settings.decimal in ("comma", ",") else ";\t,"
        if any(",\t" in line for line in last):
            return ","
        return next((mark for mark in marks if any(mark in line for line in last)), " ")

    def cells(self, line: str) -> list[str]:
        """Less the empty ones at the end."""
        line = line.rstrip(self.delimiter + " \t")
        if self.delimiter == " ":
            line = line.strip().replace("\t", " ")
        if '"' in line:
            parts = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        else:
            parts = line.split(None if self.delimiter == " " else self.delimiter)
        return [part.strip() for part in parts]

    def sample(self) -> list[list[str]]:
        """Some rows from top to bottom."""
        if not self.lines:
            self.refuse("found no rows of numbers")
        count = min(_SAMPLE_LINES, 2 + _SAMPLE_LETTERS // len(self.lines[-1][1]))
        return [self.cells(line) for _, line in self.lines[:: -(-len(self.lines) // count)]]

    def lacks_named_cells(self, line: str) -> bool:
        """Whether a line has a place for each name above it, but its last places are empty."""
        places = line.count(self.delimiter) + 1
        return self.delimiter != " " and len(self.cells(line)) < len(self.names) == places

    def drop_headings(self) -> None:
        start = 0
        for _, line in self.lines:
            words = [cell for cell in self.cells(line) if cell not in ("", "-")]
            if not words or not all(map(_is_name, words)) or self.lacks_named_cells(line):
                break
            start, self.names = start + 1, self.cells(line)
        del self.lines[:start]
        if self.settings.header is False or start or len(self.lines) < 2:
            return
        first, *rest = self.sample()
        is_pandas = len(first) > 1 and not first[0] and _counts(first[1:], 0)
        if self.settings.header or is_pandas:
            self.names = first
            del self.lines[0]
            return
        from_one = len(first) > (4 if _all_whole(rest) else 1) and _counts(first, 1)
        if (_counts(first, 0) or from_one) and first not in rest:
            self.refuse(
                f"line {self.lines[0][0]} ({','.join(first[:4])}) looks like column numbers",
                {"header=True": "if it is", "header=False": "if it is data"},
            )

    def has_index(self, rows: list[list[str]]) -> bool:
        if self.settings.index is not None:
            return self.settings.index
        if (width := max(map(len, rows))) < 2:
            return False
        labels, rest = [row[0] for row in rows], [row[1:] for row in rows]
        corner = self.names[0] if len(self.names) == width else None
        if corner == "" or not any(labels) or all(map(_is_name, labels)):
            return True
        top = [self.cells(line[:200])[0] for _, line in self.lines[:_SAMPLE_LINES]]
        counts, apart = _counts(top, 0) or _counts(top, 1), not _all_whole(rest)
        distinct = _all_whole([top]) and len(set(top)) == len(top)
        if (
            (counts and len(top) >= (2 if apart else 5))
            or (distinct and apart and len(top) >= 8)
            or _INDEX_NAME.fullmatch(corner or "")
        ):
            self.refuse(
                f"its first column ({', '.join(top[:3])}, ...) looks like row numbers",
                {"index=True": "if it is", "index=False": "if it is data"},
            )
        return False

    def has_decimal_comma(self, cells: list[str]) -> bool:
        if self.settings.decimal is not None:
            return self.settings.decimal in ("comma", ",")
        unsure = self.delimiter == "," and self.settings.delimiter is None and len(self.names) != 2
        one_number = re.compile(r"\s*-?\d+(,\d+([eE][+-]?\d+)?)?\s*")
        if unsure and all(one_number.fullmatch(line) for _, line in self.lines):
            number, line = next(each for each in self.lines if "," in each[1])
            self.refuse(
                f"line {number} ({line.strip()}) may be one number or two",
                {"decimal='comma'": "for one", "delimiter='comma'": "for two"},
            )
        mark = "," if any("," in cell for cell in cells) else "."
        marked = [cell for cell in cells if mark in cell]
        grouped = marked and all(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", c) for c in marked)
        if grouped and (mark == "," or self.delimiter == ";"):
            self.refuse(
                f"{marked[0]} may have decimals or thousands, whose marks would have to go",
                {f"decimal='{'comma' if mark == ',' else 'point'}'": "if they are decimals"},
            )
        return mark == ","

    def refuse_gap(self, line: int, column: int) -> NoReturn:
        cause = f"line {line}, column {column} has no value"
        self.refuse(cause, {"missing=True": "if none was measured"})

    def explain_failure(self, index: bool, comma: bool, error: ValueError) -> NoReturn:
        top, width = self.lines[0][0], len(self.cells(self.lines[0][1]))
        heading = {f"skip={top}": f"if the table starts below line {top}"}
        for number, line in self.lines:
            cells = self.cells(line)
            for column, cell in enumerate(cells[index:], 1 + index):
                where = f"line {number}, column {column}"
                if _MISSING.fullmatch(cell) and not self.settings.missing:
                    self.refuse_gap(number, column)
                if not (_NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell)):
                    choices = dict(heading) if number == top else {}
                    if column == 1 and len(cells) > 1:
                        choices["index=True"] = "if the first column is labels"
                    if re.search(r"\d[ |:]-?\d", cell):
                        choices["delimiter=MARK"] = "if it is several numbers"
                    self.refuse(f"{where} must be a number, found {cell[:40]!r}", choices)
                if ("." if comma else ",") in cell:
                    self.refuse(f"{where} ({cell}) and other cells mix points with commas")
            if len(cells) != width:
                self.refuse(
                    f"line {number} has {len(cells)} values, but line {top} has {width}",
                    heading | {"missing=True": "if the rest were not measured"},
                )
        self.refuse(str(error))

    def parse(self) -> Array:
        self.drop_headings()
        rows = self.sample()
        index, (top, first) = self.has_index(rows), self.lines[0]
        if self.lacks_named_cells(first) and not self.settings.missing:
            self.refuse_gap(top, len(self.names))
        comma = self.has_decimal_comma([cell for row in rows for cell in row[index:]])
        mark, lines = self.delimiter, [line for _, line in self.lines]
        if comma or self.settings.missing or any('"' in line for line in lines):
            table = [self.cells(line)[index:] for line in lines]
            if self.settings.missing:
                width = max(map(len, table))
                table = [row + [""] * (width - len(row)) for row in table]
                table = [["nan" if _MISSING.fullmatch(c) else c for c in row] for row in table]
            # Beside decimal commas, a point must fail: it may mark thousands.
            swap = str.maketrans(",.", ".,") if comma else {}
            mark, lines = "\t", ["\t".join(row).translate(swap) for row in table]
        elif index:
            lines = ["".join(line.split(None if mark == " " else mark, 1)[1:]) for line in lines]
        try:  # NumPy would skip an empty line
            return _numbers([line.rstrip(mark + " \t") or "?" for line in lines], mark)
        except ValueError as error:
            self.explain_failure(index, comma, error)


def _numbers(lines: list[str], mark: str) -> Array:
    step = 1 + _SAMPLE_LETTERS // len(lines[0])  # short lines are searched many at a time
    chunks = ("".join(lines[k : k + step]) for k in range(0, len(lines), step))
    letters = {letter.lower() for chunk in chunks for letter in "dDiIjJ" if letter in chunk}
    if "d" in letters:  # Fortran's exponent
        lines = [line.lower().replace("d", "e") for line in lines]
    if is_complex := letters - {"d"} and any(re.search(r"[\d.][ij]", s, re.I) for s in lines):
        lines = [line.lower().replace("i", "j").replace("jnf", "inf") for line in lines]
        if mark != " ":
            lines = [line.replace(" + ", "+").replace(" - ", "-") for line in lines]
    dtype, delimiter = complex if is_complex else float, None if mark == " " else mark
    return np.loadtxt(lines, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=2)


def read(path: Path, settings: Settings) -> Array:
    require_room(3 * path.stat().st_size, str(path))
    try:
        text = path.read_text(settings.encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"encoding must be a known one, found {settings.encoding!r}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UnclearText(
            f"cannot read {path}: it is not text in the encoding {settings.encoding}",
            {"encoding='utf-16'": "for Windows' Unicode", "encoding='cp1252'": "for its ANSI"},
        )
    table = _Table(path, text, settings)
    del text
    return table.parse()


def write(file: IO[bytes], values: Array, delimiter: str) -> None:
    """With every digit, and complex numbers as 1.0+2.0j, which MATLAB and NumPy both read."""
    table = values.reshape(len(values), -1).astype(np.result_type(values, float)).tolist()
    show = "{0.real!r}{0.imag:+}j".format if values.dtype.kind == "c" else repr
    file.writelines(f"{delimiter.join(map(show, row))}\n".encode() for row in table)
