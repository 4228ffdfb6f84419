"""What other devices, dim scans and a cloudy vitreous do to a B-scan."""

import numpy as np
import torch
from monai.transforms.transform import RandomizableTransform
from scipy.ndimage import gaussian_filter
from torch import Tensor

from monai_ext.transforms.noise import grain
from monai_ext.transforms.sample import RandSampleTransformd, Sample, fill_gaps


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


class RandBlankMargind(RandSampleTransformd):
    """Take the retina out of a sample's ends, as registration, the pupil and a small field do.

    Otherwise the field's width would tell a network which data set, and so which graders' habits,
    a B-scan comes from.
    """

    def _change(self, sample: Sample) -> None:
        first, last = self.R.randint(3, max(sample.image.shape[2] // 4, 4), size=2)
        ends = [slice(first), slice(-last, None)]
        level = max(self.R.uniform(-0.1, 0.1), 0)
        for blank in ends if self.R.rand() < 0.5 else [ends[self.R.randint(2)]]:
            margin = sample.image[0, :, blank]
            margin[:] = level + grain(self.R, margin.shape, level / 3)
            sample.rows[:, blank], sample.lesions[..., blank] = np.nan, 0
            if sample.limits is not None:
                sample.limits[..., blank] = np.nan


class RandObstructionsd(RandSampleTransformd):
    """Add shadows, a bright choroid and all that may lie in the vitreous to a graded sample.

    These are the scanner's artefacts as much as the eye's, so sizes are in pixels.
    """

    def _change(self, sample: Sample) -> None:
        if np.isfinite(sample.rows[0]).mean() < 0.5:
            return
        image, surface = sample.image[0], fill_gaps(sample.rows[0]).astype(np.float32)
        above = surface - np.arange(len(image), dtype=np.float32)[:, None]
        self._cast_vessel_shadows(image, above)
        if self.R.rand() < 0.15:
            self._fold_over(image, above)
        if self.R.rand() < 0.6:
            self._detach_hyaloid(image, above)
        for _ in range(self.R.choice([0, 0, 0, 1, 1, 3])):
            self._add_floater(image, above)
        if np.isfinite(sample.rows[-1]).mean() > 0.5:
            under = surface - above - fill_gaps(sample.rows[-1]).astype(np.float32)
            if self.R.rand() < 0.4:
                image *= 1 + self.R.uniform(-0.4, 0.8) * (under / self.R.uniform(3, 40)).clip(0, 1)
            if self.R.rand() < 0.2:
                self._burn_in_frame(image, below=np.nanmax(sample.rows[-1]))

    def _cast_vessel_shadows(self, image: np.ndarray, above: np.ndarray) -> None:
        uniform, columns = self.R.uniform, np.arange(image.shape[1])
        transmission = np.ones(len(columns))
        for _ in range(self.R.randint(4)):
            distance = (columns - uniform(0, len(columns))) / np.exp(uniform(0, 2))
            transmission *= 1 - uniform(0.3, 0.85) * np.exp(-(distance**4))
        image *= 1 - (1 - transmission) * ((-above - uniform(-5, 35)) / 8).clip(0, 1)

    def _fold_over(self, image: np.ndarray, above: np.ndarray) -> None:
        """The mirror image that the scanner makes of tissue beyond its top edge."""
        height, width = image.shape
        reach = self.R.uniform(0.3, 0.7) * height + np.linspace(-1, 1, width) * self.R.normal(0, 50)
        source = (reach - np.arange(height)[:, None]).astype(int).clip(0, height - 1)
        ghost = np.take_along_axis(image, source, axis=0) * self.R.uniform(0.3, 0.8)
        np.maximum(image, ghost * ((above - 6) / 10).clip(0, 1), out=image)

    def _detach_hyaloid(self, image: np.ndarray, above: np.ndarray) -> None:
        uniform, width = self.R.uniform, image.shape[1]
        knots = np.linspace(0, width, 4), uniform(-10, 40, 4) * uniform(0.3, 3)
        membrane = gaussian_filter(above[0] - np.interp(range(width), *knots), 10, mode="nearest")
        distance = np.abs(above[0] - above - membrane)
        line = (1 - distance / uniform(1.2, 3.5)).clip(0) * uniform(0.15, 0.6)
        image += line * (above > 2) * uniform(0.6, 1.2, width)

    def _add_floater(self, image: np.ndarray, above: np.ndarray) -> None:
        uniform, (rows, columns) = self.R.uniform, np.ogrid[: image.shape[0], : image.shape[1]]
        down = (rows - uniform(0, max(above[0].max(), 1))) / np.exp(uniform(0.7, 3.5))
        across = (columns - uniform(0, columns.size)) / np.exp(uniform(0.5, 3.7))
        texture = uniform(0.1, 0.6) * (1 + grain(self.R, image.shape, 0.4))
        image += np.exp(-(down**2)) * np.exp(-(across**2)) * texture * (above / 8).clip(0, 1)

    def _burn_in_frame(self, image: np.ndarray, below: float) -> None:
        """A bright outline under the retina, like the icon in an exported picture."""
        top, left = int(max(below, 0)) + self.R.randint(15, 70), self.R.randint(image.shape[1])
        frame = image[top : top + self.R.randint(20, 70), left : left + self.R.randint(10, 40)]
        frame[:2] = frame[-2:] = frame[:, :1] = frame[:, -1:] = self.R.uniform(0.6, 1)
