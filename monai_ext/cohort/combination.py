"""Layers from one model with lesions from another."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from monai_ext.errors import InputError
from monai_ext.layer_maps import confine_lesion_map, part_by_depth
from monai_ext.schemes import LESION_UNIONS, LabelScheme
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

    The layers decide whether fluid is IRF or SRF. A class that `layers` does not know, itself or
    as part of a union, may lie anywhere in the retina.
    """

    def __init__(self, *, layers: SegmentsScans, lesions: SegmentsScans) -> None:
        names = layers.scheme.boundaries
        if not names:
            raise InputError(
                "the main bundle has no boundaries to combine with the lesion bundle; "
                "give a layer model such as sd_retinanet as --bundle"
            )
        retina = (names[0], names[-1])
        own = layers.scheme.lesions
        of_unions = {p: own[u] for u, parts in LESION_UNIONS.items() if u in own for p in parts}
        regions = {n: own.get(n) or of_unions.get(n, retina) for n in lesions.scheme.lesions}
        self.scheme = LabelScheme(names, regions)
        self.weights_hash = f"{layers.weights_hash}+{lesions.weights_hash}"
        self.settings_hash = f"{layers.settings_hash}+{lesions.settings_hash}"
        self.layers, self.lesions = layers, lesions

    def __call__(self, scan: Scan) -> Segmentation:
        segmentation = self.layers(scan)
        lesions = self.lesions(scan).lesions
        if segmentation.rows is not None:
            if {"IRF", "SRF"} <= self.scheme.lesions.keys() & self.layers.scheme.lesions.keys():
                fluid = np.isin(lesions, [self.scheme.lesion_labels[n] for n in ("IRF", "SRF")])
                lesions[fluid] = part_by_depth(fluid, "fluid", segmentation.rows, self.scheme)
            lesions = confine_lesion_map(lesions, segmentation.rows, self.scheme)
        return replace(segmentation, scheme=self.scheme, lesions=lesions)
