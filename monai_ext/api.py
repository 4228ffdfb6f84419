"""What the ``retinaseg`` command does, from Python.

Example:
    >>> from monai_ext import load_result, segment
    >>> (outcome,) = segment("scan.nii.gz", "out", eye="R")
    >>> load_result(outcome.folder).measurements.central_subfield_thickness_um
"""

import filecmp
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tqdm import tqdm

from monai_ext.cohort.comparisons import compare_results, update_comparisons
from monai_ext.cohort.facts import Facts, ScanFacts, restated
from monai_ext.cohort.folder import COMPARISON, DICOM_SEG, find_results, is_result
from monai_ext.cohort.identity import ScanFinder
from monai_ext.cohort.outcome import Outcome, ScansFailedError, failure
from monai_ext.cohort.result import Result, read_measured, read_result
from monai_ext.cohort.table import update_tables
from monai_ext.cohort.writing import as_json, write_result
from monai_ext.errors import InputError, writing_to
from monai_ext.geometry import Eye, Spacing
from monai_ext.io.atomic import replacing, set_aside, write_at_once
from monai_ext.io.label_maps import write_label_map
from monai_ext.measurements.change import Visit
from monai_ext.measurements.quality import screen
from monai_ext.measurements.summary import measure
from monai_ext.report.comparison import render_comparison

if TYPE_CHECKING:
    from eyepy import EyeVolume

Paths = str | Path | Sequence[str | Path]

DEMO_SHAPE = (496, 512, 49)
DEMO_SPACING = Spacing(axial_um=3.87, lateral_um=11.72, bscan_um=125.0)


def segment(
    inputs: Paths = (),
    output_dir: str | Path = "out",
    *,
    manifest: str | Path | None = None,
    bundle: str | Path = "sd_retinanet",
    lesion_bundle: str | Path | None = None,
    spacing_um: Sequence[float] | None = None,
    eye: Eye | None = None,
    first_bscan: Literal["superior", "inferior"] | None = None,
    fovea: Sequence[float] | None = None,
    report: bool = True,
    dicom_seg: bool = False,
    device: str | None = None,
) -> list[Outcome]:
    """Segment and measure scans into a folder each, and tabulate them in ``measurements.csv``.

    Args:
        inputs: Scans, or folders of scans.
        output_dir: Where the result folders, the tables and the study's page go.
        manifest: In place of `inputs`, a table that lists scans with their patients and visits.
        bundle: A shipped bundle's name, or any bundle's folder.
        lesion_bundle: Another bundle, from which to take the lesions.
        spacing_um: Axial, lateral and optionally B-scan spacing. Like `eye` and `first_bscan`,
            it overrules the file of a single scan, and for several fills in what is missing.
        eye: ``"R"`` or ``"L"``.
        first_bscan: The end of the raster at which B-scan 0 lies.
        fovea: The zero-based A-scan and B-scan of a single scan's fovea.
        report: Whether each scan gets a ``report.html``.
        dicom_seg: Whether DICOM sources also get a DICOM Segmentation and structured report.
        device: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``. By default a GPU if one can run.

    Returns:
        One `Outcome` for each scan, with its result folder.

    Raises:
        ScansFailedError: If any scan failed, after the others are done. It holds the `outcomes`.
        InputError: If nothing can be done.
    """
    from monai_ext.inference.bundles import build, find_bundle, load_bundle

    if manifest is not None and _as_paths(inputs):
        raise InputError("give either scans or a manifest that lists them, not both")
    # Paths go in as Path: a config would evaluate a string that starts with $ or @.
    parser = load_bundle(
        bundle,
        dataset_dir=_as_paths(inputs),
        manifest=None if manifest is None else Path(manifest),
        output_dir=Path(output_dir),
        lesion_bundle=None if lesion_bundle is None else find_bundle(lesion_bundle),
        report=report,
        dicom_seg=dicom_seg,
        device=device,
        **vars(ScanFacts(spacing_um, eye, first_bscan, fovea)),
    )
    runner = build(parser, "evaluator")
    runner.run()
    return runner.outcomes


def segment_array(
    image: Any,
    spacing_um: Sequence[float] | None = None,
    eye: Eye | None = None,
    *,
    bundle: str | Path = "sd_retinanet",
    device: str | None = None,
) -> Visit:
    """Segment and measure a B-scan ``(H, W)`` or a volume ``(H, W, D)``, writing nothing.

    Args:
        image: An array or tensor of any real type; see `scan_from_array`.
        spacing_um: Axial, lateral and optionally B-scan spacing.
        eye: With `bundle` and `device`, as in `segment`.

    Returns:
        The scan with its segmentation and measurements.
    """
    from monai_ext.inference.bundles import load_segmenter
    from monai_ext.io.arrays import scan_from_array

    scan = scan_from_array(image, spacing_um=spacing_um, eye=eye)
    segmentation, quality = screen(scan, load_segmenter(bundle, device=device)(scan))
    return Visit("array", scan, segmentation, measure(scan, segmentation, quality=quality))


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

    Returns:
        One `Outcome` for each result.
    """
    facts = ScanFacts(spacing_um, eye, first_bscan, fovea)
    folders = list(dict.fromkeys(result_folders(results)))
    if fovea is not None and len(folders) > 1:
        raise InputError(f"a fovea was given for {len(folders)} scans; give one result folder")
    said, finder = (
        facts.said("correction", overrule=len(folders) == 1),
        ScanFinder(_as_paths(scans)),
    )
    outcomes = []
    for folder in tqdm(folders, unit="scan", disable=None):
        with writing_to(folder.parent):
            try:
                outcomes.append(_measure_again(read_result(folder, finder), said, report=report))
            except Exception as error:
                outcomes.append(failure(folder, folder, error))
    for output_dir in {folder.parent for folder in folders}:
        update_tables(output_dir)
        if report:
            update_comparisons(output_dir, {folder.name for folder in folders})
    if any(outcome.status == "failed" for outcome in outcomes):
        raise ScansFailedError(outcomes, tabulated=False)
    return outcomes


def write_scans(results: Paths, *, scans: Paths = ()) -> list[Path]:
    """Write each result's scan into its folder as ``scan.nii.gz``, on its label maps' grid."""
    finder, paths = ScanFinder(_as_paths(scans)), []
    for folder in result_folders(results):
        scan, path = read_result(folder, finder).scan, folder / "scan.nii.gz"
        with writing_to(folder), replacing(path) as partial:
            write_label_map(partial, scan.image, scan.geometry)
            if path.exists() and not filecmp.cmp(path, partial, shallow=False):
                set_aside(path)
        paths.append(path)
    return paths


def load_result(folder: str | Path, *, scans: Paths = ()) -> Visit:
    """Read a result folder, with any corrections.

    Args:
        scans: Where the scan is now, if it has moved.

    Returns:
        The scan with its segmentation, and its measurements and maps.
    """
    return read_result(Path(folder).resolve(), ScanFinder(_as_paths(scans))).visit


def to_eyepy(result: Visit | str | Path) -> "EyeVolume":  # noqa: UP037 (help() would look it up)
    """Hand a result to eyepy.

    Args:
        result: From `load_result` or `segment_array`, or a result folder.

    Returns:
        An eyepy volume with the boundaries and lesions.
    """
    from monai_ext.io.eyepy_volume import eyepy_volume

    visit = load_result(result) if isinstance(result, str | Path) else result
    return eyepy_volume(visit.scan, visit.segmentation, visit.measurements.quality.valid)


def compare(
    results: Paths, output_dir: str | Path, *, scans: Paths = (), same_eye: bool = False
) -> Path:
    """Write ``comparison.html`` and ``comparison.json``.

    Args:
        results: The result folders of one eye's visits, the baseline first.
        scans: Where the scans are now, if they have moved.
        same_eye: Compare even if the scans look like those of different eyes.

    Returns:
        The path of the page.
    """
    stored = read_measured(result_folders(results, one_each=True), ScanFinder(_as_paths(scans)))
    comparison = compare_results(stored, same_eye=same_eye)
    weights = [result.provenance.recipe.weights_sha256 for result in stored]
    page = Path(output_dir) / COMPARISON
    texts = {
        page: render_comparison(comparison),
        page.with_suffix(".json"): as_json({"weights_sha256": weights, **comparison.to_json()}),
    }
    with writing_to(page.parent):
        for path, text in texts.items():
            if path.exists() and not (path.is_file() and b"retinaseg" in path.read_bytes()):
                set_aside(path)
            write_at_once(path, text)
    return page


def demo(output_dir: str | Path, *, device: str | None = None) -> list[Outcome]:
    """Simulate an eye with wet AMD as ``simulated_eye.nii.gz``, and segment it like any scan."""
    from monai_ext.simulator.eye import simulate_eye

    scan = simulate_eye(shape=DEMO_SHAPE, spacing=DEMO_SPACING, seed=16).scan
    path = Path(output_dir) / "simulated_eye.nii.gz"
    with writing_to(path.parent), replacing(path) as partial:
        write_label_map(partial, scan.image, scan.geometry)
        if path.exists() and not filecmp.cmp(path, partial, shallow=False):
            set_aside(path)
    eye, first_bscan = scan.geometry.eye, scan.geometry.first_bscan
    return segment(path, output_dir, eye=eye, first_bscan=first_bscan, device=device)


def _as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]


def _measure_again(result: Result, said: Facts, *, report: bool) -> Outcome:
    facts = restated(result.provenance.latest.facts, said, result.source)
    result = result.revised(tool="measure", facts=facts)
    write_result(result, report=report, dicom_seg=DICOM_SEG in result.provenance.files)
    return Outcome(result.folder, "done", flags=result.visit.measurements.flags)


def result_folders(results: Paths, *, one_each: bool = False) -> list[Path]:
    """The result folders among `results`, and in those that are cohorts."""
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
