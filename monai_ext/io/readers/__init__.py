"""The scan formats. A format is one module of this package and one entry in `FORMATS`.

A module is imported when a file of its format is met. It defines:

``read(source) -> StoredScan``
    The scan as its file states it.
``list_scans(source) -> list[ScanSource]``, optionally
    The scans of a file that may hold several or none, or that needs other files. It reads no
    pixels, and raises `NotAScanError` for a sound file of another kind.
``companions(path) -> list[Path]``, optionally
    The files beside one that belong to it, and are no scans of their own.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from monai_ext.io.source import ScanSource, StoredScan


class Format(NamedTuple):
    """What users call a format, its module, and its extensions in lower case, longest first."""

    title: str
    module: str
    suffixes: tuple[str, ...]


FORMATS = {
    "dicom": Format("DICOM", "dicom", (".dcm", ".dicom")),
    "vol": Format("Spectralis .vol", "spectralis_vol", (".vol",)),
    "e2e": Format("Spectralis .e2e", "spectralis_e2e", (".e2e",)),
    "xml": Format("Spectralis XML", "spectralis_xml", (".xml",)),
    "cirrus": Format("Cirrus .img", "cirrus", (".img",)),
    "topcon": Format("Topcon .fda or .fds", "topcon", (".fda", ".fds")),
    "nifti": Format("NIfTI", "nifti", (".nii.gz", ".nii")),
    "itk": Format(
        "MetaImage or NRRD", "itk_image", (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
    ),
    "matlab": Format("MATLAB", "matlab", (".mat",)),
    "numpy": Format("NumPy", "numpy_array", (".npy", ".npz")),
    "images": Format("images", "images", (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")),
}
FORMAT_BY_SUFFIX = {suffix: key for key, entry in FORMATS.items() for suffix in entry.suffixes}
KNOWN_FORMATS = ", ".join(entry.title for entry in FORMATS.values())


def read_stored(source: ScanSource) -> StoredScan:
    """Read a scan with the reader of its format."""
    return _reader(source.format).read(source)


def list_scans(source: ScanSource) -> list[ScanSource]:
    """The scans in the file of `source`."""
    reader = _reader(source.format)
    return reader.list_scans(source) if hasattr(reader, "list_scans") else [source]


def companions(path: Path, key: str) -> list[Path]:
    """The files that belong to one of the format `key`, and are no scans of their own."""
    reader = _reader(key)
    return reader.companions(path) if hasattr(reader, "companions") else []


def _reader(key: str | None) -> ModuleType:
    return import_module(f"{__name__}.{FORMATS[str(key)].module}")
