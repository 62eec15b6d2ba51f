"""Array libraries under test. PyTorch and CuPy are skipped unless installed.

AMPKIT_TEST_DEVICE=gpu puts the arrays on a GPU.
"""

import os

import numpy as np
import pytest

ON_GPU = os.environ.get("AMPKIT_TEST_DEVICE") == "gpu"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the libraries share a GPU
NAMES = ["jax", "torch", "cupy"] if ON_GPU else ["jax", "torch", "array_api_strict"]


def converter(name):
    """The function that makes one of this library's arrays from one of NumPy's."""
    library = pytest.importorskip(name)
    if name == "jax":
        library.config.update("jax_enable_x64", True)
        target = library.devices("gpu" if ON_GPU else "cpu")[0]
        return lambda values: library.device_put(np.array(values), target)
    # NumPy cannot read the strict library's second device, so any stray copy fails.
    device = {"torch": "cuda" if ON_GPU else "cpu"}.get(name)
    device = library.Device("device1") if name == "array_api_strict" else device
    options = {"device": device} if device else {}
    return lambda values: library.asarray(np.array(values), **options)
