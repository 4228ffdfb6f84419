"""Boundary orders, lesion classes and the regions in which each lesion may lie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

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
# A name of the user's own that is this similar to a standard one is a slip.
MISSPELT_SIMILARITY = 0.79

# What the boundaries are called together, beside the names of lesion classes.
LAYERS = "layers"
# Classes that are the union of finer ones, so that one data list serves coarse and fine schemes.
LESION_UNIONS = {"fluid": ("IRF", "SRF")}
# What a grader may outline without saying which of these classes each pixel is.
COARSE_LABELS = {
    "elevation": ("PED", "SHRM", "drusen"),
    "RPE elevation": ("PED", "drusen"),
    **LESION_UNIONS,
}


@dataclass(frozen=True)
class LabelScheme:
    """What a model segments.

    Attributes:
        boundaries: Names from `BOUNDARY_NAMES` and any of your own, such as the choroid's,
            shallowest first. Empty for a lesion-only model.
        lesions: For each class, the upper and lower boundary of its permitted region (empty for a
            lesion-only model). Label values count from 1 in this order.
    """

    boundaries: Sequence[str] = ()
    lesions: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        standard = [name for name in self.boundaries if name in BOUNDARY_NAMES]
        repeated = len(set(self.boundaries)) < len(self.boundaries)
        if repeated or standard != sorted(standard, key=BOUNDARY_NAMES.index):
            raise InputError(
                f"boundaries {list(self.boundaries)} must be distinct and in the order of "
                f"{list(BOUNDARY_NAMES)}"
            )
        for name in set(self.boundaries) - set(standard):
            meant = get_close_matches(name.upper(), BOUNDARY_NAMES, 1, MISSPELT_SIMILARITY)
            if meant := meant or [known for known in BOUNDARY_NAMES if name.upper() in known]:
                raise InputError(f"the boundary {name!r} is probably {' or '.join(meant)}; say so")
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

    def classes_in(self, label: str) -> list[str]:
        """The scheme's classes that a pixel may be if a grader called it `label`."""
        if label in self.lesions:
            return [label]
        return [name for name in COARSE_LABELS.get(label, ()) if name in self.lesions]

    def planes_in(self, label: str) -> list[int]:
        """Where `classes_in` lie among the lesion classes: each is its label value less one."""
        return [list(self.lesions).index(name) for name in self.classes_in(label)]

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
