"""What the ``retinaseg`` command does, from Python.

Example:
    >>> from monai_ext import load_result, segment
    >>> (outcome,) = segment("scan.nii.gz", "out", eye="R")
    >>> load_result(outcome.folder).measurements.central_subfield_thickness_um
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from monai_ext.cohort.corrections import measure_again, read_result
from monai_ext.cohort.folder import find_results, is_result
from monai_ext.cohort.outcome import (
    Outcome,
    ScansFailedError,
    failure,
    failure_reasons,
)
from monai_ext.cohort.provenance import ScanFacts
from monai_ext.cohort.table import TABLE, read_failures, write_table
from monai_ext.cohort.writing import write_json
from monai_ext.errors import InputError, writing_to
from monai_ext.flags.results import DIFFERENT_WEIGHTS
from monai_ext.geometry import Eye, Spacing
from monai_ext.io.atomic import write_at_once
from monai_ext.io.discovery import find_scans
from monai_ext.io.label_maps import write_label_map
from monai_ext.io.source import ScanSource
from monai_ext.measurements.change import Visit
from monai_ext.measurements.visits import compare_visits

Paths = str | Path | Sequence[str | Path]

DEMO_SHAPE = (496, 512, 49)
DEMO_SPACING = Spacing(axial_um=3.87, lateral_um=11.72, bscan_um=125.0)


def segment(
    inputs: Paths,
    output_dir: str | Path,
    *,
    bundle: str | Path = "sd_retinanet",
    lesion_bundle: str | Path | None = None,
    spacing_um: Sequence[float] | None = None,
    eye: Eye | None = None,
    first_bscan: Literal["superior", "inferior"] | None = None,
    fovea: Sequence[float] | None = None,
    report: bool = True,
    dicom_seg: bool = False,
) -> list[Outcome]:
    """Segment and measure scans into a folder each, and tabulate them in ``measurements.csv``.

    Args:
        inputs: Scans, or folders of scans.
        bundle: A shipped bundle's name, or any bundle's folder.
        lesion_bundle: Another bundle, from which to take the lesions.
        spacing_um: Axial, lateral and optionally B-scan spacing, in place of the files'.
        first_bscan: The end of the raster at which B-scan 0 lies.
        fovea: The zero-based A-scan and B-scan of a single scan's fovea.
        dicom_seg: Whether DICOM sources also get a DICOM Segmentation.

    Raises:
        ScansFailedError: If any scan failed, after the others are done. It holds the `outcomes`.
        InputError: If nothing can be done.
    """
    from monai_ext.inference.bundles import build, find_bundle, load_bundle

    # Paths go in as Path: a config would evaluate a string that starts with $ or @.
    parser = load_bundle(
        bundle,
        dataset_dir=_as_paths(inputs),
        output_dir=Path(output_dir),
        lesion_bundle=None if lesion_bundle is None else find_bundle(lesion_bundle),
        report=report,
        dicom_seg=dicom_seg,
        **vars(ScanFacts(spacing_um, eye, first_bscan, fovea)),
    )
    runner = build(parser, "evaluator")
    runner.run()
    return runner.outcomes


def remeasure(
    results: Paths,
    *,
    scans: Paths = (),
    spacing_um: Sequence[float] | None = None,
    eye: Eye | None = None,
    first_bscan: Literal["superior", "inferior"] | None = None,
    fovea: Sequence[float] | None = None,
    report: bool = True,
) -> list[Outcome]:
    """Recompute results from their label maps, without a network. Options are as in `segment`.

    Args:
        results: Scans' result folders, or the output folders of whole cohorts.
        scans: Where the scans are now, if they have moved.
    """
    facts = ScanFacts(spacing_um, eye, first_bscan, fovea)
    folders = list(dict.fromkeys(_result_folders(results)))
    if fovea is not None and len(folders) > 1:
        raise InputError(f"a fovea was given for {len(folders)} scans; give one result folder")
    sources = _moved_scans(scans)
    outcomes = []
    for folder in tqdm(folders, unit="scan", disable=None):
        with writing_to(folder.parent):
            try:
                measure_again(folder, facts=facts, scans=sources, report=report)
                outcomes.append(Outcome(folder, "done"))
            except Exception as error:
                outcomes.append(failure(folder, folder, error))
    for output_dir in {folder.parent for folder in folders}:
        if (output_dir / TABLE).is_file():
            own = [outcome for outcome in outcomes if outcome.folder.parent == output_dir]
            with writing_to(output_dir):
                write_table(output_dir, read_failures(output_dir) | failure_reasons(own))
    if failure_reasons(outcomes):
        raise ScansFailedError(outcomes)
    return outcomes


def load_result(folder: str | Path, *, scans: Paths = ()) -> Visit:
    """Read a scan with its segmentation, corrections included, and its measurements and maps."""
    return read_result(Path(folder).resolve(), scans=_moved_scans(scans)).visit


def compare(results: Paths, output_dir: str | Path, *, scans: Paths = ()) -> Path:
    """Write ``comparison.html`` and ``comparison.json``, and return the former's path.

    Args:
        results: The result folders of one eye's visits, the baseline first.
        scans: Where the scans are now, if they have moved.
    """
    from monai_ext.report.comparison import render_comparison

    sources = _moved_scans(scans)
    stored = [
        read_result(folder, scans=sources) for folder in _result_folders(results, one_each=True)
    ]
    visits = [result.visit for result in stored]
    if len({visit.name for visit in visits}) < len(visits):
        visits = [visit._replace(name=f"{n}. {visit.name}") for n, visit in enumerate(visits, 1)]
    weights = [result.provenance.recipe.weights_sha256 for result in stored]
    if len(set(weights)) > 1:
        visits = [
            visit._replace(measurements=visit.measurements.flagged(DIFFERENT_WEIGHTS))
            for visit in visits
        ]
    comparison = compare_visits(visits)
    page = Path(output_dir) / "comparison.html"
    with writing_to(page.parent):
        write_at_once(page, render_comparison(comparison))
        write_json(page.with_suffix(".json"), {"weights_sha256": weights, **comparison.to_json()})
    return page


def demo(output_dir: str | Path) -> list[Outcome]:
    """Simulate an eye with edema as ``simulated_eye.nii.gz``, and segment it like any scan."""
    from monai_ext.simulator.eye import simulate_eye

    scan = simulate_eye(shape=DEMO_SHAPE, spacing=DEMO_SPACING, lesions=("IRF", "SRF")).scan
    path = Path(output_dir) / "simulated_eye.nii.gz"
    with writing_to(path.parent):
        write_label_map(path, scan.image, scan.geometry)
    return segment(path, output_dir, eye=scan.geometry.eye, first_bscan=scan.geometry.first_bscan)


def _as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]


def _moved_scans(scans: Paths) -> list[ScanSource]:
    return find_scans(paths) if (paths := _as_paths(scans)) else []


def _result_folders(results: Paths, *, one_each: bool = False) -> list[Path]:
    folders = []
    for path in _as_paths(results):
        found = [path] if is_result(path) else find_results(path)
        if not found:
            raise InputError(
                f"{path}: holds no results; give a folder that 'retinaseg segment' wrote"
            )
        if one_each and len(found) > 1:
            raise InputError(
                f"{path}: holds {len(found)} results; name each visit's folder in order"
            )
        folders += [folder.resolve() for folder in found]
    return folders
