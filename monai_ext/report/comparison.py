"""The page of ``retinaseg compare``: visits of one eye side by side, and their change."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from monai_ext.measurements.change import Change, Visit, check_one_eye, measure_change
from monai_ext.measurements.summary import Measurements
from monai_ext.measurements.thickness import RETINA
from monai_ext.report.bscans import bscan_viewer, first_bscan_shown
from monai_ext.report.colours import RETINA_SCALE, change_scale, lesion_colours, lesion_scale
from monai_ext.report.fundus import FundusMap, FundusView
from monai_ext.report.solids import lesion_solids
from monai_ext.report.templating import render_template


class Column(NamedTuple):
    """What the page shows of one visit. The baseline has no `change`."""

    name: str
    measurements: Measurements
    change: Change | None
    view: FundusView | None
    viewer: dict[str, Any]
    first_shown: int
    solids: dict[str, Any] | None


class MapRow(NamedTuple):
    """One quantity on one colour scale: for each visit its view and map, or ``None``."""

    title: str
    views: Sequence[FundusView | None]
    maps: Sequence[FundusMap | None]
    is_change: bool = False


def render_comparison(visits: Sequence[Visit]) -> str:
    """The page's HTML, to be saved as UTF-8. The first visit is the baseline."""
    check_one_eye(visits)
    baseline = visits[0].measurements
    changes = [measure_change(baseline, visit.measurements) for visit in visits[1:]]
    columns = []
    colours: dict[str, str] = {}
    for visit, change in zip(visits, [None, *changes], strict=True):
        view = FundusView.of(visit.measurements)
        colours |= lesion_colours(visit.segmentation.scheme)
        shown = bscan_viewer(visit), first_bscan_shown(visit), lesion_solids(visit, view)
        columns.append(Column(visit.name, visit.measurements, change, view, *shown))

    views = [column.view if column.measurements.quality.usable else None for column in columns]
    rows = [*_thickness_rows(views, changes), *_lesion_rows(views, changes, colours)]
    return render_template(
        "comparison.html",
        columns=columns,
        colours=colours,
        present={
            lesion
            for visit in visits
            for lesion, size in visit.measurements.lesions.items()
            if size.volume_nl
        },
        matched=all(change.matched_bscans for change in changes),
        reach_um=max((view.reach_um for view in views if view), default=None),
        map_rows=[row for row in rows if any(row.maps)],
    )


def _thickness_rows(views: Sequence[FundusView | None], changes: Sequence[Change]) -> list[MapRow]:
    maps = [
        view.draw_thickness(RETINA, RETINA_SCALE)
        if view and RETINA in view.measurements.thickness_maps_um
        else None
        for view in views
    ]
    differences = [(change.thickness_map_um, change.field_thickness_um) for change in changes]
    return [
        MapRow(f"Thickness, {RETINA}", views, maps),
        _change_row("Change in thickness", views[0], differences),
    ]


def _lesion_rows(
    views: Sequence[FundusView | None], changes: Sequence[Change], colours: Mapping[str, str]
) -> list[MapRow]:
    rows = []
    for lesion, colour in colours.items():
        heights_um = [
            view.measurements.lesion_maps_um.get(lesion) if view else None for view in views
        ]
        known_um = [values for values in heights_um if values is not None]
        if not any(values.any() for values in known_um):
            continue
        scale = lesion_scale(colour, known_um)
        maps = [
            view.draw(lesion, values, scale) if view and values is not None else None
            for view, values in zip(views, heights_um, strict=True)
        ]
        differences = [(change.lesion_maps_um.get(lesion), ()) for change in changes]
        rows.append(MapRow(f"Height of {lesion}", views, maps))
        rows.append(_change_row(f"Change in height of {lesion}", views[0], differences))
    return rows


def _change_row(
    title: str,
    baseline: FundusView | None,
    differences: Sequence[tuple[np.ndarray | None, Sequence[float | None]]],
) -> MapRow:
    """Each later visit's map and field values, which lie on the baseline's grid."""
    scale = change_scale(values for values, _ in differences if values is not None)
    maps = [
        baseline.draw(title, values, scale, fields) if baseline and values is not None else None
        for values, fields in differences
    ]
    return MapRow(title, [baseline] * (len(maps) + 1), [None, *maps], is_change=True)
