"""Find the scans in the files and folders that a user names."""

from collections.abc import Sequence
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.io.source import FORMAT_BY_SUFFIX, ScanSource, split_suffix


def find_scans(inputs: Sequence[str | Path]) -> list[ScanSource]:
    """List the scans in files and folders."""
    sources = []
    for path in map(Path, inputs):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; check the path")
        files = [path]
        if path.is_dir():
            files = [file for file in sorted(path.iterdir()) if split_suffix(file)[1]]
        if not files:
            raise InputError(f"{path}: holds no scan")
        for file in files:
            name, suffix = split_suffix(file)
            problem = None if suffix else f"{file}: is of no known format"
            kind = FORMAT_BY_SUFFIX.get(suffix)
            sources.append(ScanSource(name, file, (file,), kind, problem=problem))
    return sources
