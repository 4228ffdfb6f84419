"""A scan's numbers, or their change, as the columns of a table."""

import re
from collections.abc import Mapping
from typing import Any

from monai_ext.measurements.etdrs import DIAMETERS_MM
from monai_ext.measurements.thickness import WHOLE_RETINA

_LESION_KEYS = (
    "lesion_volume_nl",
    *(f"lesion_volume_{mm}mm_nl" for mm in DIAMETERS_MM),
    "lesion_surface_area_mm2",
    "lesion_cross_section_mm2",
    "lesion_max_height_um",
    "lesion_max_height_1mm_um",
)


def table_columns(content: Mapping[str, Any]) -> dict[str, float | None]:
    """Flatten a ``measurements.json`` of any version, or a change. Single layers are left out."""
    row = {"central_subfield_thickness_um": content["central_subfield_thickness_um"]}
    for key in _LESION_KEYS:
        row |= {key.replace("lesion", name): value for name, value in content.get(key, {}).items()}
    for layer in (layer for layer in WHOLE_RETINA if layer in content["mean_thickness_um"]):
        prefix = re.sub(r"\W", "_", layer).lower()
        means_um = content["etdrs_thickness_um"][layer]
        row |= {f"{prefix}_{field}_um": value for field, value in means_um.items()}
        row[f"{prefix}_mean_um"] = content["mean_thickness_um"][layer]
    for name, volumes_nl in content.get("etdrs_lesion_volume_nl", {}).items():
        row |= {f"{name}_volume_{field}_nl": value for field, value in volumes_nl.items()}
    row |= {f"{field}_coverage": value for field, value in content["etdrs_coverage"].items()}
    others = ("lesion_coverage", "scanned_area_mm2", "tilt_degrees")
    return row | {key: content[key] for key in others if key in content}
