"""The one way in which a person's corrections are saved, from whichever program."""

from collections.abc import Collection

import numpy as np

from monai_ext.cohort import folder as files
from monai_ext.cohort.facts import ScanFacts, restated
from monai_ext.cohort.labels import naming_file
from monai_ext.cohort.provenance import Review
from monai_ext.cohort.result import Result
from monai_ext.cohort.table import update_tables
from monai_ext.cohort.writing import write_result
from monai_ext.errors import writing_to


def save_correction(
    result: Result,
    *,
    rows: np.ndarray | None = None,
    lesions: np.ndarray | None = None,
    shown_lesions: np.ndarray | None = None,
    ungradable: np.ndarray | None = None,
    facts: ScanFacts | None = None,
    review: Review | None = None,
    checked_bscans: Collection[int] = (),
    author: str | None = None,
    tool: str = "review",
    tables: bool = True,
) -> Result:
    """Save a new version, update its numbers, report and tables, and return it.

    Example:
        >>> result = read_result(Path("out/april"))
        >>> result = save_correction(result, facts=ScanFacts(fovea=(250, 24)), review="accepted")

    Args:
        result: From `read_result` or an earlier save. What is not given stays as it is there.
        rows: All boundaries ``(S, W, D)``, and `lesions` the whole map ``(H, W, D)``. The columns
            that differ from those of ``result.visit`` count as drawn.
        shown_lesions: The map that the person was shown, if not that of ``result.visit``.
        ungradable: ``(W, D)`` bool, all the columns that are not to be measured.
        facts: Such as the fovea. They overrule the file.
        review: By default ``"corrected"`` if any labels change, and otherwise as it was.
        checked_bscans: To add to those that a person has looked at.
        author: By default the name under which this process runs.
        tables: False for a caller who will call `update_tables` later.

    Raises:
        StaleVersionError: If the folder has changed since `result` was read. Nothing is written.
    """
    labels, latest = result.labels, result.provenance.latest
    with naming_file(result.folder):
        if rows is not None:
            labels = labels.with_rows(rows)
        if lesions is not None:
            shown = result.visit.segmentation.lesions if shown_lesions is None else shown_lesions
            labels = labels.with_lesions(lesions, shown=shown)
        if ungradable is not None:
            labels = labels.with_ungradable(ungradable)
    said = (facts or ScanFacts()).said("correction", overrule=True)
    revised = result.revised(
        tool=tool,
        author=author,
        labels=labels,
        facts=restated(latest.facts, said, result.source),
        review=review,
        checked_bscans={*latest.checked_bscans, *checked_bscans},
    )
    return _save(revised, tables=tables)


def restore_version(
    result: Result, number: int, *, author: str | None = None, tool: str = "review"
) -> Result:
    """Save ``result.provenance.history[number]`` again as the latest version. 0 is the model's."""
    version = result.provenance.history[number]
    same_labels = version.labels == result.provenance.latest.labels
    revised = result.revised(
        tool=tool,
        author=author,
        labels=None if same_labels else result.labels_of(version),
        facts=version.facts,
        review=version.review,
        checked_bscans=version.checked_bscans,
    )
    return _save(revised)


def _save(result: Result, *, tables: bool = True) -> Result:
    had, output_dir = result.provenance.files, result.folder.parent
    with writing_to(output_dir):
        result = write_result(result, report=files.REPORT in had, dicom_seg=files.DICOM_SEG in had)
    if tables:
        update_tables(output_dir)
    return result
