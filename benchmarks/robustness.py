"""Boundary error on Duke's graded B-scans after changes that other devices and exports make.

python benchmarks/robustness.py DUKE_DIR/Subject_0{1,3,5}.mat [--bundle NAME_OR_DIR]
"""

import argparse
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from monai_ext.data.cases import DukeCase
from monai_ext.geometry import Geometry, Spacing, rescale_coordinates
from monai_ext.inference.bundles import load_segmenter
from monai_ext.margins import remove_margins
from monai_ext.schemes import DUKE_BOUNDARIES
from monai_ext.volume import Scan

AXIAL_UM, LATERAL_UM = 3.87, 11.33
# Each change maps a B-scan (H, W) and its boundaries (S, W) to new ones of the same field width.
Pair = tuple[np.ndarray, np.ndarray]


def resample(image: np.ndarray, rows: np.ndarray, factor: float) -> Pair:
    size = [round(side * factor) for side in image.shape[::-1]]
    columns = rescale_coordinates(np.arange(size[0]), 1 / factor)
    lines = np.array([np.interp(columns, range(len(line)), line) for line in rows])
    resized = Image.fromarray(image).resize((size[0], size[1]), Image.Resampling.BILINEAR)
    return np.asarray(resized), rescale_coordinates(lines, factor)


def speckle(image: np.ndarray, rows: np.ndarray) -> Pair:
    """One frame's exponential intensity, seen through the display's fourth root."""
    gain = np.random.default_rng(0).exponential(size=image.shape) ** 0.25
    return image * gain, rows


def jpeg(image: np.ndarray, rows: np.ndarray) -> Pair:
    Image.fromarray(image).save(stream := io.BytesIO(), "JPEG", quality=50)
    return np.asarray(Image.open(stream)), rows


def shift(image: np.ndarray, rows: np.ndarray, by: np.ndarray) -> Pair:
    down, across = np.indices(image.shape)
    return ndimage.map_coordinates(image, [down - by, across], order=1), rows + by


def tilt(image: np.ndarray, rows: np.ndarray) -> Pair:
    columns = np.arange(image.shape[1]) - image.shape[1] / 2
    return shift(image, rows, 60 + np.tan(np.radians(15)) * columns)


def crop(image: np.ndarray, rows: np.ndarray) -> Pair:
    top = max(int(np.nanmin(rows)) - 40, 0)
    return image[top : int(np.nanmax(rows)) + 60], rows - top


CHANGES: dict[str, Callable[[np.ndarray, np.ndarray], Pair]] = {
    "none": lambda image, rows: (image, rows),
    "half sampling": partial(resample, factor=0.5),
    "double sampling": partial(resample, factor=2),
    "single-frame speckle": speckle,
    "gamma 0.6": lambda image, rows: (255 * (image / 255) ** 0.6, rows),
    "gamma 1.6": lambda image, rows: (255 * (image / 255) ** 1.6, rows),
    "JPEG at quality 50": jpeg,
    "15° tilt": tilt,
    "10 rows from the top": lambda image, rows: shift(image, rows, 10 - np.nanmin(rows)),
    "10 rows from the bottom": lambda image, rows: shift(image, rows, 485 - np.nanmax(rows)),
    "no spacing": lambda image, rows: (image, rows),
    "no spacing, cropped to the retina": crop,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument(
        "--bundle", default="sd_retinanet", help="one that did not train on these eyes"
    )
    options = parser.parse_args()
    segmenter, pairs = load_segmenter(options.bundle), []
    for path in options.files:
        scan, annotation = DukeCase(patient=path.stem, scan=path).load()
        rows = np.stack(list(annotation.boundaries.values()))
        graded = np.flatnonzero(np.isfinite(rows).any(axis=(0, 1)))
        pairs += [(remove_margins(scan.image[..., bscan]), rows[..., bscan]) for bscan in graded]
    for name, change in CHANGES.items():
        errors_um = []
        for original in pairs:
            image, rows = change(*original)
            scale = original[0].shape[1] / image.shape[1]
            spacing = Spacing(AXIAL_UM * scale, LATERAL_UM * scale)
            geometry = Geometry() if name.startswith("no spacing") else Geometry(spacing)
            scan = Scan(np.uint8(image.clip(0, 255))[..., None], geometry)
            found = segmenter(scan).rows[
                list(map(segmenter.scheme.boundaries.index, DUKE_BOUNDARIES))
            ]
            errors_um.append(np.abs(found[..., 0] - rows) * AXIAL_UM * scale)
        print(f"{name:36}{np.nanmean(np.hstack(errors_um), axis=1).mean():6.2f} µm", flush=True)


if __name__ == "__main__":
    main()
