"""A scan seen from the front: all that its numbers, and its change since another visit, rest on."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monai_ext.geometry import Geometry, Spacing
from monai_ext.measurements.en_face import EnFace, any_grid, en_face, is_line
from monai_ext.measurements.fovea import Fovea
from monai_ext.measurements.thickness import WHOLE_RETINA

_PLACEMENT = (
    *("scale_from_focus", "eye", "pattern"),
    *("bscan_positions_um", "first_bscan", "fundus_aligned"),
)


@dataclass(frozen=True)
class Maps:
    """Arrays are ``(W, D)``. `valid`, `seen` and `picture` are as in `Quality`.

    Attributes:
        of_disc: Whether the scan is of the optic disc, and so takes no ETDRS grid.
        thickness_um: By layer, NaN in invalid columns. Empty without boundaries or axial spacing.
        lesions_um: Each class's height in each column. Empty without axial spacing.
        vessels: ``(C, W, D)``, the views by which two visits are matched.
        surface_area_mm2: Of each class, in a raster.
    """

    geometry: Geometry
    fovea: Fovea | None
    of_disc: bool
    valid: np.ndarray
    seen: np.ndarray
    picture: slice
    thickness_um: Mapping[str, np.ndarray]
    lesions_um: Mapping[str, np.ndarray]
    vessels: np.ndarray
    surface_area_mm2: Mapping[str, float]
    tilt_degrees: float | None

    @cached_property
    def raster(self) -> EnFace | None:
        """Where the columns lie, if the scan is a raster of known size."""
        return en_face(self.geometry, *self.valid.shape)

    @cached_property
    def layout(self) -> EnFace:
        """The raster, or else the B-scans as strips."""
        return any_grid(self.geometry, *self.valid.shape)

    @property
    def is_line(self) -> bool:
        """Whether the scan is one straight B-scan."""
        return is_line(self.geometry, self.valid.shape[1])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What `numpy.savez` can store without pickle. Single layers are left out."""
        thickness_um = {name: um for name, um in self.thickness_um.items() if name in WHOLE_RETINA}
        facts = {
            "spacing": self.geometry.spacing,
            "placement": {name: getattr(self.geometry, name) for name in _PLACEMENT},
            "fovea": self.fovea,
            "of_disc": self.of_disc,
            "picture": [self.picture.start, self.picture.stop],
            "surface_area_mm2": self.surface_area_mm2,
            "tilt_degrees": self.tilt_degrees,
        }
        return {
            "facts": np.array(json.dumps(facts)),
            **{name: getattr(self, name) for name in ("valid", "seen", "vessels")},
            **{f"thickness_um {name}": um for name, um in thickness_um.items()},
            **{f"lesions_um {name}": um for name, um in self.lesions_um.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Maps:
        """Undo `to_arrays`."""

        def named(prefix: str) -> dict[str, np.ndarray]:
            return {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}

        facts = json.loads(str(arrays["facts"]))
        return cls(
            geometry=Geometry(Spacing(*facts["spacing"]), **facts["placement"]),
            fovea=facts["fovea"] and Fovea(*facts["fovea"]),
            of_disc=facts["of_disc"],
            valid=arrays["valid"],
            seen=arrays["seen"],
            picture=slice(*facts["picture"]),
            thickness_um=named("thickness_um "),
            lesions_um=named("lesions_um "),
            vessels=arrays["vessels"],
            surface_area_mm2=facts["surface_area_mm2"],
            tilt_degrees=facts["tilt_degrees"],
        )
