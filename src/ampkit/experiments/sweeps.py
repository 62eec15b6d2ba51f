"""Run a function over a grid of parameters, several trials at each point."""

import inspect
import itertools
import numbers
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ampkit import checks
from ampkit.compute.process import termination
from ampkit.compute.types import Seed
from ampkit.experiments import fingerprints, journal, workers
from ampkit.experiments.journal import Record
from ampkit.experiments.tables import tabulate
from ampkit.experiments.values import encode

Point = dict[str, Any]
Grid = Mapping[str, Any] | Iterable[Mapping[str, Any]]

_OWN_COLUMNS = ("trial", "seed", "failure")
_SEED_DIGITS = 12  # hexadecimal: under 1e15, so that floats and spreadsheets hold a seed exactly


def sweep(
    function: Callable[..., Any],
    grid: Grid,
    trials: int = 1,
    *,
    path: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    progress: bool = True,
    rng: Seed = None,
) -> pd.DataFrame:
    """Call ``function(**point, rng=generator)`` at each point of a grid, and tabulate the results.

    Parameters
    ----------
    function
        Returns a dict of results, which makes a row; a list of dicts or a table, which makes
        several; or any other value, which goes in the column "value".
    grid
        A dict of each parameter's values, of which every combination is taken; a number or a
        string is a single value. Or a list of such dicts, taken in turn.
    trials
        How many times to run each point.
    path
        A file (JSON Lines) to which each trial is added as it finishes. The same call resumes it.
    jobs
        Worker processes, as joblib counts them. By default, what `joblib.parallel_config` says,
        or else the workers of an open Dask client, or else one per core.
    progress
        Whether to show a progress bar.
    rng
        Seeds the whole sweep. By default the seed is fresh, or that of the file being resumed.

    Returns
    -------
    DataFrame
        The parameters, "trial", "seed", the results, and "failure": the exception that ended the
        trial, or None. ``rng=np.random.default_rng(seed)`` replays a row.

    Examples
    --------
    >>> import ampkit as ak
    >>> table = ak.sweep(lambda n, rng: {"square": n * n}, {"n": [2, 3]}, jobs=1, progress=False)
    >>> table.square.tolist()
    [4, 9]
    """
    points, trials = _points(grid), checks.count("trials", trials)
    _check_callable(function, points)
    if jobs is not None and checks.count("jobs", jobs, least=-(2**16)) == 0:
        raise ValueError("jobs must be a number of workers, or -1 for one per core, found 0")
    root = int(np.random.default_rng(rng).integers(16**_SEED_DIGITS))
    file, done = _file(path), dict[tuple[int, int], Record]()
    if file is not None:
        root, done = _open(file, _settings(function, points, trials, root), any_seed=rng is None)
    calls = [
        (function, point, k, trial, int(fingerprints.digest((root, k, trial))[:_SEED_DIGITS], 16))
        for trial in range(trials)  # outermost, so that a partial sweep covers the grid
        for k, point in enumerate(points)
        if (k, trial) not in done
    ]
    failures = [record.failure for record in done.values() if record.failure]
    with (
        termination.unwinding(),
        workers.progress_bar(progress, len(done), len(points) * trials) as advance,
        closing(workers.as_finished(_run, calls, jobs)) as records,
    ):
        for record in records:
            _check_names(record, points[record.point])
            if file is not None:
                journal.append(file, record)
            done[record.point, record.trial] = record
            failures += [record.failure] if record.failure else []
            advance(len(failures))
    if len(failures) == len(done):
        warnings.warn(f"Every trial failed, one with {failures[0]}", RuntimeWarning, stacklevel=2)
    return tabulate(points, done.values())


def _run(function: Callable[..., Any], point: Point, k: int, trial: int, seed: int) -> Record:
    # A trial that changes its arguments in place must not affect the next.
    mutable = {n: deepcopy(v) for n, v in point.items() if isinstance(v, list | dict | np.ndarray)}
    try:
        result = function(**point | mutable, rng=np.random.default_rng(seed))
        return Record(k, trial, seed, _rows(result), None)
    except (Exception, SystemExit) as error:
        return Record(k, trial, seed, [], f"{type(error).__name__}: {error}")


def _rows(result: Any) -> list[dict[str, Any]]:
    if isinstance(result, pd.DataFrame):
        result = result.reset_index(drop=not any(result.index.names)).to_dict("records")
    elif isinstance(result, pd.Series):
        result = result.to_dict()
    elif inspect.isgenerator(result):
        result = list(result)
    if isinstance(result, Mapping):
        return [dict(result)]
    if isinstance(result, list) and all(isinstance(row, Mapping) for row in result):
        return [dict(row) for row in result]
    return [{"value": result}]


def _points(grid: Grid) -> list[Point]:
    if isinstance(grid, pd.DataFrame):
        grid = [{str(k): [v] for k, v in row.items()} for row in grid.to_dict("records")]
    points = []
    for part in grid if isinstance(grid, Iterable) and not isinstance(grid, Mapping) else [grid]:
        if not isinstance(part, Mapping):
            raise TypeError(
                "grid must be a dict such as {'delta': [0.4, 0.6]}, or a list of them, "
                f"found {type(part).__name__}"
            )
        axes = [_axis(name, values) for name, values in part.items()]
        points += [dict(zip(part, each, strict=True)) for each in itertools.product(*axes)]
    if not points:
        raise ValueError("grid must have at least one point, found an empty list")
    return points


def _axis(name: Any, values: Any) -> list[Any]:
    if not isinstance(name, str) or name in (*_OWN_COLUMNS, "rng"):
        raise ValueError(
            f"grid's names must be text other than rng, {', '.join(_OWN_COLUMNS)}, found {name!r}"
        )
    if isinstance(values, set | frozenset):
        raise TypeError(f"grid[{name!r}] must have an order, as a list does, found a set")
    if isinstance(values, np.ndarray):
        values = values.tolist() if values.ndim < 2 else list(values)
    single = isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable)
    if not (listed := [values] if single else list(values)):
        raise ValueError(f"grid[{name!r}] must have at least one value, found none")
    return listed


def _check_callable(function: Any, points: list[Point]) -> None:
    if not callable(function):
        raise TypeError(f"function must be callable, found {type(function).__name__}")
    for names in dict.fromkeys((*point, "rng") for point in points):
        try:
            inspect.signature(function).bind(**dict.fromkeys(names))
        except TypeError as error:
            raise TypeError(f"function must take {', '.join(names)} by name: {error}") from None


def _check_names(record: Record, point: Point) -> None:
    for name, value in (item for row in record.rows for item in row.items()):
        if not isinstance(name, str):
            raise TypeError(f"the names of function's results must be text, found {name!r}")
        if name in _OWN_COLUMNS or (name in point and not _same(value, point[name])):
            raise ValueError(f"function returned {name!r}, which is a column already: rename it")


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, numbers.Number) and isinstance(second, numbers.Number):
        return first == second
    return fingerprints.digest(first) == fingerprints.digest(second)


def _file(path: str | os.PathLike[str] | None) -> Path | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file's name, found {type(path).__name__}")
    file = Path(path).expanduser()
    if file.is_dir() or file.suffix.lower() == ".csv":
        raise ValueError(
            f"path must name a file for JSON Lines, such as sweep.jsonl, found {path}. "
            "For a CSV, pass the table to ampkit.experiments.tables.write_csv"
        )
    return file


def _settings(function: Any, points: list[Point], trials: int, root: int) -> dict[str, Any]:
    def shown(value: Any) -> Any:
        try:
            return encode(value)
        except TypeError:
            return repr(value)

    parts = {"grid": points, **fingerprints.ingredients(function)}
    return {
        "seed": root,
        "trials": trials,
        "points": [{name: shown(value) for name, value in point.items()} for point in points],
        "fingerprints": fingerprints.VERSION,
        "digests": {name: fingerprints.digest(value) for name, value in parts.items()},
        "python": "{}.{}".format(*sys.version_info),
        "bytecode": [name for name, value in parts.items() if fingerprints.holds_bytecode(value)],
    }


def _open(
    file: Path, settings: dict[str, Any], any_seed: bool
) -> tuple[int, dict[tuple[int, int], Record]]:
    """Begin or resume a file: the sweep's seed, and the trials that are done."""
    saved = journal.read(file)
    if saved is None or not saved.records:
        journal.begin(file, settings)
        return settings["seed"], {}
    old, now = saved.settings, settings["digests"]
    changed = [name for name, digest in old["digests"].items() if now.get(name) != digest]
    version = old.get("fingerprints")
    unknown = [n for n in changed if not fingerprints.is_comparable(now.get(n, ""), version)]
    if old.get("python") != settings["python"]:
        unknown += [n for n in changed if n in settings["bytecode"] and n not in unknown]
    changed = [name for name in changed if name not in unknown]
    if old["trials"] != settings["trials"]:
        changed.append(f"trials ({old['trials']} there, {settings['trials']} here)")
    if old["seed"] != settings["seed"] and not any_seed:
        changed.append("rng")
    if changed:
        raise ValueError(
            f"{file} holds a sweep with other settings, which differs in {', '.join(changed)}. "
            "Restore those to resume it, or give another path"
        )
    if unknown:
        message = (
            f"{file} is from ampkit 0.1.0 or another Python, so its record of {', '.join(unknown)} "
            "cannot be checked. It is resumed as if that were unchanged."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    journal.mend(file, saved)
    return old["seed"], saved.records
