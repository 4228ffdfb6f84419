"""The MONAI Label app. MONAI Label finds it by this file's name, in each of its processes."""

from monai_ext.label.installation import make_monailabel_importable

make_monailabel_importable()

from monai_ext.label.retina_app import RetinaApp  # noqa: E402

__all__ = ["RetinaApp"]
