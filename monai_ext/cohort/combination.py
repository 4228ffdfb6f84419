"""Layers from one model with lesions from another."""

from dataclasses import replace
from typing import Protocol

from monai_ext.errors import InputError
from monai_ext.layer_maps import confine_lesion_map
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Scan, Segmentation


class SegmentsScans(Protocol):
    """What a cohort needs of a model. `inference.segmenter.Segmenter` is one."""

    @property
    def scheme(self) -> LabelScheme: ...

    @property
    def weights_hash(self) -> str: ...

    @property
    def settings_hash(self) -> str: ...

    def __call__(self, scan: Scan, /) -> Segmentation: ...


class CombinedSegmenter:
    """Take boundaries from `layers`, and from `lesions` the lesions that lie where they may.

    A class that `layers` does not know may lie anywhere in the retina.
    """

    def __init__(self, *, layers: SegmentsScans, lesions: SegmentsScans) -> None:
        names = layers.scheme.boundaries
        if not names:
            raise InputError(
                "the main bundle has no boundaries to combine with the lesion bundle; "
                "give a layer model such as sd_retinanet as --bundle"
            )
        retina = (names[0], names[-1])
        regions = {name: layers.scheme.lesions.get(name, retina) for name in lesions.scheme.lesions}
        self.scheme = LabelScheme(names, regions)
        self.weights_hash = f"{layers.weights_hash}+{lesions.weights_hash}"
        self.settings_hash = f"{layers.settings_hash}+{lesions.settings_hash}"
        self.layers, self.lesions = layers, lesions

    def __call__(self, scan: Scan) -> Segmentation:
        segmentation = self.layers(scan)
        lesions = self.lesions(scan).lesions
        if segmentation.rows is not None:
            lesions = confine_lesion_map(lesions, segmentation.rows, self.scheme)
        return replace(segmentation, scheme=self.scheme, lesions=lesions)
