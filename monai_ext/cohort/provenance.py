"""``provenance.json``: which scan a result is of, what made it, and who has changed it since."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from monai_ext.cohort.facts import Fact, Facts, ScanFacts
from monai_ext.errors import InputError
from monai_ext.io.source import ScanSource
from monai_ext.schemes import LabelScheme

FORMAT_VERSION = 2
PROVENANCE = "provenance.json"

Review = Literal["unreviewed", "accepted", "rejected", "corrected"]


class Fingerprint(NamedTuple):
    """Hashes of a scan's files: with their names, which can give order and eye, and without."""

    named: str
    content: str


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a segmentation. Equal recipes give equal results."""

    input_sha256: str
    weights_sha256: str
    settings_sha256: str
    retinaseg_version: str
    boundaries: list[str]
    lesions: dict[str, list[str]]
    facts: dict[str, list[Any]]

    @property
    def scheme(self) -> LabelScheme:
        """What the model segments."""
        return LabelScheme(self.boundaries, self.lesions)


@dataclass(frozen=True)
class Version:
    """A result as one save left it.

    Attributes:
        labels: The number of its labels' file. Those of the model are 0.
        checked_bscans: The B-scans that a person has looked at and found or made right.
        tool: What saved it, such as ``"segment"``, ``"measure"`` or ``"review"``.
        author: With `time`, in ISO 8601, unknown for the model's version and those of 0.1.0.
    """

    facts: Facts
    labels: int = 0
    review: Review = "unreviewed"
    checked_bscans: Sequence[int] = field(default_factory=list)
    tool: str = "segment"
    author: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class Provenance:
    """The content of ``provenance.json``.

    Attributes:
        source: The scan's absolute path, and `series` its place in a file that holds several.
        history: Every version, the model's first.
        relative_source: The way there from the result's folder, for when both have moved.
        content_sha256: `Fingerprint.content`, which 0.1.0 did not record.
        keys: The patient, visit and date that a manifest gave.
        measured_by: The version of retinaseg that wrote the numbers; ``None`` for 0.1.0.
        files: The SHA-256 of each result file when it was last measured.
        corrected_files: The label maps that show a person's work.
    """

    source: str
    series: int | None
    recipe: Recipe
    history: Sequence[Version]
    relative_source: str | None = None
    content_sha256: str | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    measured_by: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    corrected_files: Sequence[str] = field(default_factory=list)

    @property
    def latest(self) -> Version:
        """The version that counts."""
        return self.history[-1]

    def revision(self, edits: Sequence[str] = ()) -> str:
        """A text that changes with each save, segmentation and key, and with hashes of `edits`."""
        return json_sha256([asdict(self.recipe), [*map(asdict, self.history)], self.keys, edits])

    def is_of(self, scan: Fingerprint) -> bool:
        """Whether this is the result of that scan, wherever it lies."""
        return self.content_sha256 == scan.content or self.recipe.input_sha256 == scan.named

    def located(self, folder: Path, source: ScanSource, scan: Fingerprint) -> Provenance:
        """This, for a result in `folder` whose scan is now at `source`."""
        path, relative = source.path.resolve(), None
        with suppress(ValueError):  # No relative path leads to another drive.
            relative = Path(os.path.relpath(path, folder.resolve())).as_posix()
        return replace(
            self,
            source=str(path),
            series=source.series,
            relative_source=relative,
            content_sha256=scan.content,
        )

    def to_text(self) -> str:
        """What to store."""
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def read(cls, folder: Path) -> Provenance:
        """Load the provenance of a result folder, one of 0.1.0 too."""
        path = folder / PROVENANCE
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("format_version")) == 1:
                return _from_format_1(**content)
            if version == FORMAT_VERSION:
                content["recipe"] = Recipe(**content["recipe"])
                content["history"] = [_version(**saved) for saved in content["history"]]
                return cls(**content)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path}: is missing or damaged; restore it, or move its folder away and segment "
                "the scan again"
            ) from error
        raise InputError(f"{path}: has format {version}; upgrade retinaseg to read it")


def _version(facts: Mapping[str, Any], **fields: Any) -> Version:
    return Version({name: Fact(**fact) for name, fact in facts.items()}, **fields)


def _from_format_1(
    recipe: dict[str, Any], corrected_facts: dict[str, Any], **fields: Any
) -> Provenance:
    """0.1.0 kept only the latest labels, and what was stated before and after segmenting."""
    history = [Version(ScanFacts(**recipe["facts"]).said("0.1.0", overrule=True))]
    corrected = ScanFacts(**corrected_facts).said("correction", overrule=True)
    if corrected or fields["corrected_files"]:
        review: Review = "corrected" if fields["corrected_files"] else "unreviewed"
        history.append(Version({**history[0].facts, **corrected}, review=review, tool="measure"))
    recipe["facts"] = as_ingredients(history[0].facts)
    return Provenance(recipe=Recipe(**recipe), history=history, **fields)


def as_ingredients(facts: Facts) -> dict[str, list[Any]]:
    """Facts as a `Recipe` holds them, in which it does not matter when they were said."""
    return {name: [fact.value, fact.overrules] for name, fact in sorted(facts.items())}


def file_sha256(path: Path) -> str:
    """The hash of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_sha256(content: object) -> str:
    """The hash of plain data."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def fingerprint(source: ScanSource) -> Fingerprint:
    """Read and hash a scan's files."""
    try:
        files = [(path.name, file_sha256(path)) for path in source.files]
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror})") from error
    # The series of a folder differ in their files, and are numbered anew when another arrives.
    series = source.series if source.path.is_file() else None
    content = [series, [sha256 for _, sha256 in files]]
    return Fingerprint(json_sha256([source.series, files]), json_sha256(content))


def source_sha256(source: ScanSource) -> str:
    """`Fingerprint.named`, under which results and MONAI Label's workspaces know a scan."""
    return fingerprint(source).named
