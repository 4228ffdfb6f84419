"""A small picture of a result, for lists."""

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from monai_ext.measurements.change import Visit
from monai_ext.report.bscans import first_bscan_shown
from monai_ext.report.colours import BOUNDARY_COLOURS, lesion_colours, paint_labels

SIZE = (288, 144)
LESION_OPACITY = 0.5
# The room above and below the retina, as a share of the rows that it spans.
MARGIN = 0.25


def draw_thumbnail(visit: Visit) -> Image.Image:
    """The B-scan that a report opens on, cut to the retina, with its lesions and outer lines."""
    index, segmentation = first_bscan_shown(visit), visit.segmentation
    height, width, _ = visit.scan.image.shape
    outer, top, bottom = {}, 0.0, float(height)
    if (
        segmentation.rows is not None
        and (valid := visit.measurements.quality.valid[:, index]).any()
    ):
        names, rows = segmentation.scheme.boundaries, segmentation.rows[..., index]
        outer = {names[end]: np.where(valid, rows[end], np.nan) for end in (0, -1)}
        first, last = float(rows[0, valid].min()), float(rows[-1, valid].max())
        room = MARGIN * (last - first) + 1
        top, bottom = np.clip(first - room, 0, height - 1), np.clip(last + room, 1, height)

    box = (0, top, width, bottom)
    picture = Image.fromarray(visit.scan.image[..., index]).resize(SIZE, box=box).convert("RGBA")
    colours = map(ImageColor.getrgb, lesion_colours(segmentation.scheme.lesions).values())
    lesions = paint_labels(segmentation.lesions[..., index], colours).resize(SIZE, box=box)
    painted = Image.alpha_composite(picture, lesions.convert("RGBA"))
    picture = Image.blend(picture, painted, LESION_OPACITY).convert("RGB")
    pen, x = ImageDraw.Draw(picture), (np.arange(width) + 0.5) * SIZE[0] / width
    for name, rows in outer.items():
        points = np.c_[x, (rows + 0.5 - top) * SIZE[1] / (bottom - top)]
        for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(rows)):
            pen.line(points[stretch].ravel().tolist(), fill=BOUNDARY_COLOURS[name], width=2)
    return picture
