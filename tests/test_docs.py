"""The code in the README and the manual runs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, capsys):
    exec("\n".join(BLOCK.findall(page.read_text())), {})
    printed = capsys.readouterr().out
    assert printed
    assert "nan" not in printed


# Each example leaves the figure that it reports in `error`.
LARGEST_ERROR = {
    "sparse_regression": 0.03,
    "phase_retrieval": 1e-4,
    "one_bit": 0.02,
    "mimo_detection": 0.01,
    "phase_diagram": 0.1,
    "new_prior": 0.2,
    "generative_prior": 2e-3,
    "compressive_imaging": 0.12,
    "mri": 0.1,
}


@pytest.mark.parametrize("name", LARGEST_ERROR)
def test_example_scripts(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name])
    assert runpy.run_path(ROOT / "examples" / f"{name}.py")["error"] < LARGEST_ERROR[name]


def test_ci_runs_the_readmes_test_command():
    command = re.search(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)[0]
    assert command in (ROOT / ".ci" / "run").read_text()
