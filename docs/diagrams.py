"""The labelled diagrams of the concept pages, which `make_pictures` saves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from PIL import Image

from monai_ext.report.colours import BOUNDARY_COLOURS, LESION_COLOURS
from monai_ext.simulator.eye import SimulatedEye, simulate_eye

SHAPE, FOVEA = (496, 512, 49), (256, 24)
BSCAN = FOVEA[1]
ROWS_ABOVE, ROWS_BELOW = 15, 45


def anatomy() -> Image.Image:
    """A healthy B-scan with its boundaries, and the same eye's with the lesions of wet AMD."""
    figure = Figure(figsize=(11.2, 7), facecolor="black", layout="constrained")
    above, below = figure.subplots(2)
    healthy = _show(above, severity=0)
    lines = {name: rows[:, BSCAN] for name, rows in healthy.annotation.boundaries.items()}
    heights = np.linspace(0.92, 0.08, len(lines))
    for (name, rows), height in zip(lines.items(), heights, strict=True):
        above.plot(rows, color=BOUNDARY_COLOURS[name], linewidth=0.9)
        _point(above, name, (len(rows) - 1, rows[-1]), (1.05, height), BOUNDARY_COLOURS[name])
    _point(above, "fovea", (FOVEA[0], lines["ILM"][FOVEA[0]]), (0.48, 0.9), "white")
    above.text(0.25, 0.92, "vitreous", color="white", transform=above.transAxes)
    above.text(0.25, 0.1, "choroid", color="white", transform=above.transAxes)

    diseased = _show(below, severity=1)
    places = {"IRF": (0.8, 0.85), "SRF": (0.3, 0.88), "SHRM": (0.4, 0.1), "PED": (0.56, 0.1)}
    for name, place in places.items():
        mask = diseased.annotation.lesions[name].mask[..., BSCAN]
        below.contour(mask, [0.5], colors=LESION_COLOURS[name], linewidths=1.3)
        rows, ascans = np.nonzero(mask)
        inside = np.argsort(ascans)[int(len(ascans) * place[0])]
        _point(below, name, (ascans[inside], rows[inside]), place, LESION_COLOURS[name])
    return _picture(figure)


def coordinates() -> Image.Image:
    """The axes of a B-scan, and a right eye's fundus with its B-scans and ETDRS fields."""
    figure = Figure(figsize=(11.2, 4.8), layout="constrained")
    section, fundus = figure.subplots(1, 2)
    image = simulate_eye(shape=SHAPE, fovea=FOVEA, severity=0, seed=16).scan.image
    section.imshow(image[..., BSCAN], cmap="gray", vmax=255)
    section.set(title=f"B-scan {BSCAN}", xlabel="A-scan", ylabel="row")

    fundus.set(title="A right eye from the front, with B-scan 0 superior", aspect=1)
    fundus.set(xlabel="A-scan", xlim=(-3.1, 3.1), ylabel="B-scan", ylim=(3.1, -3.1))
    fundus.set_xticks([-3, 0, 3], ["0", str(FOVEA[0]), str(SHAPE[1] - 1)])
    fundus.set_yticks([-3, 0, 3], ["0", str(BSCAN), str(SHAPE[2] - 1)])
    fundus.hlines(np.linspace(-3, 3, SHAPE[2]), -3, 3, color="#dde6ee", linewidth=0.8, zorder=0)
    for radius_mm in (0.5, 1.5, 3):
        fundus.add_patch(Circle((0, 0), radius_mm, fill=False))
    centred = {"ha": "center", "va": "center"}
    fundus.text(0, 0, "central", **centred)
    for turn, side in enumerate(("nasal", "inferior", "temporal", "superior")):
        spoke, middle = 1j ** (turn + 0.5) * np.array([0.5, 3]), 1j**turn
        fundus.plot(spoke.real, spoke.imag, color="black", linewidth=1)
        for ring, radius_mm in (("inner", 1), ("outer", 2.25)):
            place = radius_mm * middle
            fundus.text(place.real, place.imag, f"{ring}\n{side}", size=9, **centred)
    return _picture(figure)


def _show(axes: Axes, *, severity: float) -> SimulatedEye:
    eye = simulate_eye(shape=SHAPE, fovea=FOVEA, severity=severity, seed=16)
    ilm, bm = (eye.annotation.boundaries[name][:, BSCAN] for name in ("ILM", "BM"))
    axes.imshow(eye.scan.image[..., BSCAN], cmap="gray", vmax=255, aspect="auto")
    axes.set(ylim=(bm.max() + ROWS_BELOW, ilm.min() - ROWS_ABOVE))
    axes.set_axis_off()
    return eye


def _point(axes: Axes, text: str, at: tuple, label_at: tuple, colour: str) -> None:
    """Name the pixel `at`, from a place given in shares of the axes."""
    start = (0 if label_at[0] > 1 else 0.5, 0.5)
    line = {"arrowstyle": "-", "color": colour, "linewidth": 0.8, "relpos": start}
    style = {"color": colour, "size": 12, "va": "center", "annotation_clip": False}
    axes.annotate(text, at, label_at, textcoords="axes fraction", arrowprops=line, **style)


def _picture(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba()))
