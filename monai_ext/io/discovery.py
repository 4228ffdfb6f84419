"""Find the scans in the files and folders that a user names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from monai_ext.appearance import is_bscan
from monai_ext.errors import InputError
from monai_ext.flags.scans import IMAGES_SKIPPED
from monai_ext.io.guards import NotAScanError, naming_failures
from monai_ext.io.image_series import natural_key, sort_images
from monai_ext.io.intensity import to_display
from monai_ext.io.naming import with_unique_names
from monai_ext.io.readers import (
    FORMAT_BY_SUFFIX,
    KNOWN_FORMATS,
    companions,
    list_scans,
    read_stored,
)
from monai_ext.io.readers.dicom import place_in_series
from monai_ext.io.source import ScanSource, split_suffix

# What systems and tools leave behind, and the files that mark one of our own result folders.
LITTER = re.compile(r"(?i)\._.*|\.DS_Store|\.git|Thumbs\.db|desktop\.ini|__MACOSX")
RESULT_MARKS = ("provenance.json", "lesions.nii.gz")
LABEL_FOLDERS = re.compile(r"(?i)labels(Tr|Ts)?|masks")
LABEL_NAMES = re.compile(
    r"(?i)reference|lesions|layers|(.*[ _.-])?(labels?|masks?|seg(mentation)?)"
)
LOCALISER_NAMES = re.compile(
    r"(?i)(?<![a-z])(locali[sz]er|c?slo|fundus|en[ _-]?face|thumb(nail)?|preview)(?![a-z])"
)
UNSUPPORTED_SUFFIXES = (".oct", ".sdb")


class PassedOver(NamedTuple):
    """A file or subfolder that is part of no scan. The `reason` is a clause that follows it."""

    path: Path
    reason: str


class Discovery(NamedTuple):
    """All that the inputs hold."""

    scans: list[ScanSource]
    passed_over: list[PassedOver]


def find_scans(inputs: Sequence[str | Path]) -> list[ScanSource]:
    """List the scans in files and folders, each once. See `discover`."""
    return discover(inputs).scans


def discover(inputs: Sequence[str | Path], *, allow_empty: bool = False) -> Discovery:
    """Account for every file in files and folders: as part of a scan, or with a reason.

    Folders are searched in depth, in natural order. A bad or missing file does not stop the search:
    it becomes a source whose `problem` says what is wrong.

    Raises:
        InputError: If an input is a folder without any scan, unless `allow_empty`.
    """
    if not inputs:
        raise InputError("no input was given; name a scan or a folder of scans")
    found: dict[tuple[Path, int | None], ScanSource] = {}
    passed_over: list[PassedOver] = []
    for path in (Path(name).expanduser() for name in inputs):
        with naming_failures(path):
            if path.is_dir():
                search = _Search()
                sources = list(search.walk(path))
                if not sources and not allow_empty:
                    hint = "".join(f" ({file}: {why})" for file, why in search.passed_over[:1])
                    raise InputError(f"holds no scan{hint}; give a folder of {KNOWN_FORMATS}")
                passed_over += search.passed_over
            elif path.is_file():
                sources = _named_file(path)
            else:
                missing = InputError(f"{path}: no such file or folder; check the path")
                sources = [_failed(path, missing)]
        for source in sources:
            found.setdefault((source.path.resolve(), source.series), source)
    used = {os.path.realpath(file) for source in found.values() for file in source.files}
    unused = {os.path.realpath(entry.path): entry for entry in passed_over}
    return Discovery(
        with_unique_names(list(found.values())),
        [entry for path, entry in unused.items() if path not in used],
    )


class _Search:
    """The search of one input folder."""

    def __init__(self) -> None:
        self.visited: set[Path] = set()
        self.passed_over: list[PassedOver] = []

    def walk(self, folder: Path) -> Iterator[ScanSource]:
        if folder.resolve() in self.visited:
            return
        self.visited.add(folder.resolve())
        files: list[Path] = []
        folders: list[Path] = []
        try:
            with naming_failures(folder):
                for entry in sorted(folder.iterdir(), key=natural_key):
                    if LITTER.fullmatch(entry.name) or _is_result(entry):
                        continue
                    if reason := _why_not_entered(entry):
                        self.passed_over.append(PassedOver(entry, reason))
                    else:
                        (folders if entry.is_dir() else files).append(entry)
        except InputError as error:
            yield _failed(folder, error)
            return
        yield from sorted(self._scans_among(folder, files), key=lambda s: natural_key(s.files[0]))
        for child in folders:
            yield from self.walk(child)

    def _scans_among(self, folder: Path, files: Sequence[Path]) -> Iterator[ScanSource]:
        images: list[Path] = []
        owners: dict[Path, Path] = {}
        dicom_series: dict[object, list[tuple[int, Path]]] = defaultdict(list)
        for file in files:
            try:
                with naming_failures(file):
                    kind = _format(file)
                    _check_name(file, kind)
                    if kind == "images":
                        images.append(file)
                    elif kind == "dicom":
                        key, number = place_in_series(file)
                        dicom_series[key].append((number, file))
                    else:
                        yield from list_scans(_file_source(file, kind))
                    owners |= dict.fromkeys(companions(file, kind), file)
            except InputError as error:
                if isinstance(error.__cause__, NotAScanError):
                    self.passed_over.append(PassedOver(file, str(error.__cause__)))
                else:
                    yield _failed(file, error)
        self.passed_over += [
            PassedOver(file, f"belongs to {owners[file].name} and holds no B-scan")
            for file in images
            if file in owners
        ]

        volumes = []
        for members in dicom_series.values():
            ordered = tuple(file for _, file in sorted(members, key=lambda member: member[0]))
            if len(ordered) == 1:
                yield _file_source(ordered[0], "dicom")
            else:
                volumes.append(ScanSource("", folder, ordered, "dicom"))
        series, singles, others = sort_images([file for file in images if file not in owners])
        strays = [file for file in others if not _may_hold_bscans(file, "images")]
        singles += [file for file in others if file not in strays]
        yield from (_file_source(file, "images") for file in singles)
        self.passed_over += [PassedOver(file, "is unlike the B-scans beside it") for file in strays]
        flags = (IMAGES_SKIPPED(count=len(strays)),)
        volumes += [
            ScanSource("", folder, members, "images", None, numbers, flags if strays else ())
            for members, numbers in series
        ]
        name = folder.resolve().name if folder.name in ("", "..") else folder.name
        for index, volume in enumerate(volumes):
            if len(volumes) == 1:
                yield replace(volume, name=name)
            else:
                first = split_suffix(volume.files[0])[0]
                yield replace(volume, name=f"{name}_{first}", series=index)


def _is_result(entry: Path) -> bool:
    if entry.suffix == ".partial":
        return entry.is_dir()
    return all(os.access(entry / name, os.F_OK) for name in RESULT_MARKS)


def _why_not_entered(entry: Path) -> str | None:
    if entry.name.startswith("."):
        return "is hidden"
    if entry.is_dir():
        return (
            "is named like a folder of label maps" if LABEL_FOLDERS.fullmatch(entry.name) else None
        )
    # A broken link is a scan that failed to arrive; a pipe or device is no scan.
    return "is not a regular file" if entry.exists() and not entry.is_file() else None


def _named_file(path: Path) -> list[ScanSource]:
    try:
        with naming_failures(path):
            kind = _format(path)
            if kind == "dicom":
                place_in_series(path)
            return list_scans(_file_source(path, kind))
    except InputError as error:
        return [_failed(path, error)]


def _format(path: Path) -> str:
    """Go by the extension. DICOM files often have none, so they are also known by their mark."""
    if suffix := split_suffix(path)[1]:
        return FORMAT_BY_SUFFIX[suffix]
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise InputError("is in a device's own format that cannot be read; export it as DICOM")
    with suppress(OSError), path.open("rb") as file:
        if file.read(132)[128:] == b"DICM":
            return "dicom"
    raise NotAScanError(f"is of no known format; give {KNOWN_FORMATS}")


def _check_name(path: Path, kind: str) -> None:
    """Pass over what a folder holds beside its scans, if the content bears out the name."""
    stem, suffix = split_suffix(path)
    like_labels = kind in ("images", "nifti", "itk", "numpy") and (
        LABEL_NAMES.fullmatch(stem) or "seg" in suffix
    )
    like_localiser = kind == "images" and LOCALISER_NAMES.search(stem)
    if (like_labels or like_localiser) and not _may_hold_bscans(path, kind):
        what = "a label map" if like_labels else "a fundus picture"
        raise NotAScanError(f"is named like {what} and shows no B-scan")


def _may_hold_bscans(path: Path, kind: str) -> bool:
    """Whether a file that is suspected of being something else shows a B-scan after all."""
    try:
        with naming_failures(path):
            stored = read_stored(list_scans(_file_source(path, kind))[0]).bscans
            (middle,), _ = to_display(stored[[len(stored) // 2]])
    except InputError:
        return False
    return is_bscan(middle)


def _file_source(path: Path, kind: str | None) -> ScanSource:
    return ScanSource(split_suffix(path)[0], path, (path,), kind)


def _failed(path: Path, error: InputError) -> ScanSource:
    return replace(_file_source(path, None), problem=str(error))
