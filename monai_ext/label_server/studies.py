"""The scans of a studies folder, which is only ever read, and whose they are."""

import hashlib
from functools import cache
from pathlib import Path

from monai_ext.cohort.provenance import source_sha256
from monai_ext.errors import InputError
from monai_ext.io.discovery import discover
from monai_ext.io.source import ScanSource
from monai_ext.io.tables import patient_key

KEY_LENGTH = 16


class Studies:
    """The scans found at the start. Requests choose among them by name, and never give a path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        sources, self.passed_over = discover([folder])
        self.sources = {source.name: source for source in sources}

    def source(self, name: object) -> ScanSource:
        """The scan that a request names."""
        if not isinstance(name, str) or name not in self.sources:
            raise InputError(
                "that scan is not among the studies; put it in their folder and restart the server"
            )
        return self.sources[name]

    def patient(self, source: ScanSource) -> str:
        """The entry of the studies folder that is the scan or holds it."""
        return patient_key(next(iter(source.path.relative_to(self.folder).parts), self.folder.name))


def stamp(source: ScanSource) -> str:
    """A quick digest that changes when a scan's files are moved, written or replaced."""
    try:
        stats = [(path, path.stat()) for path in source.files]
    except OSError as error:
        raise InputError(f"{error.filename}: has gone; restore it or restart the server") from error
    files = [(str(path), s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats]
    return hashlib.sha256(repr((source.series, files)).encode()).hexdigest()[:32]


def content_key(source: ScanSource) -> str:
    """A digest that stays when a scan moves to another folder, and changes with its content."""
    return _content_key(source, stamp(source))


@cache
def _content_key(source: ScanSource, stamp: str) -> str:
    return source_sha256(source)[:KEY_LENGTH]
