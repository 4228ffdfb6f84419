"""The ``retinaseg`` command: parse, call one function, print.

Nothing heavy is imported until a command runs, so that ``--help`` and usage errors are instant.
"""

import argparse
import gc
import io
import json
import math
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import monai_ext
from monai_ext.errors import InputError

if TYPE_CHECKING:
    from monai_ext.cohort.outcome import Outcome

EXIT_FAILED, EXIT_INTERRUPTED = 1, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack µ, or a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    options = vars(parser.parse_args(argv))
    if options.get("spacing_um") and len(options["spacing_um"]) not in (2, 3):
        parser.error("--spacing-um takes AXIAL LATERAL and optionally BSCAN")
    if device := options.pop("device", None):
        # Every network that the command loads follows it, also in the processes that it starts.
        os.environ["RETINASEG_DEVICE"] = device
    try:
        options.pop("run")(**options)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_FAILED
    except KeyboardInterrupt:
        print("interrupted; run the same command to continue", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0


def build_parser() -> argparse.ArgumentParser:
    """Each command's `run` default is called with its other options as keywords."""
    parser = argparse.ArgumentParser(
        prog="retinaseg",
        description="Layers, lesions and measurements from retinal OCT. For research use only.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {monai_ext.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, run: Any) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        return subparser

    demo = command("demo", "segment a simulated eye", _demo)
    _add_output(demo)

    segment = command("segment", "segment and measure scans", _segment)
    scans = segment.add_mutually_exclusive_group(required=True)
    scans.add_argument(
        "inputs", nargs="*", default=(), metavar="INPUT", help="a scan or a folder of scans"
    )
    scans.add_argument(
        "--manifest", metavar="FILE", help="a CSV or .xlsx table of scans, patients and visits"
    )
    _add_output(segment)
    _add_bundle(segment, "sd_retinanet (default), fluid_3d or a bundle's folder")
    segment.add_argument(
        "--lesion-bundle", metavar="NAME_OR_DIR", help="take lesions from this bundle instead"
    )
    segment.add_argument(
        "--dicom-seg",
        action="store_true",
        help="also write a DICOM Segmentation and a structured report for DICOM scans",
    )
    _add_measurement_options(segment)

    inspect = command("inspect", "show what scans would be found, without a model", _inspect)
    inspect.add_argument("inputs", nargs="+", metavar="INPUT", help="a scan or a folder of scans")

    manifest = command("manifest", "draft a study's manifest from a folder tree", _manifest)
    manifest.add_argument("folder", metavar="FOLDER", help="scans, in a folder for each patient")
    manifest.add_argument("-o", "--output", required=True, metavar="FILE", help="the CSV to write")
    manifest.add_argument(
        "--from-headers",
        action="store_true",
        help="copy patient IDs, dates and eyes from the scans' headers",
    )

    measure = command("measure", "measure again from corrected label maps", _measure)
    measure.add_argument(
        "results", nargs="+", metavar="RESULT", help="a scan's result folder, or a cohort's"
    )
    measure.add_argument(
        "--labels", metavar="FOLDER", help="first take in what `retinaseg label` saved there"
    )
    _add_moved_scans(measure)
    _add_measurement_options(measure)

    nifti = command("nifti", "write scans beside their label maps, for ITK-SNAP", _nifti)
    nifti.add_argument(
        "results", nargs="+", metavar="RESULT", help="a scan's result folder, or a cohort's"
    )
    _add_moved_scans(nifti)

    review = command("review", "accept, reject and correct results in a browser", _review)
    review.add_argument("output_dir", metavar="OUT", help="a folder that 'segment' wrote")
    review.add_argument("--port", type=int, default=8600, metavar="N", help="default 8600")
    _add_moved_scans(review)

    compare = command("compare", "show the change between visits of one eye", _compare)
    compare.add_argument(
        "results", nargs="+", metavar="RESULT", help="each visit's result folder, baseline first"
    )
    _add_output(compare)
    _add_moved_scans(compare)
    compare.add_argument(
        "--same-eye",
        action="store_true",
        help="compare although the scans look like different eyes",
    )

    simulate = command("simulate", "write simulated scans and labels to practise on", _simulate)
    _add_output(simulate)
    simulate.add_argument("--eyes", type=int, default=14, metavar="N", help="default 14")
    simulate.add_argument("--graded", type=int, default=10, metavar="N", help="default 10")
    simulate.add_argument(
        "--study", action="store_true", help="write four visits of two eyes with wet AMD instead"
    )

    adapt = command("adapt", "fine-tune a model on your scans, with or without labels", _adapt)
    adapt.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a folder of scans, labelled scans or reviewed results, a spreadsheet or a data list",
    )
    adapt.add_argument(
        "-o", "--output", dest="output_dir", required=True, metavar="BUNDLE", help="a new folder"
    )
    adapt.add_argument(
        "--minutes",
        type=_positive_number,
        metavar="M",
        help="about how long it may take (default: the bundle's own schedule)",
    )
    _add_bundle(adapt, "the model to start from (default sd_retinanet)")

    datalist = command("datalist", "build and check a data list for training", _datalist)
    datalist.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a folder of labelled scans or results, a spreadsheet or a list",
    )
    datalist.add_argument("-o", "--output", required=True, metavar="FILE", help="the list to write")
    _add_bundle(datalist, "the bundle whose label scheme must be graded (default sd_retinanet)")
    datalist.add_argument("--folds", type=int, default=5, metavar="N", help="default 5")

    for name, summary, run in (
        ("copy", "copy a bundle out for training, or to upgrade its configs", _copy),
        ("export", "export a bundle's network to TorchScript and ONNX", _export),
    ):
        from_bundle = command(name, summary, run)
        from_bundle.add_argument("bundle", metavar="NAME_OR_DIR")
        _add_output(from_bundle)

    experiment = command("experiment", "train, score and compare configurations", _experiment)
    experiment.add_argument("experiment", metavar="NAME_OR_FILE", help="such as comparators")
    _add_output(experiment)
    experiment.add_argument("--dataset-dir", metavar="DATA", help="the folder that holds its data")
    experiment.add_argument("--seeds", nargs="+", type=int, metavar="N", help="in place of its own")
    experiment.add_argument(
        "--overlay",
        dest="overlays",
        action="append",
        default=[],
        metavar="FILE",
        help="a further config for every run; repeatable",
    )
    experiment.add_argument(
        "--set",
        dest="settings",
        action="append",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help="a setting for every run, such as epochs=70; repeatable",
    )

    mlflow = command("mlflow", "open a training run in the MLflow UI", _mlflow)
    mlflow.add_argument("run_dir", metavar="RUN", help="a run's or an experiment's output folder")
    mlflow.add_argument("--port", type=int, default=5000, metavar="N", help="default 5000")

    label = command("label", "correct and train from 3D Slicer, through MONAI Label", _label)
    label.add_argument("studies", metavar="STUDIES", help="scans, in a folder for each patient")
    label.add_argument("--port", type=int, default=8000, metavar="N", help="default 8000")
    label.add_argument(
        "-o",
        "--output",
        dest="output_dir",
        metavar="OUT",
        help="folder for labels and trained models (default STUDIES-labels)",
    )
    label.add_argument(
        "--bundle",
        dest="bundles",
        nargs="+",
        default=("sd_retinanet", "fluid_3d"),
        metavar="NAME_OR_DIR",
        help="the bundles to serve (default both shipped ones)",
    )

    check_gpu = command("check-gpu", "check a GPU's results against the CPU's", _check_gpu)
    check_gpu.add_argument(
        "words", nargs="*", metavar="WORD", help="run only the checks whose names hold one of these"
    )
    check_gpu.add_argument(
        "--device", dest="gpu", default="cuda", help="cuda (default), cuda:N, mps or cpu"
    )
    for runs_networks in (demo, segment, adapt, experiment, label):
        runs_networks.add_argument(
            "--device", help="auto (default: a GPU if one can run), cpu, cuda, cuda:N or mps"
        )
    return parser


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", dest="output_dir", required=True, metavar="OUT", help="output folder"
    )


def _add_bundle(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--bundle", default="sd_retinanet", metavar="NAME_OR_DIR", help=meaning)


def _add_moved_scans(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scans", nargs="+", default=(), metavar="INPUT", help="where the scans are, if moved"
    )


def _add_measurement_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-report", dest="report", action="store_false", help="skip report.html")
    facts = parser.add_argument_group(
        "facts about the scans",
        "They overrule the file of a single scan. For several, they fill in what a file lacks.",
    )
    facts.add_argument(
        "--spacing-um",
        nargs="+",
        type=_positive_number,
        metavar="UM",
        help="AXIAL LATERAL [BSCAN] spacing in micrometres",
    )
    facts.add_argument("--eye", type=str.upper, choices=("R", "L"), help="right or left")
    facts.add_argument(
        "--first-bscan",
        type=str.lower,
        choices=("superior", "inferior"),
        help="where B-scan 0 lies",
    )
    facts.add_argument(
        "--fovea",
        nargs=2,
        type=float,
        metavar=("ASCAN", "BSCAN"),
        help="the fovea of a single scan, counted from 0",
    )


def _positive_number(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number such as 3.87")


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not a setting such as epochs=70")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _load_monai() -> None:
    """The garbage collector would search its million objects while they load and again at exit."""
    if "monai" not in sys.modules:
        gc.disable()
        import_module("monai")
        gc.freeze()
        gc.enable()


def _demo(**options: Any) -> None:
    _load_monai()
    from monai_ext.flags.flag import as_argument

    _print_outcomes(monai_ext.demo(**options))
    print(f"to check and correct it: retinaseg review {as_argument(options['output_dir'])}")


def _segment(**options: Any) -> None:
    _load_monai()
    _print_outcomes(monai_ext.segment(**options))


def _inspect(**options: Any) -> None:
    from monai_ext.io.inspection import inspect

    inspect(**options)


def _manifest(**options: Any) -> None:
    from monai_ext.cohort.drafting import draft_manifest

    print(f"{draft_manifest(**options)}: check it, then give it to 'retinaseg segment --manifest'")


def _measure(labels: str | None, **options: Any) -> None:
    if labels:
        from monai_ext.api import result_folders
        from monai_ext.cohort.identity import ScanFinder
        from monai_ext.label_server.into_results import carry_labels

        folders, moved = result_folders(options["results"]), [*map(Path, options["scans"])]
        carried = carry_labels(Path(labels), folders, ScanFinder(moved))
        print(f"{len(carried)} of {len(folders)} scans have labels in {labels}")
    _print_outcomes(monai_ext.remeasure(**options))


def _nifti(**options: Any) -> None:
    from monai_ext.api import write_scans

    print(*write_scans(**options), sep="\n")


def _review(**options: Any) -> None:
    from monai_ext.review.serving import serve

    serve(**options)


def _compare(**options: Any) -> None:
    print(monai_ext.compare(**options))


def _simulate(output_dir: str, study: bool, **counts: int) -> None:
    from monai_ext.data.practice import write_practice_set, write_practice_study

    print(write_practice_study(output_dir) if study else write_practice_set(output_dir, **counts))


def _adapt(**options: Any) -> None:
    _load_monai()
    from monai_ext.adaptation.adapting import PAGE, adapt

    print(*adapt(**options), Path(options["output_dir"], PAGE), sep="\n")


def _datalist(bundle: str, **options: Any) -> None:
    from monai_ext.data.curation import build_datalist
    from monai_ext.inference.bundles import build, load_trained

    print(build_datalist(scheme=build(load_trained(bundle), "scheme"), **options))


def _copy(**options: Any) -> None:
    from monai_ext.inference.bundles import copy_bundle

    print(copy_bundle(**options))


def _export(**options: Any) -> None:
    from monai_ext.inference.export import export_bundle

    print(*export_bundle(**options), sep="\n")


def _experiment(settings: list[tuple[str, Any]], **options: Any) -> None:
    from monai_ext.experiments.runner import run_experiment

    print(run_experiment(settings=dict(settings), **options))


def _mlflow(**options: Any) -> None:
    from monai_ext.engines.tracking_store import serve_ui

    serve_ui(**options)


def _label(**options: Any) -> None:
    from monai_ext.label_server.serving import serve

    serve(**options)


def _check_gpu(**options: Any) -> None:
    from monai_ext.gpu_check.runner import check_gpu

    check_gpu(**options)


def _print_outcomes(outcomes: Sequence[Outcome]) -> None:
    from monai_ext.cohort.outcome import describe

    for line in describe(outcomes):
        print(line)
