"""``adaptation.html``: the held-out patients before and after."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from monai_ext.adaptation import evidence
from monai_ext.adaptation.evidence import Change, Verdict
from monai_ext.adaptation.holding_out import is_graded, is_held_out
from monai_ext.adaptation.pictures import as_annotation, draw_bscan, telling_bscan
from monai_ext.data.datalist import Entry
from monai_ext.engines.scores import Scores
from monai_ext.errors import writing_to
from monai_ext.inference.bundles import load_segmenter
from monai_ext.io.atomic import write_at_once
from monai_ext.measurements.quality import screen
from monai_ext.metrics.boundary_error import BoundaryError
from monai_ext.metrics.disagreement import DISAGREEMENT
from monai_ext.metrics.metric import Figures
from monai_ext.metrics.overlap import LesionOverlap
from monai_ext.report.colours import boundary_colours, lesion_colours
from monai_ext.report.templating import render_template
from monai_ext.schemes import COARSE_LABELS, LabelScheme

PAGE = "adaptation.html"
# The scans that changed most for the worse are shown, and as many that changed most for the better.
SHOWN_AT_EACH_END = 3
# Each quantity's title, its decimals, and the sign of a change for the better.
QUANTITIES = {
    evidence.ERROR: ("Validation error", 3, -1),
    "dice": ("Dice", 3, 1),
    "mad_um": ("Boundary error (µm)", 2, -1),
    "mad_rows": ("Boundary error (rows)", 2, -1),
    "floor_rows": ("BM's distance from the floor of outlines (rows)", 2, -1),
    DISAGREEMENT: ("Unsteady pixels in an A-scan", 2, -1),
    "flagged_columns": ("Share of columns doubted or not measured", 3, -1),
}


class Row(NamedTuple):
    """A line of the table."""

    title: str
    digits: int
    change: Change
    direction: str


class Part(NamedTuple):
    """What became of a boundary or class, graded or not. A figure is None where there is none.

    Attributes:
        moved: On the held-out scans: a boundary's mean shift, or a class's voxels before and after.
        control: Its error or Dice on the control eyes, before and after.
    """

    name: str
    moved: Sequence[float | None]
    control: Sequence[float | None]
    lost: bool


class Strip(NamedTuple):
    """One B-scan's pictures by caption, and its scan's error before and after."""

    title: str
    errors: Sequence[float]
    pictures: dict[str, str]


def write_page(folder: Path, *, start: Path, entries: Sequence[Entry], steps: int) -> Verdict:
    """Report on the finished run in `folder`, which began with the bundle `start`."""
    scores, held_out = Scores.read(folder), list(filter(is_held_out, entries))
    before, after = scores.start, scores.trained or scores.start
    patients = [entry.patient for entry in held_out]
    changes = evidence.compare(before, after, patients)
    verdict = evidence.judge(scores, changes, len(set(patients)))

    models = {"Starting model": load_segmenter(start)}
    if scores.improved:
        models["Adapted model"] = load_segmenter(folder)
    scheme = models["Starting model"].scheme
    colours = boundary_colours(scheme.boundaries) | lesion_colours(
        [*scheme.lesions, *COARSE_LABELS]
    )
    errors = [
        [evidence.summarise([case])[evidence.ERROR] for case in pair]
        for pair in zip(before.cases, scores.kept.cases, strict=True)
    ]
    order = sorted(range(len(errors)), key=lambda i: (errors[i][0] - errors[i][1], -errors[i][0]))
    strips, agreements = [], []
    for rank, index in enumerate(order):
        scan, grading = (case := held_out[index].case()).load()
        results = {title: screen(scan, model(scan))[0] for title, model in models.items()}
        old, new = results["Starting model"], list(results.values())[-1]
        agreement: Figures = {}
        for metric in (BoundaryError(), LesionOverlap()):
            agreement |= metric.compare(new, as_annotation(old), scan.geometry)
        agreements.append(agreement)
        if min(rank, len(order) - 1 - rank) < SHOWN_AT_EACH_END:
            bscan = telling_bscan(grading, old, new)
            views = {"Your labels" if case.graded_parts else "Scan": grading}
            views |= {title: as_annotation(result) for title, result in results.items()}
            pictures = {title: draw_bscan(scan, v, bscan, colours) for title, v in views.items()}
            title = f"{case.patient} · {case.name} · B-scan {bscan + 1} of {scan.image.shape[2]}"
            strips.append(Strip(title, errors[index], pictures))

    training = [entry for entry in entries if entry.split_in(0) == "train"]
    page = render_template(
        "adaptation.html",
        name=folder.resolve().name,
        start=start.name,
        verdict=verdict,
        improved=scores.improved,
        steps=steps,
        graded=DISAGREEMENT not in changes,
        sides={"Trained on": _count(training), "Held out": _count(held_out)},
        rows=_rows(changes),
        parts=_parts(scheme, evidence.summarise(agreements), scores),
        strips=strips,
        colours=colours,
    )
    with writing_to(folder):
        write_at_once(folder / PAGE, page)
    return verdict


def _count(entries: Sequence[Entry]) -> dict[str, int]:
    patients, graded = {entry.patient for entry in entries}, sum(map(is_graded, entries))
    return {"patients": len(patients), "scans": len(entries), "with labels": graded}


def _parts(scheme: LabelScheme, agreement: Figures, scores: Scores) -> dict[str, list[Part]]:
    before, after = scores.start, scores.trained or scores.start

    def part(name: str, moved: Sequence[str], control: str) -> Part:
        return Part(
            name,
            [agreement.get(f"{quantity}/{name}") for quantity in moved],
            [score.control.get(f"{control}/{name}") for score in (before, after)],
            name in scores.lost(after),
        )

    voxels = ("reference_voxels", "predicted_voxels")
    return {
        "boundaries": [part(name, ["mad_rows"], "mad_um") for name in scheme.boundaries],
        "lesions": [part(name, voxels, "dice") for name in scheme.lesions],
    }


def _rows(changes: Mapping[str, Change]) -> list[Row]:
    rows = []
    for quantity, (title, digits, better) in QUANTITIES.items():
        for key, change in sorted(changes.items(), key=lambda item: "/" in item[0]):
            kind, _, label = key.partition("/")
            repeats = (label and kind == "mad_rows" and f"mad_um/{label}" in changes) or (
                key == evidence.ERROR and DISAGREEMENT in changes
            )
            if kind == quantity and not repeats:
                direction = _direction(change, better)
                rows.append(Row(f"{title}, {label}" if label else title, digits, change, direction))
    return rows


def _direction(change: Change, better: int) -> str:
    if change.after == change.before:
        return "same"
    if change.interval is None or change.interval[0] <= 0 <= change.interval[1]:
        return "unclear"
    return "better" if better * (change.after - change.before) > 0 else "worse"
