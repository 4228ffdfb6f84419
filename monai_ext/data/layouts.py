"""Data list entries from folders: public sets as they are distributed, or scans beside labels."""

import logging
import re
from pathlib import Path

from monai_ext.data.datalist import BoundaryEntry, Entry, MaskEntry, lesion_name
from monai_ext.errors import InputError
from monai_ext.io.discovery import discover
from monai_ext.io.source import ScanSource, split_suffix

logger = logging.getLogger(__name__)

RETOUCH_VALUES = {"IRF": 1, "SRF": 2, "PED": 3}
LABEL_WORDS = re.compile(r"(?<![a-z])(labels?|masks?|segmentations?)(?![a-z])", re.IGNORECASE)


def read_folder(folder: Path) -> list[Entry]:
    """The entries of the first layout that `folder` has."""
    for layout in (_scans_and_labels, _retouch, _hcms, _duke, _scans_alone):
        if entries := layout(folder.resolve()):
            return entries
    raise InputError(
        f"{folder}: expected results, subfolders 'scans' and 'labels', scans without any labels, "
        "Duke DME, HCMS or RETOUCH"
    )


def _duke(folder: Path) -> list[Entry]:
    return [
        Entry(patient=f"duke-{int(match[1])}", scan=path, duke_grader=1)
        for path in sorted(folder.rglob("*.mat"))
        if (match := re.fullmatch(r"Subject_(\d+)", path.stem))
    ]


def _hcms(folder: Path) -> list[Entry]:
    delineations = {path.stem: path for path in folder.rglob("*.mat")}
    return [
        Entry(
            patient=f"hcms-{path.stem.partition('_')[0]}",
            scan=path,
            boundaries=BoundaryEntry(file=delineations[path.stem]),
        )
        for path in sorted(folder.rglob("*.vol"))
        if path.stem in delineations
    ]


def _retouch(folder: Path) -> list[Entry]:
    entries = []
    for path in sorted(folder.rglob("oct.mhd")):
        reference = path.with_name("reference.mhd")
        classes = RETOUCH_VALUES if reference.is_file() else {}
        lesions = {name: MaskEntry(file=reference, values=[v]) for name, v in classes.items()}
        entries.append(Entry(patient=f"retouch-{path.parent.name}", scan=path, lesions=lesions))
    return entries


def _scans_and_labels(folder: Path) -> list[Entry]:
    """``scans/PATIENT/SCAN.ext``, with its labels in the folder ``labels/PATIENT/SCAN``."""
    scans, labels = folder / "scans", folder / "labels"
    if not scans.is_dir():
        return []
    unclaimed = {path for path in labels.rglob("*") if _label_name(path)}
    entries = []
    for source, place in _places(scans):
        own: dict[str, Path] = {}
        for path in filter(_label_name, sorted((labels / place).glob("*"))):
            if (first := own.setdefault(_label_name(path), path)) != path:
                raise InputError(f"{path}: {first.name} beside it is the same label; remove one")
        unclaimed -= set(own.values())
        drawn = own.pop("boundaries", None)
        entry = Entry(
            patient=place.parts[0],
            scan=source.path,
            series=source.series,
            boundaries=BoundaryEntry(file=drawn) if drawn else None,
            lesions={name: MaskEntry(file=path) for name, path in own.items()},
        )
        entries.append(entry)
    if unclaimed:
        raise InputError(f"{min(unclaimed)}: no scan has the place and name of this label's folder")
    return entries


def _scans_alone(folder: Path) -> list[Entry]:
    """``PATIENT/SCAN.ext``, unless labels in some other layout would be taken for scans."""
    found = _places(folder, allow_empty=True)
    if any(LABEL_WORDS.search(part) for _, place in found for part in place.parts):
        return []
    return [Entry(patient=place.parts[0], scan=s.path, series=s.series) for s, place in found]


def _places(folder: Path, *, allow_empty: bool = False) -> list[tuple[ScanSource, Path]]:
    """Each scan in a folder, with its path from there less the extension."""
    sources, passed_over = discover([folder], allow_empty=allow_empty)
    for path, reason in passed_over:
        logger.warning("%s: passed over: %s", path, reason)
    return [(s, s.path.relative_to(folder).parent / split_suffix(s.path)[0]) for s in sources]


def _label_name(path: Path) -> str:
    """A label file's name without its extension; empty for any other file."""
    stem, suffix = split_suffix(path)
    name = "boundaries" if stem.lower() == "boundaries" else lesion_name(stem)
    return name if suffix and not stem.startswith(".") else ""
