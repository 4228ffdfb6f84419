"""Comparisons of stored results, and the one that a study keeps for each eye."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from tqdm import tqdm

from monai_ext.cohort.folder import COMPARISON, write_lock
from monai_ext.cohort.ledger import Ledger
from monai_ext.cohort.result import Result, read_measured
from monai_ext.cohort.study import read_study
from monai_ext.cohort.table import has_tables, update_tables
from monai_ext.errors import InputError, writing_to
from monai_ext.flags.results import DIFFERENT_WEIGHTS
from monai_ext.measurements.visits import Comparison, compare_visits
from monai_ext.report.comparison import render_comparison

logger = logging.getLogger(__name__)


def compare_results(results: Sequence[Result], *, same_eye: bool) -> Comparison:
    """Compare each later result with the first. See `compare_visits`."""
    visits = [result.visit for result in results]
    if len({result.provenance.recipe.weights_sha256 for result in results}) > 1:
        visits = [
            visit._replace(measurements=visit.measurements.flagged(DIFFERENT_WEIGHTS))
            for visit in visits
        ]
    return compare_visits(visits, same_eye=same_eye)


def update_comparisons(output_dir: Path, names: Collection[str] | None = None) -> None:
    """Write the comparison of each eye whose visits have changed, and link it on the study's page.

    This reads those visits' scans, and takes the write lock only to store each page.

    Args:
        names: To write only the comparisons that show one of these scans.
    """
    if not has_tables(output_dir) or not (ledger := Ledger.read(output_dir)).listed:
        return
    outdated = {
        first: shown
        for first, shown in read_study(output_dir).comparisons().items()
        if (names is None or any(name in names for name in shown.titles))
        and (
            ledger.comparisons.get(first) != shown.key
            or not (output_dir / first / COMPARISON).exists()
        )
    }
    if not outdated:
        return
    for first, (titles, key) in tqdm(outdated.items(), "comparing", unit="eye", disable=None):
        try:
            results = read_measured([output_dir / name for name in titles])
            page = render_comparison(compare_results(results, same_eye=True), [*titles.values()])
        except InputError as error:
            logger.warning("no comparison with %s: %s", first, error)
            continue
        with writing_to(output_dir), write_lock(output_dir):
            ledger = Ledger.read(output_dir)
            ledger.comparisons[first] = key
            ledger.write({f"{first}/{COMPARISON}": page})
    update_tables(output_dir)
