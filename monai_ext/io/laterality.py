"""The ways in which files and people name an eye."""

from monai_ext.geometry import Eye

EYE_BY_NAME: dict[str, Eye] = {"R": "R", "OD": "R", "RIGHT": "R", "L": "L", "OS": "L", "LEFT": "L"}


def eye_named(name: object) -> Eye | None:
    """The eye that `name` means, in any letter case. Anything else, such as both, is unknown."""
    return EYE_BY_NAME.get(str(name).strip().upper())
