"""The data list: one JSON file that tells both bundles what was scanned and what was graded."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from monai_ext.cohort.provenance import Provenance
from monai_ext.data.cases import BoundaryFile, Case, DukeCase, FileCase, MaskFile
from monai_ext.errors import InputError, writing_to
from monai_ext.io.atomic import write_at_once
from monai_ext.io.tables import patient_key
from monai_ext.schemes import DUKE_BOUNDARIES

Split = Literal["train", "validation", "test"]
KNOWN_LESIONS = {name.lower(): name for name in ("fluid", "IRF", "SRF", "PED", "SHRM", "drusen")}


def lesion_name(typed: str) -> str:
    """A lesion class as the schemes spell it, whatever its case. Other names stay as they are."""
    return KNOWN_LESIONS.get(typed.lower(), typed)


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class MaskEntry(_Record):
    """See `MaskFile`."""

    file: Path
    values: list[PositiveInt] | None = None
    bscans: list[NonNegativeInt] | None = None


class BoundaryEntry(_Record):
    """See `BoundaryFile`."""

    file: Path
    names: list[str] = list(DUKE_BOUNDARIES)
    bscans: list[NonNegativeInt] | None = None


class Entry(_Record):
    """One scan with one grader's labels. Without a `split`, its `fold` decides.

    Attributes:
        result_version: If the labels are a result folder's files, the version that they showed.
    """

    patient: Annotated[str, Field(min_length=1)]
    scan: Path
    series: NonNegativeInt | None = None
    split: Split | None = None
    fold: NonNegativeInt | None = None
    spacing_um: Annotated[list[PositiveFloat], Field(min_length=2, max_length=3)] | None = None
    boundaries: BoundaryEntry | None = None
    lesions: dict[str, MaskEntry] = {}
    duke_grader: Literal[1, 2] | None = None
    result_version: NonNegativeInt | None = None

    @property
    def labels(self) -> list[BoundaryEntry | MaskEntry]:
        """Its label files."""
        return [label for label in (self.boundaries, *self.lesions.values()) if label]

    def split_in(self, fold: int) -> Split:
        """The entry's split when `fold` is the one held out."""
        return self.split or ("validation" if self.fold == fold else "train")

    def rebased(self, old: Path, new: Path | None) -> Entry:
        """A copy with paths relative to the folder `new` instead of `old`, or else absolute."""

        def move(path: Path) -> Path:
            return Path(os.path.relpath(old / path, new) if new else os.path.normpath(old / path))

        entry = self.model_copy(deep=True, update={"scan": move(self.scan)})
        for label in entry.labels:
            label.file = move(label.file)
        return entry

    def case(self) -> Case:
        """The case to load, from an entry whose paths are absolute."""
        if self.duke_grader:
            return DukeCase(
                patient=self.patient,
                scan=self.scan,
                spacing_um=self.spacing_um,
                grader=self.duke_grader,
            )
        drawn = self.boundaries
        return FileCase(
            patient=self.patient,
            scan=self.scan,
            series=self.series,
            spacing_um=self.spacing_um,
            boundaries=BoundaryFile(drawn.file, drawn.names, drawn.bscans) if drawn else None,
            lesions={
                name: [MaskFile(mask.file, mask.values, mask.bscans)]
                for name, mask in self.lesions.items()
            },
        )


class DataList(_Record):
    """The file's content. Its paths are relative to its folder."""

    format_version: Literal[1]
    cases: list[Entry]


def describe_invalid(error: ValidationError) -> str:
    """The first problem that validation found, in one line."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'content'}: {first['msg']}"


def read_json_record[Record: BaseModel](path: Path, kind: type[Record]) -> Record:
    """Read and validate a JSON file that a person may have typed."""
    try:
        return kind.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from error
    except ValidationError as error:
        raise InputError(f"{path}: {describe_invalid(error)}") from error


def read_entries(path: Path) -> list[Entry]:
    """Read a data list, making its paths absolute."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; make it with `retinaseg datalist`")
    folder = path.resolve().parent
    entries = [entry.rebased(folder, None) for entry in read_json_record(path, DataList).cases]
    for entry in entries:
        if entry.result_version is not None and entry.labels:
            _check_still_graded(entry.labels[0].file.parent, entry.result_version, path)
    return entries


def _check_still_graded(result: Path, version: int, datalist: Path) -> None:
    """After a restore, a result's files may show the model's labels where a person's are listed."""
    history = Provenance.read(result).history
    labels = [saved.labels for saved in history[version:]]
    if len(set(labels)) != 1 or history[-1].review == "rejected":
        raise InputError(
            f"{datalist}: {result} was changed or rejected after it was listed; make the list again"
        )


def write_entries(path: Path, entries: Sequence[Entry]) -> None:
    """Write entries whose paths are absolute as a data list that can move with its files."""
    folder = path.resolve().parent
    content = DataList(format_version=1, cases=[e.rebased(folder, folder) for e in entries])
    with writing_to(folder):
        write_at_once(path, content.model_dump_json(indent=2, exclude_defaults=True))


def check_splits(entries: Sequence[Entry]) -> None:
    """Refuse a patient or a scan in two splits or folds, which would leak into evaluation."""
    first_seen: dict[object, Entry] = {}
    for entry in entries:
        for key in (patient_key(entry.patient), (entry.scan.resolve(), entry.series)):
            other = first_seen.setdefault(key, entry)
            if any(other.split_in(fold) != entry.split_in(fold) for fold in _folds(entry, other)):
                raise InputError(
                    f"{other.scan} and {entry.scan}: one patient is in two splits or folds; "
                    "give all of a patient's scans the same one"
                )


def _folds(*entries: Entry) -> list[int]:
    return [entry.fold or 0 for entry in entries]


def read_datalist(path: str | Path, *, split: Split, fold: int = 0) -> list[Case]:
    """The cases of one split, when `fold` is held out for validation."""
    entries = read_entries(Path(path))
    check_splits(entries)
    if fold and fold not in _folds(*entries):
        raise InputError(f"{path}: it has no fold {fold}")
    return [entry.case() for entry in entries if entry.split_in(fold) == split]
