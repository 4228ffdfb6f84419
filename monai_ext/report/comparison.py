"""The page of ``retinaseg compare``: visits of one eye side by side, and their change."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from monai_ext.measurements.change import Change, Visit
from monai_ext.measurements.summary import Measurements
from monai_ext.measurements.thickness import RETINA
from monai_ext.measurements.visits import Comparison
from monai_ext.report.bscans import bscan_viewer
from monai_ext.report.colours import RETINA_SCALE, change_scale, lesion_colours, lesion_scale
from monai_ext.report.fundus import FundusMap, FundusView
from monai_ext.report.solids import lesion_solids
from monai_ext.report.templating import render_template


class Column(NamedTuple):
    """What the page shows of one visit. The baseline has no `change`."""

    name: str
    folder: str
    measurements: Measurements
    change: Change | None
    view: FundusView | None
    viewer: dict[str, Any]
    solids: dict[str, Any] | None


class MapRow(NamedTuple):
    """One quantity on one colour scale: for each visit its view and map, or ``None``."""

    title: str
    views: Sequence[FundusView | None]
    maps: Sequence[FundusMap | None]
    is_change: bool = False


def render_comparison(comparison: Comparison, titles: Sequence[str] | None = None) -> str:
    """The page's HTML, to be saved as UTF-8. `titles` head the columns in place of their names."""
    visits, changes = comparison
    colours: dict[str, str] = {}
    for visit in visits:
        colours |= lesion_colours(visit.measurements.lesions)
    with ThreadPoolExecutor(2) as threads:
        columns = list(threads.map(_column, titles or comparison.titles, visits, [None, *changes]))

    views = [column.view if column.measurements.quality.usable else None for column in columns]
    rows = [*_thickness_rows(views, changes), *_lesion_rows(views, changes, colours)]
    labelled = {name for visit in visits for name in visit.segmentation.scheme.lesions}
    return render_template(
        "comparison.html",
        columns=columns,
        colours=colours,
        drawn=[name for name in colours if name in labelled],
        in_fields={
            layer
            for visit in visits
            if visit.measurements.has_fields
            for layer in visit.measurements.etdrs_thickness_um
        },
        present={
            lesion
            for visit in visits
            for lesion, heights_um in visit.measurements.lesion_maps_um.items()
            if heights_um.any()
        },
        matched=any(change.matched_bscans for change in changes),
        reach_um=max((view.reach_um for view in views if view), default=None),
        map_rows=[row for row in rows if any(row.maps)],
    )


def _column(title: str, visit: Visit, change: Change | None) -> Column:
    view = FundusView.of(visit.measurements)
    shown = bscan_viewer(visit), lesion_solids(visit, view)
    return Column(title, visit.name, visit.measurements, change, view, *shown)


def _thickness_rows(views: Sequence[FundusView | None], changes: Sequence[Change]) -> list[MapRow]:
    maps = [
        view.draw_thickness(RETINA, RETINA_SCALE)
        if view and RETINA in view.measurements.thickness_maps_um
        else None
        for view in views
    ]
    return [
        MapRow(f"Thickness, {RETINA}", views, maps),
        _change_row("Change in thickness", views[0], changes, RETINA),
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
            view.draw_lesion(lesion, scale) if view and values is not None else None
            for view, values in zip(views, heights_um, strict=True)
        ]
        rows.append(MapRow(f"Height of {lesion}", views, maps))
        rows.append(_change_row(f"Change in height of {lesion}", views[0], changes, lesion))
    return rows


def _change_row(
    title: str, baseline: FundusView | None, changes: Sequence[Change], name: str
) -> MapRow:
    """Each later visit's change in one map, which lies on the baseline's grid."""
    scale = change_scale(change.maps_um[name] for change in changes if name in change.maps_um)
    maps: list[FundusMap | None] = []
    for change in changes:
        if baseline is None or name not in change.maps_um:
            maps.append(None)
            continue
        fields_um = change.etdrs_thickness_um.get(name)
        labels = baseline.labels(fields_um, change.etdrs_coverage) if fields_um else None
        maps.append(baseline.draw(title, change.maps_um[name], scale, labels))
    return MapRow(title, [baseline] * (len(maps) + 1), [None, *maps], is_change=True)
