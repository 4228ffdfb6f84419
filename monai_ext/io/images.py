"""Decode PNG, JPEG, BMP and TIFF files to grey pages."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import add
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps

from monai_ext.errors import InputError
from monai_ext.io.guards import check_complete, check_shape, naming_failures
from monai_ext.io.intensity import to_grey

PILLOW_FORMATS = ("PNG", "JPEG", "BMP")


def image_shape(path: Path) -> tuple[int, int, int]:
    """An image file's ``(H, W, pages)``, from its header."""
    if is_tiff(path):
        with _tiff_pages(path) as pages:
            return pages[0].imagelength, pages[0].imagewidth, len(pages)
    with Image.open(path, formats=PILLOW_FORMATS) as image:
        return image.height, image.width, 1


def read_pages(path: Path, *, labels: bool = False) -> np.ndarray:
    """Decode an image file as ``(pages, H, W)``. With `labels`, a palette is not applied."""
    check_shape(image_shape(path))
    if is_tiff(path):
        with _tiff_pages(path) as pages:
            decoded = [_decode_tiff_page(page, labels) for page in pages]
    else:
        with Image.open(path, formats=PILLOW_FORMATS) as image:
            upright = ImageOps.exif_transpose(image)
        indirect = upright.mode == "CMYK" or (upright.mode == "P" and not labels)
        decoded = [np.asarray(upright.convert("RGBA") if indirect else upright)]
    colours = (page[..., :3] for page in decoded if page.ndim == 3 and page.shape[2] > 2)
    if labels and any(np.ptp(page, axis=2).any() for page in colours):
        raise InputError("is in colour; save the labels as grey values or with a palette")
    return stack_bscans([to_grey(page) if page.ndim == 3 else page for page in decoded])


def stack_bscans(bscans: Sequence[np.ndarray]) -> np.ndarray:
    """Stack B-scans ``(H, W)`` that must be alike."""
    if len({(bscan.shape, bscan.dtype) for bscan in bscans}) > 1:
        raise InputError("its B-scans differ in size or bit depth; export them alike")
    return np.stack(bscans)


def read_image_files(files: Sequence[Path]) -> np.ndarray:
    """Decode the files of one scan, in the order given, as ``(D, H, W)``."""
    bscans: list[np.ndarray] = []
    for file in files:
        with naming_failures(file.name):
            check_shape((*image_shape(file)[:2], len(files)))
            bscans.extend(read_pages(file))
    return stack_bscans(bscans)


def is_tiff(path: Path) -> bool:
    """Whether a file is named as a TIFF."""
    return path.suffix.lower() in (".tif", ".tiff")


@contextmanager
def open_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open one file by itself. tifffile only logs damage, such as a stack cut short."""
    errors = []

    def intercept(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            errors.append(record)
        return False

    tifffile.logger().addFilter(intercept)
    try:
        with tifffile.TiffFile(path, _multifile=False) as tiff:
            if not len(tiff.pages) or errors:
                raise InputError("its list of pages is cut short or damaged; copy it again")
            yield tiff
    finally:
        tifffile.logger().removeFilter(intercept)


@contextmanager
def _tiff_pages(path: Path) -> Iterator[list[tifffile.TiffPage]]:
    """The pages without thumbnails."""
    with open_tiff(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        # The LZW decoder takes a strip that is cut short without complaint.
        ends = (map(add, page.dataoffsets, page.databytecounts, strict=True) for page in pages)
        check_complete(path, max(chain(*ends), default=0))
        if (tiff.imagej_metadata or {}).get("images", 1) > len(pages):
            raise InputError("has fewer pages than ImageJ announces; save it as OME-TIFF")
        yield [page for page in pages if not page.is_reduced]


def _decode_tiff_page(page: tifffile.TiffPage, labels: bool) -> np.ndarray:
    check_shape(page.shape)
    pixels = page.asarray()
    if page.axes.startswith("S"):
        return np.moveaxis(pixels, 0, -1)
    if labels:
        return pixels
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        return page.colormap.T[pixels]
    return ~pixels if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE else pixels
