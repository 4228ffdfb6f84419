"""Age-related macular degeneration painted into graded B-scans.

Pairs are ranges to draw from, and all lengths are micrometres.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from monai_ext.elevations import SMALLEST_LIFT_UM, ped_columns
from monai_ext.transforms.canvas import Canvas
from monai_ext.transforms.noise import grain
from monai_ext.transforms.pathology import RandPathologyd

# How often an eye has each kind of RPE elevation.
KINDS = {"none": 0.22, "drusen": 0.14, "serous": 0.18, "fibrovascular": 0.46}
SHRM_CHANCE, SRF_CHANCE, ATROPHY_CHANCE, BRIGHT_RPE_CHANCE = 0.4, 0.45, 0.22, 0.55
# Radii are drawn evenly on a logarithmic scale. Steepness is height over radius.
MOST_DRUSEN, DRUSEN_RADIUS_UM, DRUSEN_STEEPNESS = 9, (70, 330), (0.15, 0.4)
PED_RADIUS_UM, HIGHEST_PED_UM = (300, 2200), 520
PED_STEEPNESS = {"serous": (0.15, 0.6), "fibrovascular": (0.03, 0.35)}
SHRM_RADIUS_UM, SHRM_HEIGHT_UM = (250, 1700), (25, 230)
SRF_RADIUS_UM, SRF_STEEPNESS, HIGHEST_SRF_UM = (220, 2300), (0.05, 0.28), 380
ATROPHY_RADIUS_UM = (200, 1800)
# Grey levels, from the outer nuclear layer's at 0 to the RPE's at 1.
LEVELS = {"drusen": (0.1, 0.6), "serous": (-0.3, 0.0), "fibrovascular": (0.0, 0.55)}
RPE_LEVEL, SHRM_LEVEL = (0.85, 1.45), (0.15, 0.9)
# Fluid is a share of the outer nuclear layer's level.
SRF_LEVEL = (0.15, 0.8)
# The distance in a PED or SHRM over which the signal falls to a third.
PENETRATION_UM = (130, 1100)
SMALLEST_HEIGHT_UM = 5.0
# An eye whose RPE band varies by this much has an elevation of its own, and is left alone.
OWN_ELEVATION_UM = 50.0
# How far each kind of lesion lies from the first, as a standard deviation.
SCATTER_UM = {"drusen": 900, "PED": 750, "SHRM": 350, "SRF": 600, "atrophy": 900}
# The heights from which a lesion has its full effect on the layers over it.
FULL_LIFT_UM, FULL_SRF_UM, FULL_SHRM_UM = 35.0, 30.0, 25.0
FOLD_LENGTH_UM, FOLD_HEIGHT_UM, DRAPE_UM = (45, 160), (2, 16), (150, 450)
PHOTORECEPTORS = ("ELM", "IS/OS")
INNER_RETINA = ("ILM", "RNFL/GCL", "GCL/IPL", "IPL/INL", "INL/OPL", "OPL/ONL")


class Lesions(NamedTuple):
    """Heights ``(W,)`` in µm, from the deepest up, and the degree of atrophy from 0 to 1."""

    lift: np.ndarray
    shrm: np.ndarray
    srf: np.ndarray
    atrophy: np.ndarray


class RandDetachmentd(RandPathologyd):
    """Paint drusen or a PED, with SHRM, a scar, subretinal fluid and atrophy on and around it."""

    def _edit(self, canvas: Canvas) -> None:
        if np.ptp(canvas.depths["BM"] - canvas.depths["IB-RPE"]) > OWN_ELEVATION_UM:
            return
        kind = str(self.R.choice(list(KINDS), p=list(KINDS.values())))
        rpe = canvas.between(canvas.depths["IB-RPE"], canvas.depths["BM"])
        contrast = canvas.image[rpe].sum() / max(rpe.sum(), 1) - canvas.nuclear_level
        lesions = self._draw(canvas, kind)
        canvas.restack(
            self._damaged_layers(canvas, lesions),
            gaps={"BM": lesions.lift, "IB-RPE": lesions.shrm + lesions.srf},
        )
        if kind != "none":
            level = canvas.nuclear_level + contrast * self.R.uniform(*LEVELS[kind])
            self._paint_elevation(canvas, lesions.lift, max(level, 0.04), kind)
        if self.R.rand() < BRIGHT_RPE_CHANCE:
            rpe = canvas.between(canvas.depths["IB-RPE"], canvas.depths["OB-RPE"])
            level = canvas.nuclear_level + contrast * self.R.uniform(*RPE_LEVEL)
            bare = rpe & (lesions.lift > 2 * SMALLEST_LIFT_UM)
            canvas.paint(bare, level * self._mottle(canvas, 0.1), label=None)
        self._paint_subretinal(canvas, lesions, contrast)
        self._cast_shadows(canvas, lesions)

    def _log_uniform(self, limits: tuple[float, float]) -> float:
        return np.exp(self.R.uniform(*np.log(limits)))

    def _dome(self, canvas: Canvas, centre: float, radius: float) -> np.ndarray:
        """Of height 1, with anything from gentle slopes to steep walls."""
        return (1 - canvas.distance(centre, radius) ** 2) ** self._log_uniform((0.6, 2.2))

    def _draw(self, canvas: Canvas, kind: str) -> Lesions:
        uniform, centre = self.R.uniform, canvas.random_position()
        lift, shrm, srf, atrophy = np.zeros((4, len(canvas.x)))

        def nearby(spread: float) -> float:
            return float(np.clip(centre + self.R.normal(0, spread), *canvas.centres))

        for _ in range(
            self.R.randint(1, MOST_DRUSEN) if kind == "drusen" or self.R.rand() < 0.2 else 0
        ):
            radius = self._log_uniform(DRUSEN_RADIUS_UM)
            druse = canvas.bump(nearby(SCATTER_UM["drusen"]), radius) ** uniform(0.5, 1)
            lift = np.maximum(lift, druse * radius * uniform(*DRUSEN_STEEPNESS) * (kind != "none"))
        for lobe in range(self.R.randint(1, 4) if kind in PED_STEEPNESS else 0):
            radius = self._log_uniform(PED_RADIUS_UM)
            height = min(
                radius * self._log_uniform(PED_STEEPNESS[kind]), HIGHEST_PED_UM * uniform(0.6, 1)
            )
            dome = self._dome(canvas, nearby(SCATTER_UM["PED"] * min(lobe, 1)), radius) * height
            if kind == "fibrovascular":
                folds = canvas.ripple(uniform(*FOLD_LENGTH_UM)) * uniform(*FOLD_HEIGHT_UM)
                dome = dome * np.exp(0.2 * canvas.ripple(300)) + folds * (dome / 25).clip(0, 1)
            lift = np.maximum(lift, dome)
        if kind != "drusen" and self.R.rand() < SHRM_CHANCE:
            radius = self._log_uniform(SHRM_RADIUS_UM)
            height = min(self._log_uniform(SHRM_HEIGHT_UM), radius / 3)
            shrm = (
                self._dome(canvas, nearby(SCATTER_UM["SHRM"]), radius)
                * height
                * np.exp(0.15 * canvas.ripple(110))
            )
            shrm = (shrm + (canvas.smooth(lift, 150) - lift) * (shrm / 40).clip(0, 1)).clip(0)
        if self.R.rand() < SRF_CHANCE * (2 if kind == "none" else 1):
            radius = self._log_uniform(SRF_RADIUS_UM)
            pool = self._dome(canvas, nearby(SCATTER_UM["SRF"]), radius)
            tent = pool * min(radius * uniform(*SRF_STEEPNESS), HIGHEST_SRF_UM)
            # The retina spans the hollows beside an elevation, and may touch its top.
            drape = canvas.smooth(lift + shrm, uniform(*DRAPE_UM)) * uniform(0.7, 1.5)
            srf = (np.maximum(tent, drape * (4 * pool).clip(0, 1)) - lift - shrm).clip(0)
        if self.R.rand() < ATROPHY_CHANCE:
            patch = 1 - canvas.distance(
                nearby(SCATTER_UM["atrophy"]), self._log_uniform(ATROPHY_RADIUS_UM)
            )
            atrophy = (uniform(3, 12) * patch).clip(0, 1) * (1 - (lift + srf) / 40).clip(0, 1)
        return Lesions(lift, shrm, srf, atrophy)

    def _damaged_layers(self, canvas: Canvas, lesions: Lesions) -> dict[str, np.ndarray]:
        uniform, thickness = self.R.uniform, canvas.thickness()
        lift, shrm, srf, atrophy = lesions
        raised, detached = (lift / FULL_LIFT_UM).clip(0, 1), (srf / FULL_SRF_UM).clip(0, 1)
        thinning = uniform(0, 0.35) + 0.1 * canvas.ripple(70)
        thickness["IB-RPE"] *= 1 - raised * thinning.clip(0, 0.9)
        thickness["IB-RPE"] *= (1 - uniform(0.7, 0.95) * atrophy) * (1 - uniform(0, 0.3) * detached)
        # Photoreceptors die over SHRM and in atrophy, often over a PED, and grow long over fluid.
        wear = raised * (uniform(0, 1.3) + 0.3 * canvas.ripple(150)).clip(0, 1)
        loss = np.max(
            [wear, (shrm / FULL_SHRM_UM).clip(0, 1), (2 * canvas.smooth(atrophy, 70)).clip(0, 1)],
            axis=0,
        )
        for name in PHOTORECEPTORS:
            thickness[name] *= 1 - loss * (1 - 0.7 * detached)
        thickness["IS/OS"] += detached * (uniform(-8, 22) + 4 * canvas.ripple(30))
        thickness["OPL/ONL"] *= 1 - np.maximum(uniform(0, 0.7) * loss, uniform(0.6, 1) * atrophy)
        # The retina drapes over a narrow elevation instead of copying it, and may swell over it.
        height = lift + shrm + srf
        relief = (canvas.smooth(height, uniform(130, 400)) - height) * uniform(0.85, 1.05)
        swelling = canvas.smooth(height.clip(0, 150), 250) * uniform(-0.3, 0.5)
        total = np.sum([thickness[name] for name in INNER_RETINA], axis=0) + 1
        change = ((relief + swelling) / total).clip(-0.55, 0.5)
        for name in INNER_RETINA:
            thickness[name] *= 1 + change * (1.5 if name == "OPL/ONL" else 0.8)
        return {name: layer.clip(0) for name, layer in thickness.items()}

    def _mottle(self, canvas: Canvas, strength: float) -> np.ndarray:
        """A texture around 1, in blotches or in sheets."""
        size_um = self.R.uniform(4, 14), self._log_uniform((20, 160))
        field = gaussian_filter(grain(self.R, canvas.image.shape, 1), size_um / canvas.pixel_um)
        return 1 + strength * field / field.std()

    def _paint_elevation(self, canvas: Canvas, lift: np.ndarray, level: float, kind: str) -> None:
        uniform, depths = self.R.uniform, canvas.depths
        roof, floor = depths["BM"] - lift, depths["BM"]
        texture = self._mottle(canvas, uniform(0.03, 0.22) if kind == "fibrovascular" else 0.03)
        # The RPE's glow reaches a little way into what lies under it.
        glow = uniform(0, 0.25) * (1 - canvas.below(roof, over=uniform(10, 60)))
        canvas.paint(canvas.between(roof, floor - 1), level * texture + glow, label=None)
        membrane = canvas.between(floor - uniform(5, 10), floor) & (lift > 2 * SMALLEST_LIFT_UM)
        canvas.paint(membrane, level + uniform(0, 0.45), label=None, cover=uniform(0.3, 1))
        # A steep or worn RPE reflects less.
        slope = np.abs(np.gradient(lift, canvas.pixel_um[1]))
        wear = uniform(-0.1, 0.2) + uniform(0, 0.18) * canvas.ripple(uniform(25, 140))
        fading = wear.clip(-0.2, 0.6) * (lift / 30).clip(0, 1) + (slope * uniform(0, 0.4)).clip(
            0, 0.3
        )
        canvas.image *= 1 - fading * canvas.between(depths["IS/OS"], roof)

        elevated = lift > SMALLEST_LIFT_UM
        detached = ped_columns((floor - depths["OB-RPE"])[None] * elevated, canvas.pixel_um[1])[0]
        detached &= "PED" in canvas.scheme.lesions
        canvas.label(canvas.between(depths["OB-RPE"], floor) & elevated & detached, "PED")
        canvas.label(canvas.between(depths["IB-RPE"], floor) & elevated & ~detached, "drusen")

    def _paint_subretinal(self, canvas: Canvas, lesions: Lesions, contrast: float) -> None:
        uniform, floor = self.R.uniform, canvas.depths["IB-RPE"]
        pool_floor = floor - lesions.shrm
        if lesions.shrm.any():
            level = canvas.nuclear_level + contrast * uniform(*SHRM_LEVEL)
            shade = level * self._mottle(canvas, uniform(0.02, 0.16))
            present = lesions.shrm > SMALLEST_HEIGHT_UM
            canvas.paint(canvas.between(pool_floor, floor) & present, shade, label="SHRM")
            # In a scar the RPE can hardly be told from what covers it.
            buried = canvas.between(floor, canvas.depths["OB-RPE"]) & (lesions.shrm > 30)
            canvas.paint(buried, shade, label=None, cover=uniform(0, 0.75))
        roof = pool_floor - lesions.srf
        if lesions.srf.any() and self.R.rand() < 0.6:  # Detached photoreceptors lose their bands.
            shaggy = canvas.between(canvas.depths["IS/OS"], roof) & (lesions.srf > 20)
            level = canvas.nuclear_level + contrast * uniform(0.2, 0.7)
            canvas.paint(
                shaggy, level * self._mottle(canvas, 0.12), label=None, cover=uniform(0.5, 1)
            )
        pool = canvas.between(roof, pool_floor - 2) & (lesions.srf > SMALLEST_HEIGHT_UM)
        canvas.paint(pool, canvas.nuclear_level * uniform(*SRF_LEVEL), label="SRF")

    def _cast_shadows(self, canvas: Canvas, lesions: Lesions) -> None:
        """Darken what lies under dense tissue; light up the choroid where the RPE is gone."""
        uniform, depths = self.R.uniform, canvas.depths
        path = (canvas.z - depths["OB-RPE"]).clip(0, lesions.lift)
        path += uniform(0.3, 1) * (canvas.z - depths["IB-RPE"] + lesions.shrm).clip(0, lesions.shrm)
        streaks = np.exp(uniform(0, 0.35) * canvas.ripple(uniform(20, 90)))
        gain = np.exp(-path * streaks / self._log_uniform(PENETRATION_UM))
        leak = np.maximum(lesions.atrophy, (lesions.lift / 30).clip(0, 1) * uniform(-1.5, 0.7))
        leak = leak * streaks * uniform(0.3, 1)
        choroid = canvas.below(depths["BM"], over=12)
        canvas.attenuate(gain * (1 + leak * choroid))
        deep = 1 - canvas.below(depths["BM"], over=uniform(250, 700))
        canvas.image += uniform(0, 0.2) * leak * choroid * deep * gain
