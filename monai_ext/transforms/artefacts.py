"""What other devices, dim scans and a cloudy vitreous do to a B-scan."""

from collections.abc import Mapping

import numpy as np
import torch
from monai.transforms.transform import RandomizableTransform
from scipy.ndimage import gaussian_filter
from torch import Tensor

from monai_ext.transforms.affine import Sample, fill_gaps
from monai_ext.transforms.noise import grain


class RandSpeckle(RandomizableTransform):
    """The grain of a single frame on ``(1, H, W)``: in the tissue, in the background or in both."""

    def __init__(self, *, prob: float, std: float) -> None:
        super().__init__(prob)
        self.std = std

    def __call__(self, image: Tensor) -> Tensor:
        self.randomize(None)
        if not self._do_transform:
            return image
        noise = torch.from_numpy(grain(self.R, image.shape[1:], self.R.uniform(0.3, 1) * self.std))
        share = self.R.rand()
        return image + noise * (share + (1 - share) * 1.5 * image.clamp(min=0).sqrt())


class RandShading(RandomizableTransform):
    """Smooth loss of signal across and down ``(1, H, W)``, and a shifted black level."""

    def __init__(self, *, prob: float, strength: float) -> None:
        super().__init__(prob)
        self.strength = strength

    def __call__(self, image: Tensor) -> Tensor:
        self.randomize(None)
        if not self._do_transform:
            return image
        down, across = (
            np.interp(np.linspace(0, 3, size), range(4), self.R.triangular(-1, 0, 0.5, 4))
            for size in image.shape[1:]
        )
        gain = np.exp(self.strength * down)[:, None] * np.exp(self.strength * across)
        black = self.R.triangular(-0.06, 0, 0.15)
        return image * torch.from_numpy(gain * (1 - black)).float() + black


class RandBlankMargind(RandomizableTransform):
    """Take the retina out of a sample's first or last columns, as registration and the pupil do."""

    def __call__(self, data: Mapping[str, np.ndarray]) -> Sample:
        self.randomize(None)
        if not self._do_transform:
            return dict(data)
        image, rows, lesions = (data[key].copy() for key in ("image", "rows", "lesions"))
        count = self.R.randint(3, max(image.shape[2] // 4, 4))
        blank = slice(count) if self.R.rand() < 0.5 else slice(-count, None)
        level = self.R.uniform(0, 0.1)
        image[0, :, blank] = level + grain(self.R, image[0, :, blank].shape, level / 3)
        rows[:, blank], lesions[..., blank] = np.nan, 0
        return {**data, "image": image, "rows": rows, "lesions": lesions}


class RandObstructionsd(RandomizableTransform):
    """Add vessel shadows, a detached hyaloid, opacities and burned-in marks to a graded sample."""

    def __call__(self, data: Mapping[str, np.ndarray]) -> Sample:
        self.randomize(None)
        if not self._do_transform or np.isnan(data["rows"][0]).all():
            return dict(data)
        uniform, image = self.R.uniform, data["image"][0].copy()
        depth, columns = np.ogrid[: image.shape[0], : image.shape[1]]
        surface = fill_gaps(data["rows"][0])
        above = surface - depth

        transmission = np.ones(columns.shape)
        for _ in range(self.R.randint(4)):
            distance = (columns - uniform(0, columns.size)) / np.exp(uniform(0, 2))
            transmission *= 1 - uniform(0.3, 0.85) * np.exp(-(distance**4))
        image *= 1 - (1 - transmission) * ((-above - uniform(-5, 35)) / 8).clip(0, 1)

        if self.R.rand() < 0.6:
            knots = np.linspace(0, columns.size, 4), uniform(-10, 40, 4) * uniform(0.3, 3)
            lift = np.interp(columns[0], *knots)
            membrane = gaussian_filter(surface - lift, 10, mode="nearest")
            line = (1 - np.abs(depth - membrane) / uniform(1.2, 3.5)).clip(0) * uniform(0.15, 0.6)
            image += line * (above > 2) * uniform(0.6, 1.2, columns.shape)
        if self.R.rand() < 0.4:
            row, column = uniform(0, max(surface.max(), 1)), uniform(0, columns.size)
            cloud = np.exp(-(((depth - row) / uniform(3, 35)) ** 2)) * np.exp(
                -(((columns - column) / uniform(2, 40)) ** 2)
            )
            texture = uniform(0.1, 0.45) * (1 + grain(self.R, image.shape, 0.4))
            image += cloud * texture * (above / 8).clip(0, 1)
        if self.R.rand() < 0.3 and np.isfinite(data["rows"][-1]).any():
            self._burn_in_frame(image, below=np.nanmax(data["rows"][-1]))
        return {**data, "image": image[None]}

    def _burn_in_frame(self, image: np.ndarray, below: float) -> None:
        """A bright outline under the retina, like the icon in an exported picture."""
        top, left = int(max(below, 0)) + self.R.randint(15, 70), self.R.randint(image.shape[1])
        frame = image[top : top + self.R.randint(20, 70), left : left + self.R.randint(10, 40)]
        frame[:2] = frame[-2:] = frame[:, :1] = frame[:, -1:] = self.R.uniform(0.6, 1)
