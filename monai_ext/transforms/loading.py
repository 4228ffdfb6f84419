"""The first step of a bundle's preprocessing."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config.type_definitions import KeysCollection
from monai.data.image_reader import ImageReader
from monai.data.meta_tensor import MetaTensor
from monai.transforms.io.dictionary import LoadImaged
from numpy import ndarray
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.scan_tensor import GEOMETRY_KEY, scan_to_tensor
from monai_ext.volume import Scan


class LoadScand(LoadImaged):
    """`LoadImaged` to uint8 ``(1, H, W, D)``. It also takes a `Scan`, or a loaded image."""

    def __init__(
        self,
        keys: KeysCollection,
        reader: Any = "monai_ext.io.OCTReader",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(
            keys,
            reader,
            dtype=None,
            ensure_channel_first=True,
            allow_missing_keys=allow_missing_keys,
        )

    def __call__(self, data: Any, reader: ImageReader | None = None) -> dict[Hashable, Any]:
        if not isinstance(data, Mapping) or not (
            self.allow_missing_keys or data.keys() >= {*self.keys}
        ):
            raise InputError(f"expected a dictionary with a path or a scan as {self.keys[0]!r}")
        images = {key: data[key] for key in self.key_iterator(data)}
        if not all(isinstance(image, Scan | Tensor | ndarray) for image in images.values()):
            return super().__call__(data, reader)
        return {**data, **{key: _channel_first(image) for key, image in images.items()}}


def _channel_first(image: Scan | Tensor | ndarray) -> Tensor | ndarray:
    if isinstance(image, Scan):
        return scan_to_tensor(image)
    from_our_reader = isinstance(image, MetaTensor) and GEOMETRY_KEY in image.meta
    return image[None] if from_our_reader and image.ndim == 3 else image
