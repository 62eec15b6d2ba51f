"""Compile generated source with Numba, and keep the machine code on disk between runs."""

import functools
import hashlib
import os
import sys
import tempfile
import threading
import types
from pathlib import Path
from typing import Any

from ampkit.compute import threads

_kernels: dict[tuple[str, tuple[Any, ...]], Any] = {}
_lock = threading.Lock()


def run(source: str, jobs: list[tuple[Any, ...]]) -> None:
    """Call the function `kernel` that `source` defines once per job, in parallel."""
    key = (source, tuple(getattr(arg, "dtype", None) for arg in jobs[0]))
    if key not in _kernels:
        with _lock:
            if key not in _kernels:
                _kernels[key] = _compile(source, jobs[0])
    threads.run(_kernels[key], jobs)


def cache_directory() -> Path:
    import platformdirs

    return Path(os.environ.get("AMPKIT_CACHE_DIR") or platformdirs.user_cache_dir("ampkit"))


@functools.cache
def _library_source() -> bytes:
    return Path(__file__).with_name("kernels.py").read_bytes()


def _compile(source: str, example: tuple[Any, ...]) -> Any:
    import numba

    from ampkit.compute import kernels

    signature = tuple(map(numba.typeof, example))
    # Numba does not notice changes in the functions that a kernel calls, so the name covers them.
    identity = f"{source}{signature}{numba.__version__}".encode() + _library_source()
    name = f"ampkit_kernel_{hashlib.sha256(identity).hexdigest()[:24]}"
    path = cache_directory() / f"{name}.py"
    module = sys.modules[name] = types.ModuleType(name)
    module.__dict__.update({k: v for k, v in vars(kernels).items() if not k.startswith("_")})
    exec(compile(source, path, "exec"), module.__dict__)

    def build(cache: bool) -> Any:
        kernel = numba.njit(module.kernel, cache=cache, **kernels.OPTIONS)
        kernel.compile(signature)
        return kernel

    try:
        _publish(path, source)
        return build(cache=True)
    except Exception:  # an unwritable or damaged cache fails in many ways, and none matters
        return build(cache=False)


def _publish(path: Path, source: str) -> None:
    """Numba caches a function only beside its source file."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(source)
        os.replace(file.name, path)
