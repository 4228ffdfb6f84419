"""Writing files and folders so that nobody ever reads half of one, and none of a user's is lost."""

import logging
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from monai_ext.errors import FileInUseError, InputError, writing_to

logger = logging.getLogger(__name__)

PREFIX, SUFFIX = ".retinaseg-", ".partial"
# On Windows, virus scanners and indexers hold new files open for a moment.
RETRY_PAUSES_S = (0.02, 0.1, 0.3, 1.0) if sys.platform == "win32" else ()


def move(source: Path, target: Path) -> Path:
    """Rename a file or folder in one step, replacing any file at `target`.

    Raises:
        FileInUseError: If another program keeps either of them open, on Windows.
    """
    for pause in RETRY_PAUSES_S:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(pause)
    try:
        return source.replace(target)
    except PermissionError as error:
        if not RETRY_PAUSES_S:
            raise
        raise FileInUseError(
            f"{target if target.exists() else source}: it is open in another program, or "
            "read-only; close it and repeat the command"
        ) from error


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """An empty folder, hidden beside `path`, in which to prepare what is then moved into place.

    Its writer holds a lock, which ends with the process. So the next write in the same folder can
    tell what a killed writer left from what a living one is working on, and removes it.
    """
    remove_abandoned(path.parent)
    # Not mkdtemp: on Windows, what was made inside would stay closed to other users.
    (scratch := path.parent / f"{PREFIX}{uuid4().hex[:8]}{SUFFIX}").mkdir()
    try:
        with FileLock(scratch / "lock"):
            (staged := scratch / "locked" / "staged").mkdir(parents=True)
            yield staged
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_abandoned(folder: Path) -> None:
    """Remove what killed writers were preparing in `folder`."""
    for scratch in folder.glob(f"{PREFIX}*{SUFFIX}"):
        with suppress(OSError):  # This includes the lock's timeout.
            if (scratch / "locked").exists():
                with FileLock(scratch / "lock", timeout=0):
                    pass
                shutil.rmtree(scratch)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file of the same name to write, which replaces `path` if nothing fails."""
    with staging(path) as staged:
        yield staged / path.name
        move(staged / path.name, path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose content appears in a new or empty `path` if all goes well."""
    if path.exists() and (not path.is_dir() or any(path.glob("[!.]*"))):
        raise InputError(f"{path}: it exists already; choose a new folder")
    with writing_to(path), staging(path / "content") as staged:
        yield staged
        for entry in staged.iterdir():
            move(entry, path / entry.name)


def write_at_once(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text, in which a file name may hold bytes that are not text."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def set_aside(path: Path) -> None:
    """Rename a user's file that is in the way, as in ``measurements.yours-1.csv``, and say so."""
    stem, dot, suffixes = path.name.partition(".")
    names = (path.with_name(f"{stem}.yours-{number}{dot}{suffixes}") for number in count(1))
    kept = move(path, next(name for name in names if not name.exists()))
    logger.warning("%s: may hold your own work, so it is kept as %s", path, kept.name)
