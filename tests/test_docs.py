"""The code in the README and the manual runs."""

import re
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


def test_ci_runs_the_readmes_test_command():
    command = re.search(r"^python3 .*pytest$", (ROOT / "README.md").read_text(), re.MULTILINE)[0]
    assert command in (ROOT / ".ci" / "run").read_text()
