"""``report.html``: one scan's numbers, B-scans, maps and lesions on a self-contained page."""

from monai_ext.measurements.change import Visit
from monai_ext.measurements.summary import Measurements
from monai_ext.measurements.thickness import RETINA, RETINA_ABOVE_RPE
from monai_ext.report.bscans import bscan_viewer, first_bscan_shown
from monai_ext.report.colours import RETINA_SCALE, layer_scale, lesion_colours, lesion_scale
from monai_ext.report.fundus import FundusView
from monai_ext.report.solids import lesion_solids
from monai_ext.report.templating import render_template
from monai_ext.volume import Scan, Segmentation


def render_report(
    name: str, scan: Scan, segmentation: Segmentation, measurements: Measurements
) -> str:
    """The page's HTML, to be saved as UTF-8. Parts that the scan cannot support are left out."""
    visit = Visit(name, scan, segmentation, measurements)
    view = FundusView.of(measurements)
    colours = lesion_colours(segmentation.scheme)
    thickness_maps, lesion_maps = [], []
    if view is not None and measurements.quality.usable:
        for layer, thickness_um in measurements.thickness_maps_um.items():
            whole = layer in (RETINA, RETINA_ABOVE_RPE)
            scale = RETINA_SCALE if whole else layer_scale(thickness_um)
            thickness_maps.append(view.draw_thickness(layer, scale))
        lesion_maps = [
            view.draw(lesion, heights_um, lesion_scale(colours[lesion], [heights_um]))
            for lesion, heights_um in measurements.lesion_maps_um.items()
            if heights_um.any()
        ]
    return render_template(
        "report.html",
        name=name,
        measurements=measurements,
        colours=colours,
        viewer=bscan_viewer(visit),
        first_shown=first_bscan_shown(visit),
        view=view,
        thickness_maps=thickness_maps,
        lesion_maps=lesion_maps,
        solids=lesion_solids(visit, view),
    )
