"""A sweep's file: a line of settings, then a line for each trial as it finishes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ampkit.experiments.values import decode, encode

_FORMAT, _VERSION = "ampkit-sweep", 1
_OPENING = json.dumps({"format": _FORMAT})[:-1].encode()


@dataclass(frozen=True)
class Record:
    """One trial at one point of the grid."""

    point: int
    trial: int
    seed: int
    rows: list[dict[str, Any]]
    failure: str | None


@dataclass(frozen=True)
class Saved:
    settings: dict[str, Any]
    records: dict[tuple[int, int], Record]
    intact: int  # bytes, up to the end of the last whole line's text


def read(path: Path) -> Saved | None:
    """What the file holds, or None if it is absent or was cut short in its first line."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        opening = file.read(len(_OPENING))
        if not _OPENING.startswith(opening):
            raise ValueError(f"{path} is not a sweep's file, and is left alone: give another path")
        lines = (opening + file.read()).splitlines(keepends=True)
    settings, records, position, intact = None, {}, 0, 0
    for number, line in enumerate(lines, 1):
        start, position = position, position + len(line)
        if not line.strip():
            continue
        try:
            data = json.loads(line)
            if settings is None:
                settings, version = data, data["version"]
            else:
                record = _record(data, settings)
                records[record.point, record.trial] = record
        except (ValueError, KeyError, TypeError, AttributeError):
            if not line.endswith(b"\n"):  # torn by a kill
                break
            advice = "delete it to run that trial again" if intact else "it held the settings"
            raise ValueError(f"line {number} of {path} is damaged: {advice}") from None
        if version != _VERSION:
            raise ValueError(f"{path} has format version {version!r}; this ampkit reads {_VERSION}")
        intact = start + len(line.rstrip())
    return None if settings is None else Saved(settings, records, intact)


def _record(data: dict[str, Any], settings: dict[str, Any]) -> Record:
    # `index` takes 2.0 for 2, and refuses a trial that is not of this sweep.
    point = range(len(settings["points"])).index(data["point"])
    trial = range(int(settings["trials"])).index(data["trial"])
    rows = [{name: decode(value) for name, value in row.items()} for row in data["rows"]]
    return Record(point, trial, int(data["seed"]), rows, data["failure"])


def begin(path: Path, settings: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_line({"format": _FORMAT, "version": _VERSION, **settings}))


def mend(path: Path, saved: Saved) -> None:
    """Drop a torn last line, so that the next starts afresh."""
    with path.open("ab") as file:
        file.truncate(saved.intact)
        file.write(b"\n")


def append(path: Path, record: Record) -> None:
    rows = [{name: _cell(name, value) for name, value in row.items()} for row in record.rows]
    line = _line({**vars(record), "rows": rows})
    with path.open("ab") as file:
        file.write(line)


def _cell(name: str, value: Any) -> Any:
    try:
        return encode(value)
    except TypeError as error:
        raise TypeError(f"the result {name!r} cannot be saved: {error}") from None


def _line(data: dict[str, Any]) -> bytes:
    return json.dumps(data, allow_nan=False).encode() + b"\n"
