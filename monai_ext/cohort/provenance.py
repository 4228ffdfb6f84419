"""What a result was made from, so that it is reused only when nothing has changed."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from monai_ext.errors import InputError
from monai_ext.geometry import Eye
from monai_ext.io.reading import parse_eye, read_scan
from monai_ext.io.source import ScanSource
from monai_ext.io.spacing import parse_user_spacing
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Scan

FORMAT_VERSION = 1
PROVENANCE = "provenance.json"


@dataclass
class ScanFacts:
    """What the user says about a scan, in place of what its file says or a search finds.

    Attributes:
        spacing_um: Axial, lateral and optionally B-scan spacing.
        first_bscan: The end of a raster at which B-scan 0 lies.
        fovea: Its zero-based A-scan and B-scan.
    """

    spacing_um: Sequence[float] | None = None
    eye: Eye | None = None
    first_bscan: Literal["superior", "inferior"] | None = None
    fovea: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.spacing_um is not None:
            self.spacing_um = [step for step in parse_user_spacing(self.spacing_um) if step]
        if self.eye is not None:
            self.eye = parse_eye(self.eye)
        if self.first_bscan not in (None, "superior", "inferior"):
            raise InputError(f"first_bscan {self.first_bscan!r} must be superior or inferior")
        if self.fovea is not None:
            try:
                ascan, bscan = map(float, self.fovea)
            except (TypeError, ValueError):
                raise InputError(f"fovea {self.fovea!r} must be an A-scan and a B-scan") from None
            self.fovea = [ascan, bscan]

    def updated(self, newer: "ScanFacts") -> "ScanFacts":
        """These facts with whatever `newer` states."""
        return replace(self, **{key: fact for key, fact in vars(newer).items() if fact is not None})

    def read(self, source: ScanSource) -> Scan:
        """Read a scan and apply these facts to it."""
        scan = read_scan(source, spacing_um=self.spacing_um, eye=self.eye)
        first_bscan = self.first_bscan or scan.geometry.first_bscan
        return replace(scan, geometry=replace(scan.geometry, first_bscan=first_bscan))


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a segmentation. Equal recipes give equal results."""

    input_sha256: str
    weights_sha256: str
    settings_sha256: str
    retinaseg_version: str
    boundaries: list[str]
    lesions: dict[str, list[str]]
    facts: ScanFacts

    @property
    def scheme(self) -> LabelScheme:
        """What the model segments."""
        return LabelScheme(self.boundaries, self.lesions)


@dataclass(frozen=True)
class Provenance:
    """The content of ``provenance.json``.

    Attributes:
        source: The scan's absolute path, and `series` its place in a file that holds several.
        files: The SHA-256 of each result file when it was last measured.
        corrected_files: The label maps that a person changed and that have been measured since.
        corrected_facts: What a person stated when measuring again.
    """

    source: str
    series: int | None
    recipe: Recipe
    files: Mapping[str, str] = field(default_factory=dict)
    corrected_files: Sequence[str] = ()
    corrected_facts: ScanFacts = field(default_factory=ScanFacts)

    @property
    def facts(self) -> ScanFacts:
        """The facts that the measurements rest on."""
        return self.recipe.facts.updated(self.corrected_facts)

    def write(self, folder: Path) -> None:
        """Store this in a result folder."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        (folder / PROVENANCE).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Provenance":
        """Load the provenance of a result folder."""
        path = folder / PROVENANCE
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("format_version")) != FORMAT_VERSION:
                raise InputError(f"{path}: has format {version}; upgrade retinaseg to read it")
            content["recipe"]["facts"] = ScanFacts(**content["recipe"]["facts"])
            content["recipe"] = Recipe(**content["recipe"])
            content["corrected_facts"] = ScanFacts(**content["corrected_facts"])
            return cls(**content)
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: is missing or damaged; segment the scan again") from error


def file_sha256(path: Path) -> str:
    """The hash of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_sha256(source: ScanSource) -> str:
    """The hash of a scan's files. Their names count, since they can give the order and the eye."""
    try:
        files = [(path.name, file_sha256(path)) for path in source.files]
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror})") from error
    return hashlib.sha256(json.dumps([source.series, files]).encode()).hexdigest()
