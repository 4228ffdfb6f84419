"""A trained bundle as the teacher of a model that has lesions and no layers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from monai_ext.data.prepared import PreparedCase
from monai_ext.geometry import Geometry, Spacing
from monai_ext.inference.bundles import load_segmenter
from monai_ext.inference.segmenter import Segmenter
from monai_ext.losses.lesion import SURROUNDINGS
from monai_ext.measurements.quality import screen
from monai_ext.schemes import LESION_UNIONS, LabelScheme
from monai_ext.volume import Scan


def load_mask_teacher(
    bundle: str | Path | None, *, spacing_um: Sequence[float], device: torch.device | str = "cpu"
) -> MaskTeacher | None:
    """The teacher that `bundle`, if given, makes for a student on the grid `spacing_um`."""
    if bundle is None:
        return None
    return MaskTeacher(load_segmenter(bundle, device=device), spacing_um=spacing_um)


class MaskTeacher:
    """Labels every B-scan of a prepared case. A person's labels always stand.

    The teacher segments the prepared image as it would a scan, so it may be a 2D or a 3D model on
    any grid. Quality control clears the optic disc first.

    Args:
        spacing_um: Of the student's working grid.
    """

    def __init__(self, segmenter: Segmenter, *, spacing_um: Sequence[float]) -> None:
        self.segmenter, self.scheme = segmenter, segmenter.scheme
        self.geometry = Geometry(Spacing(*spacing_um))

    def __repr__(self) -> str:
        return f"MaskTeacher({self.segmenter.weights_hash}, {self.segmenter.settings_hash})"

    def teach(self, case: PreparedCase, scheme: LabelScheme) -> dict[str, np.ndarray]:
        """All of the case's arrays by name, for a model of `scheme`."""
        arrays = case.arrays(range(len(case.image)))
        lesions, graded = arrays["lesions"], arrays["lesions_graded"]
        unparted = (np.count_nonzero(lesions, axis=1) > 1).any()
        if (unparted or not graded.all()) and (views := self._label_maps(case.image)):
            shares, known = self._shares(views, scheme)
            for bscan in zip(lesions, graded, shares, strict=True):
                complete_masks(*bscan, known=known, scheme=scheme)
        return arrays

    def _label_maps(self, image: np.ndarray) -> list[np.ndarray]:
        """``(D, h, w)`` for B-scans and for their mirror images, where a retina is found."""
        views = []
        for way in (1, -1):
            scan = Scan(np.array(image[..., ::way]).transpose(1, 2, 0), self.geometry)
            segmentation, quality = screen(scan, self.segmenter(scan))
            if quality.usable:
                views.append(segmentation.lesions.transpose(2, 0, 1)[..., ::way])
        return views

    def _shares(
        self, views: Sequence[np.ndarray], scheme: LabelScheme
    ) -> tuple[np.ndarray, np.ndarray]:
        """Votes ``(D, K, h, w)`` from 0 to 255 for the student's classes, and which are known."""
        depth, height, width = views[0].shape
        shares = np.zeros((depth, len(scheme.lesions), height, width), dtype=np.uint8)
        known = np.zeros(len(scheme.lesions), dtype=bool)
        for plane, name in enumerate(scheme.lesions):
            labels = _labels_of(name, self.scheme)
            known[plane] = bool(labels)
            for view in views:
                shares[:, plane] += np.isin(view, labels, kind="sort") * np.uint8(255 // len(views))
        return shares, known


def _labels_of(name: str, teacher: LabelScheme) -> list[int]:
    """The teacher's labels for a class: its own, those of its parts, or that of its union."""
    unions = ([union] for union, parts in LESION_UNIONS.items() if name in parts)
    for names in ([name], LESION_UNIONS.get(name, [name]), *unions):
        if set(names) <= teacher.lesions.keys():
            return [teacher.lesion_labels[part] for part in names]
    return []


def complete_masks(
    lesions: np.ndarray,
    graded: np.ndarray,
    shares: np.ndarray,
    *,
    known: np.ndarray,
    scheme: LabelScheme,
) -> None:
    """Part one B-scan's graded fluid into IRF and SRF and add its ungraded classes, in place.

    Args:
        lesions: ``(K, h, w)``, as in `PreparedCase`.
        graded: ``(K,)``, likewise.
        shares: ``(K, h, w)``, the teacher's votes.
        known: ``(K,)``, the classes on which it has any.
    """
    if len(fluid := scheme.planes_in("fluid")) == 2:
        _part_fluid(lesions[fluid[0]], lesions[fluid[1]], shares[fluid])
    taught = known & ~graded
    free = ~lesions.any(axis=0)
    if (outlined := lesions[taught].any(axis=0)).any():  # What lies right around is graded too.
        free &= ~ndimage.maximum_filter(outlined, [2 * reach + 1 for reach in SURROUNDINGS])
    lesions[taught] += shares[taught] * free
    graded |= taught


def _part_fluid(irf: np.ndarray, srf: np.ndarray, votes: np.ndarray) -> None:
    """Give each pixel of both the class of the nearest one in its pool that the teacher marks.

    A pool that the teacher overlooks stays fluid of either kind.
    """
    unparted = (irf == srf) & (irf > 0)
    if (decided := unparted & (votes[0] != votes[1])).any():
        pools, _ = ndimage.label(unparted)
        nearest = tuple(
            ndimage.distance_transform_edt(~decided, return_distances=False, return_indices=True)
        )
        reached, subretinal = pools[nearest] == pools, (votes[1] > votes[0])[nearest]
        irf[reached & subretinal] = 0
        srf[reached & ~subretinal] = 0
