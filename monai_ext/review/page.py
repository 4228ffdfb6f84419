"""The part of the review page that shows one scan."""

from urllib.parse import urlencode

from monai_ext.cohort.result import Result
from monai_ext.cohort.study import Study
from monai_ext.measurements.thickness import RETINA
from monai_ext.report.bscans import viewer_frame
from monai_ext.report.colours import RETINA_SCALE, lesion_colours, lesion_scale
from monai_ext.report.fundus import FundusView
from monai_ext.report.templating import render_template
from monai_ext.review.draft import Draft

PACKAGE = "monai_ext.review"


def render_scan(result: Result, study: Study) -> str:
    """HTML with the viewer, the tools, the saved numbers and the versions."""
    name, _, segmentation, measurements = visit = result.visit
    draft, query = Draft(result), urlencode({"scan": name})
    bscans = [
        {"picture": f"picture?{query}&bscan={index}", **draft.packed(index)}
        for index in range(measurements.shape[2])
    ]
    view, colours, maps = FundusView.of(measurements), lesion_colours(measurements.lesions), []
    if view and measurements.quality.usable:
        if RETINA in measurements.thickness_maps_um:
            maps.append(view.draw_thickness(RETINA, RETINA_SCALE))
        maps += [
            view.draw_lesion(lesion, lesion_scale(colours[lesion], [heights_um]))
            for lesion, heights_um in measurements.lesion_maps_um.items()
            if heights_um.any()
        ]
    # Just after a save, the study still holds the change of the version before.
    is_listed = any(
        one.name == name and one.files == result.provenance.files for one in study.records
    )
    change = study.changes.get(name) if is_listed else None
    return render_template(
        "scan.html",
        PACKAGE,
        name=name,
        query=query,
        provenance=result.provenance,
        revision=result.revision,
        measurements=measurements,
        scheme=segmentation.scheme,
        viewer={**viewer_frame(visit), "bscans": bscans},
        colours=colours,
        view=view,
        maps=maps,
        change_flags=[flag.partition(":")[2] for flag in change.flags] if change else [],
        comparable=bool(study.visits_around(name)),
    )
