"""Read B-scans from PNG, JPEG, BMP and TIFF files: one, a stack, or a numbered series."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry
from monai_ext.io.guards import check_shape, naming_failures
from monai_ext.io.intensity import to_grey
from monai_ext.io.source import ScanSource, StoredScan


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image without decoding it."""
    with warnings.catch_warnings():
        # Pillow only warns of a TIFF whose list of pages is cut short.
        warnings.filterwarnings("error", "(?i).*(corrupt|truncated)")
        with Image.open(path, formats=["PNG", "JPEG", "BMP", "TIFF"]) as image:
            yield image


def count_pages(image: Image.Image) -> int:
    """How many B-scans an image file holds."""
    return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1


def read_pages(path: Path, *, palette_indices: bool = False) -> np.ndarray:
    """Decode every page of an image file as ``(D, H, W)``."""
    with open_image(path) as image:
        count = count_pages(image)
        check_shape((image.height, image.width, count))
        pages = []
        for index in range(count):
            image.seek(index)
            page = ImageOps.exif_transpose(image)
            if page.mode in ("CMYK", "YCbCr", "PA") or (page.mode == "P" and not palette_indices):
                page = page.convert("RGBA")
            pixels = np.asarray(page)
            pages.append(to_grey(pixels) if pixels.ndim == 3 else pixels)
    return stack_bscans(pages)


def stack_bscans(bscans: Sequence[np.ndarray]) -> np.ndarray:
    """Stack B-scans ``(H, W)`` that must be alike."""
    if len({(bscan.shape, bscan.dtype) for bscan in bscans}) > 1:
        raise InputError("its B-scans differ in size or bit depth; export them alike")
    return np.stack(bscans)


def read_image_files(files: Sequence[Path]) -> np.ndarray:
    """Decode the files of one scan, in the order given, as ``(D, H, W)``."""
    bscans: list[np.ndarray] = []
    for file in files:
        with naming_failures(file.name) if len(files) > 1 else nullcontext():
            with open_image(file) as image:
                check_shape((image.height, image.width, len(files)))
            bscans.extend(read_pages(file))
    return stack_bscans(bscans)


def read_images(source: ScanSource) -> StoredScan:
    """Read image files. Their resolution tags describe print size, so the spacing is unknown."""
    return StoredScan(read_image_files(source.files), Geometry())
