"""Read Spectralis E2E files."""

from monai_ext.io.readers.series import one_scan_a_series
from monai_ext.io.source import ScanSource
from monai_ext.io.spectralis import list_e2e_series, read_e2e

read = read_e2e


def list_scans(source: ScanSource) -> list[ScanSource]:
    """One scan for each series with B-scans."""
    return one_scan_a_series(source, dict.fromkeys(list_e2e_series(source.path), ()))
