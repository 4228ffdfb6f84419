"""Read Spectralis's XML export, whose B-scans and localisers are image files beside it."""

import datetime
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from monai_ext.errors import InputError
from monai_ext.examination import Examination
from monai_ext.io.anatomy import region_named
from monai_ext.io.guards import NotAScanError, naming_failures
from monai_ext.io.images import read_image_files, read_pages
from monai_ext.io.intensity import to_display
from monai_ext.io.laterality import eye_named
from monai_ext.io.readers.fields import day
from monai_ext.io.readers.series import one_scan_a_series
from monai_ext.io.readers.spectralis import DEVICE_BOUNDARIES, Bscan, Localiser, assemble
from monai_ext.io.source import ScanSource, StoredScan

BSCANS = "Image/ImageType[Type='OCT']/.."
LOCALISERS = "Image/ImageType[Type='LOCALIZER']/.."
CONTEXT = "OphthalmicAcquisitionContext"
GENERATED_NAME = re.compile(r"(?i)[0-9A-F]{7,8}")
# Scales are rounded to 0.1 µm, which is up to 1% of them. Every Spectralis has these rows.
SCALE_ROUNDING_UM = 0.051
ROW_UM = 3.87167


def list_scans(source: ScanSource) -> list[ScanSource]:
    """One scan for each series with B-scans. A folder names its only export better than HEYEX."""
    path = source.path
    with path.open("rb") as file:
        if b"<HEDX" not in file.read(4096):
            raise NotAScanError("is not a Spectralis export; give the scan itself")
    if GENERATED_NAME.fullmatch(source.name) and len(list(path.parent.glob("*.[xX][mM][lL]"))) == 1:
        source = replace(source, name=path.resolve().parent.name or source.name)
    files = (_files(path, series.findall(BSCANS)) for _, _, series in _list_series(path))
    return one_scan_a_series(source, {index: found for index, found in enumerate(files) if found})


def companions(path: Path) -> list[Path]:
    """Every image of an export, localisers included."""
    return _files(path, _parse(path).findall(".//ImageData/.."))


def read(source: ScanSource) -> StoredScan:
    """Read one series."""
    patient, study, series = _list_series(source.path)[source.series or 0]
    images = series.findall(BSCANS)
    pictures = read_image_files(_files(source.path, images))
    bscans = [_bscan(image, pixels) for image, pixels in zip(images, pictures, strict=True)]
    stored = assemble(bscans, _localiser(source.path, series, bscans[0]), rounded=True)
    # Depending on HEYEX's version, the eye stands in the series, in each image or in both.
    eyes = {eye_named(element.findtext("Laterality")) for element in (series, *images)} - {None}
    born = _date(patient.find("Birthdate/Date"))
    return stored._replace(
        geometry=replace(
            stored.geometry,
            eye=eyes.pop() if len(eyes) == 1 else None,
            region=region_named(series.findtext("ExaminedStructure")),
        ),
        examination=Examination(
            patient_id=patient.findtext("PatientID"),
            name=" ".join(patient.findtext(tag, "") for tag in ("FirstNames", "LastName")),
            birth_date=born.isoformat() if born else None,
            date=_date(study.find("StudyDate/Date")),
        ),
    )


def _bscan(image: Element, pixels: np.ndarray) -> Bscan:
    line_um = np.array(
        [[_um(image, f"{end}/Coord/{axis}") for axis in "XY"] for end in ("Start", "End")]
    )
    rows = {}
    for line in image.iterfind(".//SegLine"):
        if (name := line.findtext("Name", "").strip()) in DEVICE_BOUNDARIES:
            with suppress(ValueError):
                rows[name] = np.array(line.findtext("Array", "").split(), dtype=float)
    return Bscan(
        pixels,
        line_um,
        _unrounded(_um(image, "ScaleY"), ROW_UM),
        _unrounded(_um(image, "ScaleX"), math.dist(*line_um) / pixels.shape[1]),
        image.find(f"{CONTEXT}/Center") is not None and image.find(f"{CONTEXT}/End") is None,
        rows,
    )


def _localiser(path: Path, series: Element, bscan: Bscan) -> Localiser | None:
    """The localiser, unless it was left out or is damaged. The scan does not need it."""
    for image in series.iterfind(LOCALISERS):
        with suppress(InputError), naming_failures(path):
            (pixels,), _ = to_display(read_pages(*_files(path, [image])))
            x_um, y_um = (_unrounded(_um(image, f"Scale{a}"), bscan.lateral_um) for a in "XY")
            return Localiser(pixels, (x_um, y_um))
    return None


def _um(image: Element, field: str) -> float:
    """A length that the file gives in millimetres, or NaN."""
    return float(image.findtext(f"{CONTEXT}/{field}") or "nan") * 1000


def _unrounded(stated_um: float, exact_um: float) -> float:
    """The exact scale, where the stated one is its rounding."""
    was_rounded = math.isclose(stated_um, round(stated_um, 1))
    return exact_um if was_rounded and abs(stated_um - exact_um) < SCALE_ROUNDING_UM else stated_um


def _date(element: Element | None) -> datetime.date | None:
    return None if element is None else day(*map(element.findtext, ("Year", "Month", "Day")))


def _parse(path: Path) -> Element:
    # Patients' names are often not in the declared encoding.
    return ElementTree.fromstring(path.read_text(encoding="utf-8-sig", errors="replace"))


def _list_series(path: Path) -> list[tuple[Element, Element, Element]]:
    """Each series with its patient and study."""
    return [
        (patient, study, series)
        for patient in _parse(path).iterfind(".//Study/..")
        for study in patient.iterfind("Study")
        for series in study.iterfind("Series")
    ]


def _files(path: Path, images: Sequence[Element]) -> list[Path]:
    """Images are named by Windows paths on the exporting computer, and lie beside the XML."""
    beside = {file.name.casefold(): file for file in path.parent.iterdir()}
    urls = (image.findtext("ImageData/ExamURL", "").strip() for image in images)
    names = (PureWindowsPath(url).name for url in urls)
    return [beside.get(name.casefold(), path.parent / name) for name in names]
