"""``report.html``: one scan's numbers, B-scans, maps and lesions on a self-contained page."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from monai_ext.measurements.change import Visit
from monai_ext.measurements.device import compare_with_device
from monai_ext.measurements.summary import Measurements
from monai_ext.measurements.thickness import RETINA, WHOLE_RETINA
from monai_ext.report.bscans import bscan_viewer
from monai_ext.report.colours import (
    RETINA_SCALE,
    change_scale,
    layer_scale,
    lesion_colours,
    lesion_scale,
)
from monai_ext.report.device import fundus_picture
from monai_ext.report.fundus import FundusView
from monai_ext.report.solids import lesion_solids
from monai_ext.report.templating import render_template
from monai_ext.volume import Scan, Segmentation


def render_report(
    name: str, scan: Scan, segmentation: Segmentation, measurements: Measurements
) -> str:
    """The page's HTML, to be saved as UTF-8. Parts that the scan cannot support are left out."""
    visit = Visit(name, scan, segmentation, measurements)
    with ThreadPoolExecutor(1) as thread:
        viewer = thread.submit(bscan_viewer, visit)
        return render_template("report.html", **_around_viewer(visit), viewer=viewer.result())


def _around_viewer(visit: Visit) -> dict[str, Any]:
    """The template's values for the numbers, the maps and the 3D view."""
    measurements = visit.measurements
    view = FundusView.of(measurements)
    colours = lesion_colours(measurements.lesions)
    layers = [name for name in WHOLE_RETINA if name in measurements.thickness_maps_um]
    layers += [name for name in measurements.thickness_maps_um if name not in layers]
    device = compare_with_device(visit)
    thickness_maps, lesion_maps = [], []
    if view is not None and measurements.quality.usable:
        for layer in layers:
            thickness_um = measurements.thickness_maps_um[layer]
            scale = RETINA_SCALE if layer in WHOLE_RETINA else layer_scale(thickness_um)
            thickness_maps.append(view.draw_thickness(layer, scale))
        if device and device.thickness_map_um is not None:
            title, scale = f"{RETINA}, less the device's", change_scale([device.thickness_map_um])
            fields = device.fields
            means_um = {name: field.difference_um for name, field in fields.items()}
            labels = view.labels(means_um, {name: field.coverage for name, field in fields.items()})
            thickness_maps.append(view.draw(title, device.thickness_map_um, scale, labels))
        lesion_maps = [
            view.draw_lesion(lesion, lesion_scale(colours[lesion], [heights_um]))
            for lesion, heights_um in measurements.lesion_maps_um.items()
            if heights_um.any()
        ]
    return {
        "name": visit.name,
        "measurements": measurements,
        "layers": layers,
        "colours": colours,
        "view": view,
        "thickness_maps": thickness_maps,
        "lesion_maps": lesion_maps,
        "device": device,
        "fundus": fundus_picture(visit.scan.fundus, view),
        "solids": lesion_solids(visit, view),
    }
