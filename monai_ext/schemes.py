"""Boundary orders, lesion classes and the regions in which each lesion may lie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from monai_ext.errors import InputError

BOUNDARY_NAMES = (
    "ILM",
    "RNFL/GCL",
    "GCL/IPL",
    "IPL/INL",
    "INL/OPL",
    "OPL/ONL",
    "ELM",
    "IS/OS",
    "IB-RPE",
    "OB-RPE",
    "BM",
)
HCMS_BOUNDARIES = tuple(name for name in BOUNDARY_NAMES if name not in ("GCL/IPL", "OB-RPE"))
DUKE_BOUNDARIES = tuple(name for name in HCMS_BOUNDARIES if name != "ELM")

# What the boundaries are called together, beside the names of lesion classes.
LAYERS = "layers"
# Classes that are the union of finer ones, so that one data list serves coarse and fine schemes.
LESION_UNIONS = {"fluid": ("IRF", "SRF")}
# Classes that rest on the lower boundary of their region, and so tell where it is.
RESTING_LESIONS = ("SRF", "PED", "drusen")


@dataclass(frozen=True)
class LabelScheme:
    """What a model segments.

    Attributes:
        boundaries: Names from `BOUNDARY_NAMES`, shallowest first. Empty for a lesion-only model.
        lesions: For each class, the upper and lower boundary of its permitted region (empty for a
            lesion-only model). Label values count from 1 in this order.
    """

    boundaries: Sequence[str] = ()
    lesions: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if list(self.boundaries) != [name for name in BOUNDARY_NAMES if name in self.boundaries]:
            raise InputError(
                f"boundaries {list(self.boundaries)} must be distinct and in the order of "
                f"{list(BOUNDARY_NAMES)}"
            )
        for lesion, region in self.lesions.items():
            in_order = [name for name in self.boundaries if name in region]
            if list(region) != in_order or len(region) != (2 if self.boundaries else 0):
                raise InputError(
                    f"the region of {lesion!r} must be an upper and a lower boundary from "
                    f"{list(self.boundaries)}, not {list(region)}"
                )

    @property
    def lesion_labels(self) -> dict[str, int]:
        """The value of each lesion class in label maps."""
        return {name: label for label, name in enumerate(self.lesions, start=1)}

    @property
    def lesion_regions(self) -> list[tuple[int, int]]:
        """For each lesion class, the indices of its upper and lower boundary."""
        index = self.boundaries.index
        return [(index(top), index(bottom)) for top, bottom in self.lesions.values()]

    @property
    def channel_names(self) -> list[str]:
        """What each channel of the network's output is. The vitreous is background."""
        regions = [*self.layer_labels, "choroid"] if self.boundaries else []
        return ["background", *regions, *self.lesions]

    @property
    def layer_labels(self) -> dict[str, int]:
        """The value of each layer in label maps. Layer b lies below the b-th boundary."""
        pairs = zip(self.boundaries, self.boundaries[1:], strict=False)
        return {f"{top} to {bottom}": label for label, (top, bottom) in enumerate(pairs, start=1)}
