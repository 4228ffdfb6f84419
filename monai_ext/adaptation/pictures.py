"""One B-scan as a grader and as each model see it."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from monai_ext.report.embedding import embed_picture
from monai_ext.volume import Annotation, LesionGrading, Scan, Segmentation

SIZE, LESION_OPACITY = (560, 400), 0.5


def as_annotation(segmentation: Segmentation) -> Annotation:
    """A model's result as if it were a grading of every B-scan."""
    scheme, rows, labels = segmentation.scheme, segmentation.rows, segmentation.lesions
    everywhere = np.ones(labels.shape[2], dtype=bool)
    return Annotation(
        {} if rows is None else dict(zip(scheme.boundaries, rows, strict=True)),
        {name: LesionGrading(labels == k, everywhere) for name, k in scheme.lesion_labels.items()},
    )


def telling_bscan(grading: Annotation, before: Segmentation, after: Segmentation) -> int:
    """Of the graded B-scans, or else of all, the one on which the models differ most."""
    marked = [part.graded for part in grading.lesions.values()]
    marked += [np.isfinite(rows).any(axis=0) for rows in grading.boundaries.values()]
    pixels = (before.lesions != after.lesions).sum(axis=(0, 1)).astype(float)
    if before.rows is not None and after.rows is not None:
        pixels += np.abs(before.rows - after.rows).sum(axis=(0, 1))
    off_centre = np.abs(np.arange(len(pixels)) - len(pixels) // 2)
    is_graded = np.any([np.zeros(len(pixels)), *marked], axis=0)
    return int(np.lexsort((-off_centre, pixels, is_graded))[-1])


def draw_bscan(scan: Scan, labels: Annotation, bscan: int, colours: Mapping[str, str]) -> str:
    """A data URI of the B-scan under those of its labels that have a colour."""
    height, width, _ = scan.image.shape
    plain = Image.fromarray(scan.image[..., bscan]).resize(SIZE).convert("RGB")
    painted = plain.copy()
    for name, (mask, graded) in labels.lesions.items():
        if graded[bscan] and name in colours:
            painted.paste(colours[name], mask=Image.fromarray(mask[..., bscan]).resize(SIZE))
    picture = Image.blend(plain, painted, LESION_OPACITY)
    pen, x = ImageDraw.Draw(picture), (np.arange(width) + 0.5) * SIZE[0] / width
    for name, rows in labels.boundaries.items():
        if name in colours:
            points = np.c_[x, (rows[:, bscan] + 0.5) * SIZE[1] / height]
            for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(rows[:, bscan])):
                pen.line(points[stretch].ravel().tolist(), fill=colours[name])
    return embed_picture(picture, "jpeg", quality=88, subsampling=0)
