"""Writing files and folders so that nobody ever reads half of one, and none of a user's is lost."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock

from monai_ext.errors import InputError, writing_to

logger = logging.getLogger(__name__)

PREFIX, SUFFIX = ".retinaseg-", ".partial"


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """An empty folder, hidden beside `path`, in which to prepare what is then moved into place.

    Its writer holds a lock, which ends with the process. So the next write in the same folder can
    tell what a killed writer left from what a living one is working on, and removes it.
    """
    remove_abandoned(path.parent)
    scratch = Path(mkdtemp(SUFFIX, PREFIX, path.parent))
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
        (staged / path.name).replace(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose content appears in a new or empty `path` if all goes well."""
    if path.exists() and (not path.is_dir() or any(path.glob("[!.]*"))):
        raise InputError(f"{path}: it exists already; choose a new folder")
    with writing_to(path), staging(path / "content") as staged:
        yield staged
        for entry in staged.iterdir():
            entry.rename(path / entry.name)


def write_at_once(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text, in which a file name may hold bytes that are not text."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def set_aside(path: Path) -> None:
    """Rename a user's file that is in the way, as in ``measurements.yours-1.csv``, and say so."""
    stem, dot, suffixes = path.name.partition(".")
    names = (path.with_name(f"{stem}.yours-{number}{dot}{suffixes}") for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    logger.warning("%s: may hold your own work, so it is kept as %s", path, kept.name)
