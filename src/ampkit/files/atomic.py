"""Write a file whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def _same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def check_targets(outputs: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
    """Raise unless each output can be written, and is no other file here by any name or link."""
    for k, path in enumerate(outputs):
        for role, others in (("the input", inputs), ("another output,", outputs[:k])):
            for other in others:
                if _same(path, other):
                    raise ValueError(f"{path} would overwrite {role} {other}: choose another name")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} must be a plain file, found a folder or a device")
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir():
            raise FileNotFoundError(f"cannot write {path}: there is no folder {folder}")
        if not all(os.access(each, os.W_OK) for each in (folder, path) if each.exists()):
            raise PermissionError(f"cannot write {path}: it or its folder is read-only")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path`, or of what it links to, if the block succeeds."""
    check_targets([path])
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".ampkit-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
