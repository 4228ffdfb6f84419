"""The ways in which files name the part of the eye that was scanned."""

import re

from monai_ext.geometry import Region

WORDS: dict[Region, str] = {
    "macula": r"macul[a-z]*|fovea[a-z]*|posterior pole|wide ?(field)?",
    "disc": r"(optic)?dis[ck]|optic ?nerve|onh|rnfl|(peri)?papill[a-z]*",
    "anterior": r"cornea[a-z]*|anterior|pachymetry|iris|sclera|conjunctiva|ciliary|eyelid",
}


def region_named(description: object) -> Region | None:
    """The region that a description names. One that takes in the macula counts as macular."""
    text = re.sub(r"[^a-z]+", " ", str(description).lower())
    named = (region for region, words in WORDS.items() if re.search(rf"\b({words})\b", text))
    return next(named, None)
