"""The MONAI Label app. MONAI Label finds it by this file's name, in each of its processes."""

from monai_ext.label_server.installation import make_monailabel_importable

make_monailabel_importable()

from monai_ext.label_server.retina_app import RetinaApp  # noqa: E402

__all__ = ["RetinaApp"]
