"""What people say about a scan that its file does not, or says wrongly. The latest word holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from monai_ext.errors import InputError
from monai_ext.geometry import Eye, Spacing
from monai_ext.io.given import apply_given
from monai_ext.io.reading import parse_eye, read_scan
from monai_ext.io.source import ScanSource
from monai_ext.io.spacing import parse_user_spacing
from monai_ext.volume import Scan

# Where a fact was said. The options of ``segment`` in 0.1.0 overruled every file of a run.
Occasion = Literal["segment", "manifest", "correction", "0.1.0"]


@dataclass(frozen=True)
class Fact:
    """One value. Unless it `overrules`, it applies only where the file states none."""

    value: Any
    overrules: bool
    occasion: Occasion


# By the fields of `Spacing`, and by "eye", "first_bscan" and "fovea".
Facts = Mapping[str, Fact]


@dataclass
class ScanFacts:
    """The facts in one command or one row of a manifest, checked.

    Attributes:
        spacing_um: Axial, lateral and optionally B-scan spacing. Any may be ``None``.
        first_bscan: The end of a raster at which B-scan 0 lies.
        fovea: Its zero-based A-scan and B-scan.
    """

    spacing_um: Sequence[float | None] | None = None
    eye: Eye | None = None
    first_bscan: Literal["superior", "inferior"] | None = None
    fovea: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.spacing_um is not None:
            self.spacing_um = list(parse_user_spacing(self.spacing_um))
        if self.eye is not None:
            self.eye = parse_eye(self.eye)
        if self.first_bscan not in (None, "superior", "inferior"):
            raise InputError(f"first_bscan {self.first_bscan!r} must be superior or inferior")
        if self.fovea is not None:
            try:
                ascan, bscan = map(float, self.fovea)
            except TypeError, ValueError:
                raise InputError(f"fovea {self.fovea!r} must be an A-scan and a B-scan") from None
            self.fovea = [ascan, bscan]

    def said(self, occasion: Occasion, *, overrule: bool) -> Facts:
        """Each value that is given, as a `Fact`."""
        values: dict[str, Any] = dict(zip(Spacing._fields, self.spacing_um or (), strict=False))
        values |= {"eye": self.eye, "first_bscan": self.first_bscan, "fovea": self.fovea}
        return {name: Fact(value, overrule, occasion) for name, value in values.items() if value}


def restated(earlier: Facts, newer: Facts, source: ScanSource) -> Facts:
    """Let `newer` hold, except that filling in never undoes the correction of a file's value."""
    contested = [
        name
        for name, fact in newer.items()
        if not fact.overrules and name in earlier and earlier[name].overrules
    ]
    kept = [name for name in contested if earlier[name].value == newer[name].value]
    if len(kept) < len(contested):
        geometry = read_scan(source).geometry
        in_file = {**vars(geometry), **geometry.spacing._asdict()}
        kept += [name for name in contested if in_file.get(name)]
    return {**earlier, **{name: fact for name, fact in newer.items() if name not in kept}}


def still_holding(facts: Facts, *, alone: bool, in_manifest: bool) -> Facts:
    """What remains of earlier facts when a scan is segmented again.

    A manifest's row replaces its earlier row. Options that are not repeated for a scan that is
    named `alone` no longer overrule its file or the search for the fovea, but still fill in.
    """
    holding = {}
    for name, fact in facts.items():
        lapses = fact.occasion == "0.1.0" or (alone and fact.occasion == "segment")
        withdrawn = in_manifest and fact.occasion == "manifest"
        if not (withdrawn or (alone and lapses and name == "fovea")):
            holding[name] = replace(fact, overrules=False) if lapses else fact
    return holding


def read_with(source: ScanSource, facts: Facts) -> Scan:
    """Read a scan and apply facts to it."""
    filling = {name: fact.value for name, fact in facts.items() if not fact.overrules}
    overruling = {name: fact.value for name, fact in facts.items() if fact.overrules}
    filled, overruled = _spacing(filling), _spacing(overruling)
    # The reader gets the spacing, since it places unevenly numbered B-scans by it.
    scan = read_scan(source, spacing_um=filled or overruled, overrule=not filled)
    geometry = apply_given(scan.geometry, None, filling.get("eye"), overrule=False)
    geometry = apply_given(geometry, filled and overruled, overruling.get("eye"))
    end = overruling.get("first_bscan") or geometry.first_bscan or filling.get("first_bscan")
    return scan.with_geometry(replace(geometry, first_bscan=end))


def _spacing(values: Mapping[str, Any]) -> Spacing | None:
    spacing = Spacing(*map(values.get, Spacing._fields))
    return spacing if any(spacing) else None
