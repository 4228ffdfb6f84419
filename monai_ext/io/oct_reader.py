"""Every scan format as a MONAI image reader."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.config.type_definitions import PathLike
from monai.data.image_reader import ImageReader
from monai.utils.misc import ensure_tuple

from monai_ext.errors import InputError
from monai_ext.geometry import Eye
from monai_ext.io.reading import read_scan
from monai_ext.io.source import ScanSource, split_suffix
from monai_ext.scan_tensor import scan_metadata

Scans = tuple[ScanSource | str | Path, ...]


class OCTReader(ImageReader):
    """Load an OCT scan as grey levels from 0 to 255, indexed (row, A-scan, B-scan).

    A single B-scan keeps its third axis. `monai_ext.scan_tensor.geometry_of` gives the spacing,
    eye and pattern of the loaded tensor.

    Example:
        ``LoadImaged("image", reader=OCTReader(), ensure_channel_first=True)`` takes a file, or a
        folder of B-scans. With ``expanduser=False`` it takes the entries of `find_scans` instead,
        which tell apart the series of one file.

    Args:
        spacing_um: Axial, lateral and optionally B-scan spacing, as for `read_scan`.
        eye: ``"R"`` or ``"L"``, as for `read_scan`.
    """

    def __init__(self, spacing_um: Sequence[float] | None = None, eye: Eye | None = None) -> None:
        self.spacing_um = spacing_um
        self.eye = eye

    def verify_suffix(self, filename: Sequence[PathLike] | PathLike) -> bool:
        """Whether each name is a folder or has the extension of a scan format."""
        paths = map(Path, ensure_tuple(filename))
        return all(split_suffix(path)[1] or path.is_dir() for path in paths)

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> Scans:
        """Leave the work to `get_data`: after an error here, `LoadImage` tries its own readers."""
        return ensure_tuple(data)

    def get_data(self, img: Scans) -> tuple[np.ndarray, dict]:
        """The scan's ``(H, W, D)`` uint8 array and its metadata."""
        if len(img) != 1:
            raise InputError(f"{len(img)} files were given as one scan; give their folder")
        scan = read_scan(img[0], spacing_um=self.spacing_um, eye=self.eye)
        return np.require(scan.image, requirements="W"), scan_metadata(scan)
