"""Read Spectralis XML exports."""

from monai_ext.io.guards import NotAScanError
from monai_ext.io.readers.series import one_scan_a_series
from monai_ext.io.source import ScanSource
from monai_ext.io.spectralis import is_spectralis_xml, list_xml_images, list_xml_series, read_xml

read, companions = read_xml, list_xml_images


def list_scans(source: ScanSource) -> list[ScanSource]:
    """One scan for each series with B-scans."""
    if not is_spectralis_xml(source.path):
        raise NotAScanError("is not a Spectralis export; give the scan itself")
    return one_scan_a_series(source, list_xml_series(source.path))
