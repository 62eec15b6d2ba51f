"""Files of release 0.1.0 resume, and no file depends on where ampkit keeps its code."""

import functools
import json
import runpy
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import ampkit as ak
from ampkit.experiments import fingerprints
from ampkit.experiments.tables import load

FOLDER = Path(__file__).with_name("sweep_v1")


@pytest.fixture
def script():
    return runpy.run_path(FOLDER / "trials.py")["run"].__globals__


def half_done(trial, folder):
    settings, first, _ = (FOLDER / f"{trial.__name__}.jsonl").read_text().splitlines()
    data = json.loads(settings)  # its digest of the bytecode is of another Python's
    data["digests"]["the function's code"] = fingerprints.digest(trial.__code__)
    (path := folder / "sweep.jsonl").write_text(f"{json.dumps(data)}\n{first}\n")
    return path


def test_a_file_from_another_python_resumes_with_a_warning(script, tmp_path):
    lines = (FOLDER / "imported.jsonl").read_text().splitlines()[:2]
    (path := tmp_path / "sweep.jsonl").write_text("\n".join([*lines, ""]))
    with pytest.warns(RuntimeWarning, match="the function's code cannot be checked"):
        assert script["run"](script["imported"], path).trial.tolist() == [0, 1]


def test_a_released_file_resumes(script, tmp_path):
    trial = script["imported"]
    table = script["run"](trial, half_done(trial, tmp_path))
    assert_frame_equal(table.drop(columns="prior"), load(FOLDER / "imported.jsonl").iloc[:, 1:])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("recover", ak.spectral),
        ("hstack", ak.operators.vstack),
        ("NOISE", ak.channels.Gaussian(0.02)),
        ("A", ak.operators.gaussian(3, 4, rng=0)),
    ],
)
def test_a_released_file_still_refuses_other_settings(name, value, script, tmp_path):
    script[name] = value
    with pytest.raises(ValueError, match=rf"differs in the function's variable {name}\."):
        script["run"](script["imported"], half_done(script["imported"], tmp_path))


def test_what_a_released_file_cannot_show_is_named(script, tmp_path):
    path = half_done(script["wrapped"], tmp_path)
    with pytest.warns(RuntimeWarning, match="variable solve cannot be checked"):
        assert script["run"](script["wrapped"], path).trial.tolist() == [0, 1]


def test_moving_or_rewriting_a_function_of_ampkit_changes_no_setting(script, tmp_path, monkeypatch):
    names = ("imported", "wrapped")
    tables = [script["run"](script[name], tmp_path / name) for name in names]
    for function in (ak.recover, ak.relative_error, ak.operators.hstack):
        monkeypatch.setattr(function, "__module__", "ampkit.elsewhere")
        monkeypatch.setattr(function, "__code__", function.__code__.replace(co_consts=(None,)))
    for name, table in zip(names, tables, strict=True):
        assert_frame_equal(script["run"](script[name], tmp_path / name), table)
    script["solve"] = functools.partial(ak.recover, learn=True)
    with pytest.raises(ValueError, match="differs in the function's variable solve"):
        script["run"](script["wrapped"], tmp_path / "wrapped")
