"""One scan's result folder: what it holds, and changing it in one step."""

import logging
import shutil
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from monai_ext.cohort.provenance import PROVENANCE, Provenance, file_sha256
from monai_ext.errors import InputError
from monai_ext.io.atomic import move, set_aside

logger = logging.getLogger(__name__)

BOUNDARIES = "boundaries.npz"
THICKNESS = "thickness.npz"
LAYERS = "layers.nii.gz"
LESIONS = "lesions.nii.gz"
DICOM_SEG = "segmentation.dcm"
DICOM_REPORT = "measurements.dcm"
REPORT = "report.html"
MEASUREMENTS = "measurements.json"
MAPS = "maps.npz"
THUMBNAIL = "thumbnail.jpg"
COMPARISON = "comparison.html"
RESULT_FILES = (
    *(BOUNDARIES, THICKNESS, MAPS, LAYERS, LESIONS),
    *(DICOM_SEG, DICOM_REPORT, THUMBNAIL, REPORT, MEASUREMENTS),
)
EDITABLE_FILES = (BOUNDARIES, LAYERS, LESIONS)
RUN_LOCK = ".retinaseg-run.lock"
VERSIONS = "versions"
# A whole save that is being moved into place. Whoever finds it finishes the move.
PENDING = ".pending"


class StaleVersionError(InputError):
    """A result has changed since it was read, so saving would undo someone's work."""


def is_result(folder: Path) -> bool:
    """Whether a folder holds a scan's results."""
    return (folder / PROVENANCE).is_file() and not folder.name.endswith(".partial")


def find_results(output_dir: Path) -> list[Path]:
    """The result folders of a cohort."""
    folders = sorted(output_dir.iterdir()) if output_dir.is_dir() else []
    return [folder for folder in folders if is_result(folder)]


def labels_file(folder: Path, number: int) -> Path:
    """Where the labels of a `Version` are kept."""
    return folder / VERSIONS / f"{number}.npz"


def write_lock(output_dir: Path) -> FileLock:
    """Held, briefly, by whoever changes a result or the tables. One thread may take it again."""
    return FileLock(output_dir.resolve() / ".retinaseg-write.lock", is_singleton=True)


@contextmanager
def only_run(output_dir: Path) -> Iterator[None]:
    """Wait until no other run is naming and segmenting scans into `output_dir`."""
    lock = FileLock(output_dir / RUN_LOCK)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        logger.warning("%s: waiting for another run that is writing there", output_dir)
        held = lock.acquire()
    with held:
        yield


def read_provenance(folder: Path) -> Provenance:
    """A result's provenance, once any save that was cut short is finished."""
    if (folder / PENDING).exists():
        with write_lock(folder.parent):
            _finish_save(folder)
    return Provenance.read(folder)


def changed_files(
    folder: Path, provenance: Provenance, among: Collection[str] = RESULT_FILES
) -> list[str]:
    """The result files that are missing or differ from what was written."""
    return [
        name
        for name, sha256 in provenance.files.items()
        if name in among
        and not ((folder / name).is_file() and file_sha256(folder / name) == sha256)
    ]


def edited_files(folder: Path, provenance: Provenance) -> list[str]:
    """The files that may hold a person's work which has not been measured yet."""
    return [
        name
        for name in changed_files(folder, provenance, EDITABLE_FILES)
        if (zipfile.is_zipfile if name == BOUNDARIES else Path.is_file)(folder / name)
    ]


def holds_work(folder: Path, provenance: Provenance) -> bool:
    """Whether a person has drawn in or judged this very segmentation, so that it must stay."""
    judged = any(version.labels or version.review != "unreviewed" for version in provenance.history)
    return judged or bool(edited_files(folder, provenance))


def revision_of(folder: Path, provenance: Provenance) -> str:
    """`Provenance.revision`, with the label maps as they are now."""
    edits = [file_sha256(folder / name) for name in edited_files(folder, provenance)]
    return provenance.revision(edits)


def publish(staged: Path, folder: Path, provenance: Provenance, revision: str | None) -> Provenance:
    """Make the files in `staged`, and those that `provenance.files` lists, a scan's result.

    One rename decides: a kill before it changes nothing, and a kill after it loses nothing.

    Args:
        revision: That of the result which this one was made from, if there was one.

    Raises:
        StaleVersionError: If the folder has another revision by now.
    """
    written = {
        name: file_sha256(staged / name) for name in RESULT_FILES if (staged / name).exists()
    }
    provenance = replace(provenance, files=dict(sorted({**provenance.files, **written}.items())))
    (staged / PROVENANCE).write_text(provenance.to_text(), encoding="utf-8")
    with write_lock(folder.parent):
        if not is_result(folder):
            if folder.is_dir():
                folder.rmdir()
            move(staged, folder)
        elif revision_of(folder, read_provenance(folder)) == revision:
            move(staged, folder / PENDING)
            _finish_save(folder)
        else:
            raise StaleVersionError(
                f"{folder}: has been changed meanwhile; open it again and repeat the edit"
            )
    return provenance


def _finish_save(folder: Path) -> None:
    """Move a pending save into place. This can be cut short and repeated."""
    pending = folder / PENDING
    if (pending / PROVENANCE).exists():
        old, new = Provenance.read(folder).files, Provenance.read(pending).files
        (folder / VERSIONS).mkdir(exist_ok=True)
        for path in [*pending.glob(f"{VERSIONS}/*")]:
            move(path, folder / VERSIONS / path.name)
        for name in RESULT_FILES:
            path, arriving = folder / name, (pending / name).exists()
            if path.exists() and (arriving or (name in old and name not in new)):
                if file_sha256(path) != old.get(name):
                    set_aside(path)
                elif not arriving:
                    path.unlink()
            if arriving:
                move(pending / name, path)
        move(pending / PROVENANCE, folder / PROVENANCE)
    shutil.rmtree(pending, ignore_errors=True)
