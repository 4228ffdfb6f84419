"""The picture of a training batch that MLflow shows: labels and predictions, with a legend."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from torch import Tensor

from monai_ext.report.colours import boundary_colours, lesion_colours
from monai_ext.schemes import LabelScheme

MOST_BSCANS, ZOOM = 12, 2
OPACITY = 0.55
STRIPE_PX, GAP_PX, LINE_PX, LEGEND_PX, FONT_PX = 4, 4, 20, 150, 13


class Strip(NamedTuple):
    """One row of the picture.

    Attributes:
        image: ``(N, 1, H, W)`` in [0, 1].
        lesions: ``(N, K, H, W)``, drawn where a class has over one half. A pixel that several
            classes mark alike is striped in their colours.
        rows: ``(N, S, W)`` boundaries, NaN where there is none.
    """

    image: Tensor
    lesions: Tensor | None = None
    rows: Tensor | None = None


def draw_preview(strips: Mapping[str, Strip], scheme: LabelScheme) -> np.ndarray:
    """An RGB picture with the titled `strips` under each other, and the scheme's colours beside.

    A large batch is thinned out evenly.
    """
    lines, areas = boundary_colours(scheme.boundaries), lesion_colours(scheme.lesions)
    count, _, height, width = next(iter(strips.values())).image.shape
    shown = np.linspace(0, count - 1, min(count, MOST_BSCANS)).round().astype(int)
    across, down = ZOOM * width + GAP_PX, ZOOM * height + LINE_PX
    legend_px = LINE_PX * (1 + len(lines) + len(areas))
    sheet = Image.new("RGB", (LEGEND_PX + across * len(shown), max(down * len(strips), legend_px)))
    pen = ImageDraw.Draw(sheet)
    for level, (title, strip) in enumerate(strips.items()):
        pen.text((LEGEND_PX, level * down + 2), title, font_size=FONT_PX)
        for place, index in enumerate(shown):
            parts = (
                None if part is None else part[index].float().numpy(force=True) for part in strip
            )
            tile = _tile(*parts, lines=lines, areas=areas)
            sheet.paste(tile, (LEGEND_PX + place * across, level * down + LINE_PX))
    entries = [*((entry, 1) for entry in lines.items()), *((entry, 6) for entry in areas.items())]
    for place, ((name, colour), reach) in enumerate(entries):
        middle = LINE_PX * (place + 1.5)
        pen.rectangle((GAP_PX, middle - reach, LINE_PX + GAP_PX, middle + reach), colour)
        pen.text((LINE_PX + 3 * GAP_PX, middle), name, anchor="lm", font_size=FONT_PX)
    return np.asarray(sheet)


def _tile(
    image: np.ndarray,
    lesions: np.ndarray | None,
    rows: np.ndarray | None,
    *,
    lines: Mapping[str, str],
    areas: Mapping[str, str],
) -> Image.Image:
    pixels = np.dstack([image[0].clip(0, 1) * 255] * 3)
    if lesions is not None and areas:
        marked = (lesions > 0.5) & (lesions == lesions.max(axis=0))
        stripe = np.indices(image[0].shape).sum(axis=0) // STRIPE_PX % marked.sum(axis=0).clip(1)
        chosen = marked & (marked.cumsum(axis=0) == stripe + 1)
        for mask, colour in zip(chosen, areas.values(), strict=True):
            pixels[mask] += OPACITY * (ImageColor.getrgb(colour) - pixels[mask])
    tile = Image.fromarray(pixels.astype(np.uint8).repeat(ZOOM, axis=0).repeat(ZOOM, axis=1))
    if rows is not None:
        pen = ImageDraw.Draw(tile)
        for line, colour in zip(rows, lines.values(), strict=True):
            points = ZOOM * (np.column_stack([np.arange(len(line)), line]) + 0.5)
            for run in np.ma.clump_unmasked(np.ma.masked_invalid(line)):
                pen.line(points[run].ravel().tolist(), colour)
    return tile
