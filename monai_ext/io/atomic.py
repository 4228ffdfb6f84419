"""Writing files and folders so that nobody ever reads half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from monai_ext.errors import InputError, writing_to


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` if nothing fails."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose content appears in a new or empty `path` if all goes well."""
    if path.exists() and (not path.is_dir() or any(path.glob("[!.]*"))):
        raise InputError(f"{path}: it exists already; choose a new folder")
    with writing_to(path), TemporaryDirectory(dir=path, prefix=".") as partial:
        yield Path(partial)
        for entry in Path(partial).iterdir():
            entry.rename(path / entry.name)


def write_at_once(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text, in which a file name may hold bytes that are not text."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
