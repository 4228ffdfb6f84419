"""Name the series of a file that can hold several."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.io.source import ScanSource


def one_scan_a_series(
    source: ScanSource, files_by_series: Mapping[int, Sequence[Path]]
) -> list[ScanSource]:
    """A source for each series, given its index and the files that it needs beside the first."""
    if not files_by_series:
        raise InputError("holds no B-scans; export the OCT series")
    return [
        replace(
            source,
            name=f"{source.name}_{index + 1}" if len(files_by_series) > 1 else source.name,
            files=(source.path, *files),
            series=index,
        )
        for index, files in files_by_series.items()
    ]
