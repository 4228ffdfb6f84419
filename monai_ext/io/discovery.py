"""Find the scans in the files and folders that a user names."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.flags.scans import IMAGES_SKIPPED
from monai_ext.io import dicom, spectralis
from monai_ext.io.cirrus import is_cirrus_companion
from monai_ext.io.guards import NotAScanError, naming_failures
from monai_ext.io.image_series import natural_key, sort_images
from monai_ext.io.itk_image import detached_data_file
from monai_ext.io.matlab import find_images
from monai_ext.io.naming import with_unique_names
from monai_ext.io.source import FORMAT_BY_SUFFIX, Format, ScanSource, split_suffix

logger = logging.getLogger(__name__)

OTHER_FOLDERS = re.compile(r"(?i)\..*|__MACOSX|.*\.partial|labels(Tr|Ts)?|masks")
LABEL_NAMES = re.compile(
    r"(?i)reference|lesions|layers|(.*[ _.-])?(labels?|masks?|seg(mentation)?)"
)
LOCALISER_NAMES = re.compile(
    r"(?i)(?<![a-z])(locali[sz]er|c?slo|fundus|en[ _-]?face|thumb(nail)?|preview)(?![a-z])"
)
UNSUPPORTED_SUFFIXES = (".fda", ".fds", ".oct", ".sdb")
KNOWN_FORMATS = (
    "DICOM, Spectralis .vol, .e2e or XML, Cirrus .img, NIfTI, MetaImage, NRRD, .mat or images"
)


def find_scans(inputs: Sequence[str | Path]) -> list[ScanSource]:
    """List the scans in files and folders, each once, without reading their pixels.

    Folders are searched in depth, in natural order. A bad or missing file does not stop the search:
    it becomes a source whose `problem` says what is wrong.

    Raises:
        InputError: If an input is a folder without any scan.
    """
    found: dict[tuple[Path, int | None], ScanSource] = {}
    for path in (Path(name).expanduser() for name in inputs):
        with naming_failures(path):
            if path.is_dir():
                sources = _Search().run(path)
            elif path.is_file():
                sources = _named_file(path)
            else:
                missing = InputError(f"{path}: no such file or folder; check the path")
                sources = [_failed(path, missing)]
        for source in sources:
            found.setdefault((source.path.resolve(), source.series), source)
    if not found:
        raise InputError("no input was given; name a scan or a folder of scans")
    return with_unique_names(list(found.values()))


class _Search:
    """The search of one input folder."""

    def __init__(self) -> None:
        self.visited: set[Path] = set()
        self.skipped: list[str] = []

    def run(self, folder: Path) -> list[ScanSource]:
        sources = list(self._walk(folder))
        if not sources:
            hint = f" ({self.skipped[0]})" if self.skipped else ""
            raise InputError(f"holds no scan{hint}; give a folder of {KNOWN_FORMATS}")
        for reason in self.skipped:
            logger.info("Skipped %s", reason)
        return sources

    def _walk(self, folder: Path) -> Iterator[ScanSource]:
        if folder.resolve() in self.visited:
            return
        self.visited.add(folder.resolve())
        try:
            with naming_failures(folder):
                entries = sorted(folder.iterdir(), key=natural_key)
                folders = [entry for entry in entries if entry.is_dir()]
        except InputError as error:
            yield _failed(folder, error)
            return
        # A broken link is a scan that failed to arrive; a pipe or device is no scan.
        files = [entry for entry in entries if entry.is_file() or not entry.exists()]
        visible = [file for file in files if not file.name.startswith(".")]
        yield from sorted(self._scans_among(folder, visible), key=lambda s: natural_key(s.files[0]))
        for child in folders:
            if not OTHER_FOLDERS.fullmatch(child.name):
                yield from self._walk(child)

    def _scans_among(self, folder: Path, files: Sequence[Path]) -> Iterator[ScanSource]:
        images, exported = [], set()
        dicom_series: dict[object, list[tuple[int, Path]]] = defaultdict(list)
        for file in files:
            try:
                with naming_failures(file):
                    kind = _format(file)
                    _check_name(file, kind)
                    if kind == "images":
                        images.append(file)
                    elif kind == "dicom":
                        key, number = dicom.place_in_series(file)
                        dicom_series[key].append((number, file))
                    else:
                        yield from _sources_of(file, kind)
                    if kind == "xml":
                        exported.update(spectralis.list_xml_images(file))
            except InputError as error:
                if isinstance(error.__cause__, NotAScanError):
                    self.skipped.append(str(error))
                else:
                    yield _failed(file, error)

        volumes = []
        for members in dicom_series.values():
            ordered = tuple(file for _, file in sorted(members, key=lambda member: member[0]))
            if len(ordered) == 1:
                yield _file_source(ordered[0], "dicom")
            else:
                volumes.append(ScanSource("", folder, ordered, "dicom"))
        series, singles, strays = sort_images([file for file in images if file not in exported])
        yield from (_file_source(file, "images") for file in singles)
        self.skipped += [f"{file}: is unlike the B-scans beside it" for file in strays]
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


def _named_file(path: Path) -> list[ScanSource]:
    try:
        with naming_failures(path):
            kind = _format(path)
            if kind == "dicom":
                dicom.place_in_series(path)
            return _sources_of(path, kind)
    except InputError as error:
        return [_failed(path, error)]


def _format(path: Path) -> Format:
    """Go by the extension. DICOM files often have none, so they are also known by their mark."""
    if suffix := split_suffix(path)[1]:
        return FORMAT_BY_SUFFIX[suffix]
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise InputError("is in a device's own format that cannot be read; export it as DICOM")
    with suppress(OSError), path.open("rb") as file:
        if file.read(132)[128:] == b"DICM":
            return "dicom"
    raise NotAScanError(f"is of no known format; give {KNOWN_FORMATS}")


def _check_name(path: Path, kind: Format) -> None:
    """Pass over what a folder holds beside its scans."""
    stem, suffix = split_suffix(path)
    if kind in ("images", "nifti", "itk") and (LABEL_NAMES.fullmatch(stem) or "seg" in suffix):
        raise NotAScanError("is named like a label map")
    if kind == "images" and LOCALISER_NAMES.search(stem):
        raise NotAScanError("is named like a localiser image")
    if kind == "cirrus" and is_cirrus_companion(path):
        raise NotAScanError("is not a cube")


def _sources_of(path: Path, kind: Format) -> list[ScanSource]:
    source = _file_source(path, kind)
    if kind == "matlab" and find_images(path) is None:
        raise NotAScanError("has no variable 'images'; save the scan under that name")
    if kind == "itk" and (pixels := detached_data_file(path)) and pixels.is_file():
        return [replace(source, files=(path, pixels))]
    if kind == "xml":
        if not spectralis.is_spectralis_xml(path):
            raise NotAScanError("is not a Spectralis export; give the scan itself")
        return _series_of(source, spectralis.list_xml_series(path))
    if kind == "e2e":
        return _series_of(source, {index: [] for index in spectralis.list_e2e_series(path)})
    return [source]


def _series_of(source: ScanSource, files_by_series: dict[int, list[Path]]) -> list[ScanSource]:
    if not files_by_series:
        raise InputError("holds no B-scans; export the OCT series")
    return [
        replace(
            source,
            name=f"{source.name}_{index + 1}" if len(files_by_series) > 1 else source.name,
            files=(source.path, *files),
            series=index,
        )
        for index, files in files_by_series.items()
    ]


def _file_source(path: Path, kind: Format | None) -> ScanSource:
    return ScanSource(split_suffix(path)[0], path, (path,), kind)


def _failed(path: Path, error: InputError) -> ScanSource:
    return replace(_file_source(path, None), problem=str(error))
