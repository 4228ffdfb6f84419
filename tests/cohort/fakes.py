"""One small simulated eye, and a model that knows its answer."""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from monai_ext.geometry import Spacing
from monai_ext.io.label_maps import write_label_map
from monai_ext.schemes import LabelScheme
from monai_ext.simulator.eye import PHANTOM_SCHEME, simulate_eye
from monai_ext.volume import Segmentation

VOXEL_NL = 8 * 50 * 400 / 1e6


@cache
def small_eye():
    return simulate_eye(shape=(128, 120, 15), spacing=Spacing(8, 50, 400), fovea=(60, 7), seed=1)


def write_scan(path, mark=0):
    """Store the eye, told apart from its copies by one pixel."""
    scan = small_eye().scan
    image = scan.image.copy()
    image[0, 0, 0] = mark
    path.parent.mkdir(parents=True, exist_ok=True)
    write_label_map(path, image, scan.geometry)
    return path


def write_bscan(path, mark=0):
    """Store one B-scan as an image, which states no spacing."""
    image = small_eye().scan.image[..., 7].copy()
    image[0, 0] = mark
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
    return path


def edit(path, change):
    """Edit a label map indexed (A-scan, row, B-scan), saving it in another type as viewers do."""
    image = nibabel.load(path)
    labels = np.asarray(image.dataobj).astype(np.int16)
    change(labels)
    nibabel.save(nibabel.Nifti1Image(labels, image.affine), path)
    return path.read_bytes()


def erase_irf(labels):
    labels[labels == 1] = 0


def content_of(folder):
    return json.loads((folder / "measurements.json").read_text())


class FakeSegmenter:
    settings_hash = "none"

    def __init__(self, weights_hash="abc", lesions_only=False, log=None):
        self.weights_hash = weights_hash
        self.scheme = LabelScheme((), {"fluid": ()}) if lesions_only else PHANTOM_SCHEME
        self.log = log
        self.marks = []

    def __call__(self, scan):
        self.marks.append(int(scan.image[0, 0, 0]))
        if self.log:
            with Path(self.log).open("a") as file:
                print(os.environ["RANK"], self.marks[-1], file=file)
        truth, depth = small_eye().segmentation(), scan.image.shape[2]
        middle = np.s_[..., 7 - depth // 2 : 8 + depth // 2]
        truth = replace(truth, lesions=truth.lesions[middle], rows=truth.rows[middle])
        if self.scheme.boundaries:
            return replace(truth, uncertainty_rows=np.full_like(truth.rows, 0.5))
        fluid = np.isin(truth.lesions, (1, 2)).astype(np.uint8)
        fluid[:2, 50:60, 7] = 1  # in the vitreous
        return Segmentation(self.scheme, fluid)


class Swelling(FakeSegmenter):
    """Finds the retina thicker by as many rows as the scan's mark."""

    def __call__(self, scan):
        segmentation = super().__call__(scan)
        segmentation.rows[-1] += self.marks[-1]
        return segmentation


def write_study(folder, rows):
    """Write scans and their manifest from rows of a name, a mark and the keys."""
    lines = [
        f"{write_scan(folder / f'{name}.nii.gz', mark).name},{keys}" for name, mark, keys in rows
    ]
    (folder / "study.csv").write_text("\n".join(["scan,patient,visit,date,eye", *lines]))
    return folder / "study.csv"


def write_bundle(folder, **options):
    """The shipped inference config around a `FakeSegmenter`."""
    shipped = Path(__file__).parents[2] / "bundles" / "sd_retinanet" / "configs" / "inference.json"
    config = json.loads(shipped.read_text())
    config["segmenter"] = {"_target_": f"{__name__}.FakeSegmenter", **options}
    (folder / "configs").mkdir(parents=True)
    (folder / "configs" / "inference.json").write_text(json.dumps(config))
    return folder
