"""Turning a teacher's prediction for one B-scan into labels that anatomy and the graders allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from monai_ext.data.boundary_limits import boundary_limits
from monai_ext.data.prepared import BRUCH_UM
from monai_ext.elevations import PLAIN_LIFT_UM, RPE_THICKNESS_UM, SMALLEST_LIFT_UM, ped_columns
from monai_ext.losses.lesion import known_pixels
from monai_ext.membrane import fit_membrane
from monai_ext.networks.decoding import locate_boundaries
from monai_ext.schemes import LabelScheme

# A boundary is taught where its spread is below this, over at least this width.
SURE_SPREAD_UM, SURE_WIDTH_UM, SPREAD_QUANTILES = 13.0, 90.0, (0.16, 0.84)
# Disease blurs these, and a rough label is better there than none.
ROUGH_SPREAD_UM = {"ELM": 20.0, "IS/OS": 20.0, "IB-RPE": 26.0, "BM": 18.0}
# Limits that hold less of the teacher's probability than this are left to teach alone.
LEAST_AGREEMENT = 0.05
# BM is taught where the teacher sees it this near to the stiff curve, and between such places
# under lesions and across short gaps. Other gaps, such as the optic disc, have no BM.
MEMBRANE_TOLERANCE_UM, SHORT_GAP_UM = 14.0, 450.0
# The teacher has failed if it is sure of less than this share of the ILM, and then teaches nothing.
LEAST_SURE_SHARE = 0.3
# Lesion probabilities are steepened about a half, or about these. Otherwise a student learns to see
# cysts in every dark stretch of a swollen retina, and to overlook SRF.
SHARPENING, THRESHOLDS = 2.5, {"IRF": 0.68, "SRF": 0.35}
# On scans of a new kind a model finds the core of a pool and doubts the rest. There all of a patch
# with the first probability is taught, if some of it reaches the second.
POOL_RIM, POOL_CORE = 0.3, 0.7
THINNEST_SHRM_UM = 15.0
OUTER_RETINA = ("IB-RPE", "OB-RPE", "BM")


class Opinion(NamedTuple):
    """A teacher's ``(H, W)`` probabilities by name: over each column's rows, and of each class."""

    boundaries: Mapping[str, np.ndarray]
    lesions: Mapping[str, np.ndarray]


@dataclass
class Lesson:
    """One B-scan's labels, as in `PreparedCase`, which `complete` fills in place.

    Attributes:
        unfamiliar: Whether the teacher was trained on other kinds of scans, and so misses fluid.
    """

    scheme: LabelScheme
    spacing_um: Sequence[float]
    rows: np.ndarray
    limits: np.ndarray
    lesions: np.ndarray
    graded: np.ndarray
    unfamiliar: bool = False

    def complete(self, opinion: Opinion) -> None:
        """Add the lesions, then the boundaries around them, then part the elevations by those."""
        names = [name for name in self.scheme.boundaries if name in opinion.boundaries]
        if not names:
            return
        surfaces, spreads = self._locate(opinion, [names[0], names[-1]])
        if self._sure(names[0], spreads[0]).mean() < LEAST_SURE_SHARE:
            return
        drawn = self._drawn_by_class()
        outlined = self.graded[self._planes("RPE elevation")].all()
        bridged = fit_membrane(surfaces[1:], spreads[1:], self.spacing_um)[0]
        self._add_lesions(opinion, surfaces[0], np.maximum(surfaces[1], bridged))
        if {"IRF", "SRF"} <= opinion.lesions.keys() & self.scheme.lesions.keys():
            self._part_fluid(opinion)
        located, spread = (dict(zip(names, x, strict=True)) for x in self._locate(opinion, names))
        sure = {name: self._sure(name, spread[name]) for name in names}
        if "BM" in names:
            located["BM"], sure["BM"] = self._membrane(located["BM"], spread["BM"])
        if set(OUTER_RETINA) <= set(names) and self._planes("elevation").size == 3:
            self._part_elevations(located, sure, outlined=bool(outlined))
            for plane, marks in drawn.items():
                self.lesions *= marks < 128
                self.lesions[plane] = marks
        floor = np.full(self.rows.shape[1], np.inf)
        for name, line in reversed(list(zip(self.scheme.boundaries, self.rows, strict=True))):
            if name in names:
                taught = np.isnan(line) & sure[name]
                line[taught] = np.minimum(located[name], floor)[taught]
            floor = np.fmin(floor, line)

    def _planes(self, label: str) -> np.ndarray:
        return np.array(self.scheme.planes_in(label), dtype=int)

    def _drawn_by_class(self) -> dict[int, np.ndarray]:
        """The planes of PED, SHRM and drusen that a person graded as that very class."""
        planes = self._planes("elevation")
        marked = self.lesions[planes] > 127
        coarse = (marked & (marked.sum(axis=0) > 1)).any(axis=(1, 2))
        return {
            plane: self.lesions[plane].copy() for plane in planes[self.graded[planes] & ~coarse]
        }

    def _columns(self, length_um: float) -> int:
        return max(round(length_um / self.spacing_um[1]), 1)

    def _sure(self, name: str, spread: np.ndarray) -> np.ndarray:
        narrow = spread * self.spacing_um[0] < ROUGH_SPREAD_UM.get(name, SURE_SPREAD_UM)
        return ndimage.grey_opening(narrow, self._columns(SURE_WIDTH_UM))

    def _locate(self, opinion: Opinion, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Rows and spreads ``(S, W)`` within the limits, and in order with the graded rows."""
        indices = [self.scheme.boundaries.index(name) for name in names]
        shallowest = np.fmax.accumulate(np.fmax(self.limits[0], self.rows))[indices, None]
        deepest = np.fmin.accumulate(np.fmin(self.limits[1], self.rows)[::-1])[::-1][indices, None]
        depth = np.arange(self.lesions.shape[1])[:, None]
        outside = (depth < shallowest - 0.5) | (depth > deepest + 0.5)
        allowed = np.stack([opinion.boundaries[name] for name in names]) * ~outside
        logits = torch.from_numpy(allowed + np.float32(1e-9)).log()
        rows = locate_boundaries(logits[None])[0][0].numpy()
        # Between quantiles, as a faint second peak far away would rule the standard deviation.
        cumulative = allowed.cumsum(axis=1)
        low, high = ((cumulative < q * cumulative[:, -1:]).sum(axis=1) for q in SPREAD_QUANTILES)
        spread = np.where(cumulative[:, -1] < LEAST_AGREEMENT, len(depth), (high - low + 0.5) / 2)
        graded = self.rows[indices]
        return np.where(np.isnan(graded), rows, graded), np.where(np.isnan(graded), spread, 0)

    def _add_lesions(self, opinion: Opinion, top: np.ndarray, bottom: np.ndarray) -> None:
        """Mark the ungraded classes, sharpened, in the retina and away from a person's marks."""
        taught = [n for n, k in self.scheme.lesion_labels.items() if not self.graded[k - 1]]
        if not (taught := [name for name in taught if name in opinion.lesions]):
            return
        planes = [self.scheme.lesion_labels[name] - 1 for name in taught]
        marks = torch.from_numpy(self.lesions[planes] / np.float32(255))[None]
        outlined = marks.flatten(2).any(dim=2)
        near = known_pixels(marks, torch.zeros_like(outlined), outlined)[0].any(dim=0).numpy()
        chances = np.stack([opinion.lesions[name] for name in taught])
        depth = np.arange(chances.shape[1])[:, None]
        total = chances.sum(axis=0) * ((depth >= top) & (depth < bottom))
        likeliest = np.array(planes)[chances.argmax(axis=0)]
        fluid = np.isin(likeliest, self._planes("fluid"))
        thresholds = np.array([THRESHOLDS.get(name, 0.5) for name in self.scheme.lesions])
        share = (SHARPENING * (total - thresholds[likeliest]) + 0.5).clip(0, 1)
        if self.unfamiliar:
            pools = ndimage.binary_propagation(total > POOL_CORE, mask=total > POOL_RIM)
            share[pools & fluid] = 1
        share *= ~(near | self.lesions.any(axis=0))
        # What is dark inside or under an elevation is no retinal fluid.
        raised = (~fluid & (share > 0.5)) | self.lesions[self._planes("elevation")].any(axis=0)
        share *= ~(fluid & np.logical_or.accumulate(raised))
        for plane in planes:
            self.lesions[plane] += (255 * share * (likeliest == plane)).astype(np.uint8)
        self.graded[planes] = True

    def _part_fluid(self, opinion: Opinion) -> None:
        """Call each pool that a person marked as fluid IRF or SRF, and lift IS/OS over the SRF."""
        irf, srf = (self.lesions[plane] for plane in self._planes("fluid"))
        lean = opinion.lesions["SRF"] - opinion.lesions["IRF"]
        if np.isnan(self.rows).all():  # Graded layers part them pixel by pixel in training.
            pools, count = ndimage.label((irf == srf) & (irf > 0))
            subretinal = np.append(False, ndimage.sum_labels(lean, pools, range(1, count + 1)) > 0)
            irf[subretinal[pools]] = 0
            srf[~subretinal[pools] & (pools > 0)] = 0
        if (pool := (srf > 127) & (irf == 0)).any():
            around = boundary_limits({"SRF": pool}, self.scheme, self.spacing_um[0])
            # An elevation under the pool no longer holds IS/OS down.
            outer = self.scheme.boundaries.index(self.scheme.lesions["SRF"][1])
            wet = pool.any(axis=0)
            self.limits[:, :outer, wet] = around[:, :outer, wet]
            np.fmax(self.limits[0, outer:], around[0, outer:], out=self.limits[0, outer:])
            self.limits[:, self.limits[0] > self.limits[1]] = np.nan

    def _membrane(self, rows: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """BM as a stiff curve along any outline's floor, and the columns in which to trust it."""
        shallowest, deepest = self.limits[:, self.scheme.boundaries.index("BM")]
        slack = (deepest - shallowest) / 2
        on_floor = (slack * self.spacing_um[0] < SURE_SPREAD_UM) & (spread > 0)
        rows = np.where(on_floor & ~self._sure("BM", spread), shallowest + slack, rows)
        spread = np.where(on_floor, np.minimum(spread, slack), spread)
        curve = fit_membrane(rows[None], spread[None], self.spacing_um)[0]
        curve = np.fmin(np.fmax(curve, shallowest), deepest)
        near = np.abs(rows - curve) * self.spacing_um[0] < MEMBRANE_TOLERANCE_UM
        seen = self._sure("BM", spread) & near | on_floor
        gaps, count = ndimage.label(~seen)
        numbers = np.arange(1, count + 1)
        bare = ndimage.sum_labels(self.lesions.max(axis=(0, 1)) < 128, gaps, numbers)
        bridged = numbers[bare <= self._columns(SHORT_GAP_UM)]
        between_seen = np.isin(gaps, np.setdiff1d(bridged, gaps[[0, -1]]))
        return np.where(spread == 0, rows, curve), seen | between_seen

    def _part_elevations(
        self, rows: dict[str, np.ndarray], sure: dict[str, np.ndarray], *, outlined: bool
    ) -> None:
        """Redraw what is raised over BM as SHRM above the RPE, and as drusen or PED below it.

        Args:
            outlined: A person marked every elevation, so a lifted RPE alone makes none.
        """
        axial_um, lateral_um = self.spacing_um
        planes = self._planes("elevation")
        ped, shrm, drusen = self.lesions[planes] > 127
        raised, inner, membrane = ped | shrm | drusen, rows["IB-RPE"], rows["BM"]
        attached, placed = membrane - BRUCH_UM / axial_um, sure["IB-RPE"] & sure["BM"]
        outer = inner + (rows["OB-RPE"] - inner).clip(*np.divide(RPE_THICKNESS_UM, axial_um))
        lift_um = (attached - outer) * axial_um
        plainly_lifted = placed & (lift_um > PLAIN_LIFT_UM)
        elevated = raised.any(axis=0) & (lift_um > SMALLEST_LIFT_UM)
        elevated |= ((ped | drusen) & ~shrm).any(axis=0) | (plainly_lifted & (not outlined))
        rows["OB-RPE"] = np.where(elevated, np.minimum(outer, attached), attached).clip(inner)
        sure["OB-RPE"] = placed & (elevated | ~plainly_lifted)
        gap_um = (membrane - rows["OB-RPE"]) * axial_um * elevated
        detached = ped_columns(gap_um[None], lateral_um)[0]

        depth = np.arange(self.lesions.shape[1])[:, None]
        sub_rpe = (depth < membrane) & elevated
        thinnest = np.ones((max(round(THINNEST_SHRM_UM / axial_um), 1), 1))
        parted = [
            sub_rpe & (depth >= rows["OB-RPE"]) & detached,
            ndimage.binary_opening(shrm & (depth < inner), thinnest),
            sub_rpe & (depth >= inner) & ~detached,
        ]
        # Where neither teacher nor outline finds the RPE, all down to BM is one of the three.
        held = np.isfinite(self.limits[:, self.scheme.boundaries.index("IB-RPE")]).all(axis=0)
        unparted = ~placed & ~held & (ped | drusen).any(axis=0)
        whole = np.where(sure["BM"], np.logical_or.accumulate(raised) & (depth < membrane), raised)
        redrawn = np.where(placed, parted, whole) * np.uint8(255)
        fluid = np.delete(self.lesions, planes, axis=0).max(axis=0, initial=0) > 127
        self.lesions[planes] = np.where(placed | unparted, redrawn, self.lesions[planes]) * ~fluid
