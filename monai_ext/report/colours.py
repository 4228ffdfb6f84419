"""The colours of boundaries, lesions and maps. A name has the same colour in every report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from PIL import Image, ImageColor
from scipy import ndimage

BOUNDARY_COLOURS = {
    "ILM": "#ff5d5d",
    "RNFL/GCL": "#ffa64d",
    "GCL/IPL": "#f5e663",
    "IPL/INL": "#9be564",
    "INL/OPL": "#35d0a0",
    "OPL/ONL": "#6fd6ff",
    "ELM": "#8fa2ff",
    "IS/OS": "#c98bff",
    "IB-RPE": "#ff8ad8",
    "OB-RPE": "#d9b99b",
    "BM": "#ffffff",
}
LESION_COLOURS = {
    "fluid": "#1fb8c9",
    "IRF": "#2f7ff5",
    "SRF": "#f5b800",
    "PED": "#e0559c",
    "drusen": "#f0662e",
    "SHRM": "#5fbf3f",
}
SPARE_COLOURS = ("#9467e0", "#b5835a", "#c9302c", "#6b7d8f")
THICKNESS_COLOURS = ("#3d4fa8", "#3f9bc4", "#6cc794", "#e9eb7e", "#f6a54f", "#d9413d", "#7d1140")
CHANGE_COLOURS = ("#1f5fa8", "#86bbdc", "#f7f7f7", "#f0a27f", "#b5202f")
# Palette entry 0 is transparent.
LEVELS = 255
# A scale ends at the greatest value that holds over this many A-scans and B-scans, and at most at
# this multiple of the 99th percentile.
SUSTAINED_OVER, OUTLIER_FACTOR = (5, 2), 1.5


def boundary_colours(names: Iterable[str]) -> dict[str, str]:
    """The colour of each boundary."""
    return _colours(names, BOUNDARY_COLOURS)


def lesion_colours(names: Iterable[str]) -> dict[str, str]:
    """The colour of each class."""
    return _colours(names, LESION_COLOURS)


def _colours(names: Iterable[str], known: Mapping[str, str]) -> dict[str, str]:
    spare = cycle(SPARE_COLOURS)
    return {name: known.get(name) or next(spare) for name in names}


def paint_labels(labels: np.ndarray, colours: Iterable[tuple[int, ...]]) -> Image.Image:
    """A picture of uint8 `labels` that is transparent at 0 and takes RGB `colours` from 1."""
    picture = Image.fromarray(labels)
    picture.putpalette([0, 0, 0, *(channel for colour in colours for channel in colour)])
    picture.info["transparency"] = 0
    return picture


@dataclass(frozen=True)
class ColourScale:
    """Evenly spaced colours from `low_um` to `high_um`. Values beyond take the end colours."""

    colours: tuple[str, ...]
    low_um: float
    high_um: float

    def paint(self, values_um: np.ndarray) -> Image.Image:
        """A picture of a 2D array that is transparent at NaN."""
        stops = np.array([ImageColor.getrgb(colour) for colour in self.colours])
        steps = np.linspace(0, len(stops) - 1, LEVELS)
        palette = [np.interp(steps, range(len(stops)), rgb).round().astype(int) for rgb in stops.T]
        levels = np.interp(values_um, (self.low_um, self.high_um), (1, LEVELS))
        labels = np.nan_to_num(levels).round().astype(np.uint8)
        return paint_labels(labels, zip(*(rgb.tolist() for rgb in palette), strict=True))


# Fixed, so that any two reports can be laid side by side.
RETINA_SCALE = ColourScale(THICKNESS_COLOURS, 100, 700)


def layer_scale(thickness_um: np.ndarray) -> ColourScale:
    """From zero to the layer's greatest thickness, outliers apart."""
    return ColourScale(THICKNESS_COLOURS, 0, _ceiling_um([thickness_um]))


def lesion_scale(colour: str, heights_um: Iterable[np.ndarray]) -> ColourScale:
    """From white, through the class's colour, to a dark shade at the tallest lesion of any map."""
    dark = "#" + bytes(channel // 3 for channel in ImageColor.getrgb(colour)).hex()
    return ColourScale(("#ffffff", colour, dark), 0, _ceiling_um(heights_um))


def change_scale(changes_um: Iterable[np.ndarray]) -> ColourScale:
    """Blue for a decrease and red for an increase, up to the greatest in any map."""
    limit_um = _ceiling_um(changes_um)
    return ColourScale(CHANGE_COLOURS, -limit_um, limit_um)


def _ceiling_um(maps_um: Iterable[np.ndarray]) -> float:
    """The next multiple of 50 µm, which also keeps a map of noise pale."""
    return 50.0 * (int(max(map(_peak_um, maps_um), default=0) // 50) + 1)


def _peak_um(values_um: np.ndarray) -> float:
    """The greatest size in a map ``(W, D)``, passing over a small patch or one wrong B-scan."""
    sizes_um = np.nan_to_num(abs(values_um))
    if not sizes_um.any():
        return 0
    sustained_um = ndimage.minimum_filter(sizes_um, SUSTAINED_OVER, mode="mirror").max()
    return min(sustained_um, OUTLIER_FACTOR * np.percentile(sizes_um[sizes_um > 0], 99))
