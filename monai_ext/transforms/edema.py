"""Cystoid edema painted into graded B-scans. Pairs are ranges to draw from."""

import numpy as np
from scipy.ndimage import gaussian_filter, grey_closing

from monai_ext.transforms.canvas import Canvas
from monai_ext.transforms.noise import grain
from monai_ext.transforms.pathology import RandPathologyd

# The layers, by their upper boundaries.
INNER_NUCLEAR, OUTER_NUCLEAR = "IPL/INL", "OPL/ONL"
ABOVE_INNER, BELOW_INNER = ("ILM", "RNFL/GCL", "GCL/IPL"), ("INL/OPL", "OPL/ONL", "ELM")

FOVEAL_CHANCE, TALL_CYST_CHANCE, CLUMP_CHANCE = 0.5, 0.65, 0.3
INNER_RADIUS_UM, INNER_SWELLING_UM = (340, 1590), (-100, 270)
OUTER_RADIUS_UM, OUTER_SWELLING_UM, OUTER_OFFSET_UM = (570, 2490), (0, 290), (-270, 270)
# Tall cysts swell both layers further.
TALL_INNER_SWELLING_UM, TALL_OUTER_SWELLING_UM = (20, 195), (0, 100)
TALL_RADIUS_UM, NEIGHBOUR_RADIUS_UM, TALL_WALL_UM = (115, 545), (90, 340), (-11, 34)
# The shares of the layers above and below that the largest cyst displaces.
TALL_RISE, TALL_SAG = (0.2, 0.9), (0.35, 0.92)
# Boundaries pass under walls up to this wide, rather than climbing each.
BRIDGED_WALL_UM = (70, 270)
INNER_CYST_RADIUS_UM, OUTER_CYST_RADIUS_UM, WALL_UM = (30, 115), (30, 270), (0, 36)
# Cysts appear where a layer has swollen by this much.
CYST_ONSET_UM = (15, 62)
# A swelling of this height would flatten the layers over it, and darken those under it fully.
CRUSHING_UM, SHADING_UM, SHADE = 620, 580, (0, 0.6)
# Grey levels, relative to the outer nuclear layer's, and the paint's opacity.
CYST_LEVEL, TALL_CYST_LEVEL, COVER = (0.3, 0.95), (0.35, 1.15), (0.75, 1)
MOST_SPECKS, SPECK_ONSET_UM, SPECK_GLOW = 25, 30, (0.1, 0.55)
SPECK_HEIGHT_UM, SPECK_WIDTH_UM = (8, 25), (20, 50)
CLUMP_HALF_HEIGHT_UM, CLUMP_RADIUS_UM = (12, 43), (34, 205)
CLUMP_GLOW, CLUMP_SHADE = (0.4, 0.8), (0.2, 0.7)


class RandEdemad(RandPathologyd):
    """Swell the nuclear layers into a dome and fill them with cysts, often a few tall ones."""

    def _edit(self, canvas: Canvas) -> None:
        uniform, thickness, centre = self.R.uniform, canvas.thickness(), self._centre(canvas)
        dome = canvas.bump(centre, uniform(*INNER_RADIUS_UM))
        inner = dome * max(uniform(*INNER_SWELLING_UM), 0)
        outer = canvas.bump(centre + uniform(*OUTER_OFFSET_UM), uniform(*OUTER_RADIUS_UM))
        outer *= uniform(*OUTER_SWELLING_UM)
        rise, sag, tall = np.zeros((3, len(dome)))
        if self.R.rand() < TALL_CYST_CHANCE:
            rise, sag, tall = self._tall_cysts(canvas, centre)
            inner += dome**2 * uniform(*TALL_INNER_SWELLING_UM)
            outer += dome * uniform(*TALL_OUTER_SWELLING_UM)
        thickness[OUTER_NUCLEAR] += outer
        thickness[INNER_NUCLEAR] += inner
        # A tall cyst grows at its neighbours' expense, pushing the outer plexiform layer down.
        squeezes = dict.fromkeys(ABOVE_INNER, np.maximum(rise, dome * inner / CRUSHING_UM))
        for name, squeeze in (squeezes | dict.fromkeys(BELOW_INNER, sag)).items():
            thickness[INNER_NUCLEAR] += thickness[name] * squeeze
            thickness[name] *= 1 - squeeze
        canvas.restack(thickness)

        depths = canvas.depths
        inner_layer = depths[INNER_NUCLEAR] + 4, depths["INL/OPL"] - 9
        outer_floor = np.maximum((depths["IS/OS"] - depths[OUTER_NUCLEAR]) / 5, 29)
        outer_layer = (
            depths[OUTER_NUCLEAR] + 4,
            np.minimum(depths["IS/OS"] - outer_floor, depths["ELM"]),
        )
        inner_cysts = self._row_of_cysts(canvas, inner, INNER_CYST_RADIUS_UM) * (sag == 0)
        outer_cysts = self._row_of_cysts(canvas, outer, OUTER_CYST_RADIUS_UM) * (sag < 0.45)
        cysts = _filling(canvas, *inner_layer, inner_cysts) | _filling(
            canvas, *outer_layer, outer_cysts
        )
        for mask, level in (
            (cysts, CYST_LEVEL),
            (_filling(canvas, *inner_layer, tall), TALL_CYST_LEVEL),
        ):
            grey = canvas.nuclear_level * uniform(*level)
            canvas.paint(mask, grey, label="IRF", cover=uniform(*COVER))
        self._scatter_foci(canvas, inner + outer)
        shade = (inner + outer) / SHADING_UM * uniform(*SHADE)
        canvas.image *= 1 - shade * canvas.below(depths["IS/OS"] - 35, over=23)

    def _centre(self, canvas: Canvas) -> float:
        """Anywhere, or at the fovea if it is in view: the inner retina is thinnest there."""
        if self.R.rand() > FOVEAL_CHANCE:
            return canvas.random_position()
        clear = (canvas.x >= canvas.centres[0]) & (canvas.x <= canvas.centres[1])
        return canvas.x[clear][
            (canvas.depths[OUTER_NUCLEAR] - canvas.depths["ILM"])[clear].argmin()
        ]

    def _tall_cysts(self, canvas: Canvas, centre: float) -> np.ndarray:
        """One large cyst and up to three neighbours, parted by thin walls.

        Returns:
            For each column, the shares of the layers above and below that the cysts displace, and
            the share of their own layer that they fill.
        """
        uniform, shares = self.R.uniform, np.zeros((3, len(canvas.x)))
        radius, rise, sag = uniform(*TALL_RADIUS_UM), uniform(*TALL_RISE), uniform(*TALL_SAG)
        edges = [centre - radius, centre + radius]
        for _ in range(self.R.choice([1, 2, 3, 3, 4])):
            if canvas.window[0] < centre < canvas.window[1]:
                inside = 1 - canvas.distance(centre, radius) ** uniform(2, 5)
                cyst = rise * inside**0.7, sag * inside**0.4, inside**0.15 * (inside > 0.1)
                shares = np.maximum(shares, cyst)
            side, radius = self.R.randint(2), uniform(*NEIGHBOUR_RADIUS_UM)
            outwards = 2 * side - 1
            centre = edges[side] + outwards * (radius + uniform(*TALL_WALL_UM))
            edges[side] = centre + outwards * radius
            rise *= uniform(0, 0.8)
            sag = min(sag * uniform(0.75, 1.1), TALL_SAG[1])
        bridged = int(uniform(*BRIDGED_WALL_UM) / canvas.pixel_um[1]) + 1
        shares[:2] = grey_closing(shares[:2], size=(1, bridged))
        return shares

    def _row_of_cysts(
        self, canvas: Canvas, swelling: np.ndarray, radii: tuple[float, float]
    ) -> np.ndarray:
        """For each column, the share of a layer's thickness that its cysts fill."""
        fullness, edge, onset = np.zeros_like(swelling), 0.0, self.R.uniform(*CYST_ONSET_UM)
        while edge < canvas.x[-1]:
            radius = self.R.uniform(*radii)
            centre = edge + radius
            if np.interp(centre, canvas.x, swelling) > onset and self.R.rand() < 0.9:
                distance = (np.abs(canvas.x - centre) / radius).clip(0, 1)
                fullness += (1 - distance**3) ** 0.4 * self.R.uniform(0.65, 1)
            edge = centre + radius + self.R.uniform(*WALL_UM)
        return fullness * (swelling > canvas.pixel_um[0])

    def _scatter_foci(self, canvas: Canvas, swelling: np.ndarray) -> None:
        """Add the bright specks that come with edema, and at times a clump that casts a shadow."""
        uniform, image = self.R.uniform, canvas.image
        columns = self.R.randint(len(swelling), size=self.R.randint(MOST_SPECKS))
        columns = columns[swelling[columns] > SPECK_ONSET_UM]
        depths = uniform(canvas.depths[INNER_NUCLEAR][columns], canvas.depths["IS/OS"][columns])
        for depth, column in zip(depths.clip(0), columns, strict=True):
            extent = depth, uniform(*SPECK_HEIGHT_UM), uniform(*SPECK_WIDTH_UM)
            row, height, width = np.rint(extent / canvas.pixel_um[[0, 0, 1]]).astype(int)
            image[row : row + height, column : column + width] += uniform(*SPECK_GLOW)
        if len(columns) and self.R.rand() < CLUMP_CHANCE:
            down = (canvas.z - depths[0]) / uniform(*CLUMP_HALF_HEIGHT_UM)
            across = (canvas.x - canvas.x[columns[0]]) / uniform(*CLUMP_RADIUS_UM)
            clump = down**2 + across**2 + grain(self.R, image.shape, 0.5) < 0.8
            image *= 1 - uniform(*CLUMP_SHADE) * np.exp(-(across**4)) * down.clip(0, 1)
            image += gaussian_filter(clump * uniform(*CLUMP_GLOW), 0.6)


def _filling(canvas: Canvas, top: np.ndarray, bottom: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The pixels in the middle `share` of a layer."""
    middle, half = (top + bottom) / 2, (bottom - top) * share / 2
    return canvas.between(middle - half, middle + half)
