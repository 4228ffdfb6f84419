"""See `monai_ext.appearance`."""

from monai_ext.appearance import Appearance, judge_appearance

__all__ = ["Appearance", "judge_appearance"]
