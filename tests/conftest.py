import gc
import json
import os
from pathlib import Path

import numpy as np
import pytest

from ampkit.compute.jit import fusion
from ampkit.compute.linalg import matrix

# Workers inherit these. Their BLAS threads would compete, and tiny JAX programs need no tuning.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


def pytest_collection_finish():
    """Compilers make many objects, and each full collection walks every imported library.

    `gc.freeze` would hide objects from `gc.get_referrers`, on which Hypothesis relies.
    """
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def reference():
    """Independently computed state-evolution values, by name."""
    entries = json.loads(Path(__file__).with_name("reference_values.json").read_text())["values"]
    return {entry["id"]: pytest.approx(np.array(entry["value"]), rel=1e-5) for entry in entries}


@pytest.fixture
def compile_everything(monkeypatch):
    """Call this to send even small problems through the compiled kernels. It counts launches."""
    launches = []

    def switch():
        run = fusion.compiler.run
        monkeypatch.setattr(fusion, "MIN_ENTRIES", 16)
        monkeypatch.setattr(matrix, "MIN_ENTRIES", 1)
        monkeypatch.setattr(
            fusion.compiler, "run", lambda *args: (launches.append(args[0]), run(*args))
        )
        return launches

    return switch


@pytest.fixture
def shared_data():
    """The path of a public data file that is kept beside the repository, not in it."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"the public data file {name} is not beside this checkout")
        return path

    return find
