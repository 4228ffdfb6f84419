"""Cases from public data sets as they are distributed."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_ext.data.cases import BoundaryFile, Case, DukeCase, FileCase, MaskFile
from monai_ext.data.layouts import read_folder
from monai_ext.errors import InputError
from monai_ext.schemes import COARSE_LABELS, HCMS_BOUNDARIES, LESION_UNIONS

WET_SCAN_WEIGHT = 3.0
CIRRUS_HEALTHY = "acontrol"
# Smaller patches are specks within the retina.
SMALLEST_PATCH_PX = 300
# The values of Koshaev's outlines.
KERMANY_OUTLINES = {"IRF": [1], "SRF": [2], "elevation": [3, 4]}
KERMANY_RPE_ELEVATION = [3]
NO_LESION = (*LESION_UNIONS["fluid"], *COARSE_LABELS["elevation"])


def duke_cases(
    folder: str | Path, *, subjects: Sequence[int], graders: Sequence[int] = (1,)
) -> list[Case]:
    """One case for each subject and grader of the Duke DME set.

    They count as free of drusen, PED and SHRM, since their graded RPE band is flat and thin.
    """
    return [
        DukeCase(
            patient=f"duke-{subject}",
            scan=Path(folder, f"Subject_{subject:02}.mat"),
            grader=grader,
            absent=COARSE_LABELS["elevation"],
        )
        for subject in subjects
        for grader in graders
    ]


def cirrus_cases(
    folder: str | Path,
    *,
    folds: Sequence[int] = (0, 1, 2, 3),
    training: bool = False,
    weight: float = 1.0,
    amd: bool = True,
) -> list[Case]:
    """The B-scans of Padilla-Pantoja et al. (2022). Their fluid is the union of two masks.

    In training their cysts are IRF and their drusen are drusen or PED. In AMD their large patches
    of fluid are SRF, and those of hyperreflective tissue SHRM. Each of these masks may miss some.

    Args:
        folder: Holds ``index.csv``, ``images``, ``cyst``, ``fluid``, ``drusen`` and
            ``hyperreflective``.
        folds: Acquisition days, which stand in for patients, are dealt into four folds.
        training: Draw scans with fluid more often, take eyes without AMD to have no PED, and
            distrust empty fluid masks on scans without a diagnosis, many of which show cysts.
        amd: False leaves out the eyes that have AMD or no diagnosis.
    """
    rows = _index(folder, "Cirrus edema")
    days = sorted({int(row["group"]) for row in rows})
    chosen = [row for row in rows if days.index(int(row["group"])) % 4 in folds]
    if not amd:
        chosen = [row for row in chosen if row["diagnosis"] and "amd" not in row["diagnosis"]]
    return [_cirrus_case(Path(folder), row, training=training, weight=weight) for row in chosen]


def _index(folder: str | Path, name: str) -> list[dict[str, str]]:
    index = Path(folder, "index.csv")
    if not index.is_file():
        raise InputError(f"{index}: no such file; give the folder of the {name} set")
    return list(csv.DictReader(index.read_text(encoding="utf-8-sig").splitlines()))


def _cirrus_case(folder: Path, row: Mapping[str, str], *, training: bool, weight: float) -> Case:
    def masks(*kinds: str, smallest_px: int = 0) -> list[MaskFile]:
        paths = (folder / kind / f"{row['id']}.png" for kind in kinds if row[f"{kind}_px"])
        return [MaskFile(path, smallest_px=smallest_px) for path in paths]

    fluid, diagnosis = masks("cyst", "fluid"), row["diagnosis"]
    wet = int(row["cyst_px"] or 0) + int(row["fluid_px"] or 0) > 0
    complete = len(fluid) == 2 and (wet or bool(diagnosis) or not training)
    lesions, incomplete = {"fluid": fluid if complete else []}, {}
    absent: Sequence[str] = ()
    if not training:
        lesions["drusen"] = masks("drusen")
    elif diagnosis == CIRRUS_HEALTHY:
        absent = NO_LESION
    else:
        incomplete = {"fluid": fluid, "IRF": masks("cyst"), "RPE elevation": masks("drusen")}
        if "amd" in diagnosis:
            incomplete["SHRM"] = masks("hyperreflective", smallest_px=SMALLEST_PATCH_PX)
            incomplete["SRF"] = masks("fluid", smallest_px=SMALLEST_PATCH_PX)
        elif diagnosis and not int(row["drusen_px"] or 0):
            absent = COARSE_LABELS["RPE elevation"]
    return FileCase(
        patient=f"cirrus-{row['group']}",
        scan=folder / "images" / f"{row['id']}.jpg",
        lesions={name: files for name, files in lesions.items() if files},
        incomplete={name: files for name, files in incomplete.items() if files},
        absent=absent,
        weight=weight * (WET_SCAN_WEIGHT if training and wet else 1),
    )


def kermany_cases(
    folder: str | Path, *, test: bool = False, weights: Mapping[str, float] | None = None
) -> list[Case]:
    """B-scans of Kermany et al. (2018), with Koshaev's (2025) outlines if the folder has them.

    In training, a healthy eye has no lesion. The outlines do not part PED, SHRM and drusen.

    Args:
        folder: Holds ``index.csv``, ``images`` and perhaps ``labels``.
        test: Take the patients whose number leaves 1 when divided by 4, in place of all others.
        weights: How often the scans of each diagnosis are drawn.
    """
    cases: list[Case] = []
    for row in _index(folder, "Kermany"):
        if (int(row["patient"] or 0) % 4 == 1) != test:
            continue
        outline = Path(folder, "labels", f"{row['id']}.png")
        outlined = outline.parent.is_dir()
        lesions = {name: [MaskFile(outline, values)] for name, values in KERMANY_OUTLINES.items()}
        finer = {"RPE elevation": [MaskFile(outline, KERMANY_RPE_ELEVATION)]}
        case = FileCase(
            patient=f"kermany-{row['patient'] or 'unnumbered'}",
            scan=Path(folder, "images", f"{row['id']}.jpg"),
            lesions=lesions if outlined else {},
            incomplete=finer if outlined else {},
            absent=NO_LESION if row["diagnosis"] == "NORMAL" and not test else (),
            diagnosis=row["diagnosis"],
            weight=(weights or {}).get(row["diagnosis"], 1.0),
        )
        cases.append(case)
    return cases


def nr206_cases(folder: str | Path, *, scans: Sequence[int], weight: float = 1.0) -> list[Case]:
    """Healthy Cirrus B-scans with the layers of He et al. (2023), among them the ELM.

    Their RPE begins right under the ellipsoid zone, well above Duke's, so IB-RPE is left out.
    """
    return [
        FileCase(
            patient=f"nr206-{number}",
            scan=Path(folder, "images", f"NORMAL{number}.png"),
            boundaries=BoundaryFile(
                Path(folder, "labels", f"NORMAL{number}.png"),
                HCMS_BOUNDARIES,
                ignored=["IB-RPE"],
            ),
            absent=NO_LESION,
            weight=weight,
        )
        for number in scans
    ]


def hcms_cases(folder: str | Path) -> list[Case]:
    """The 35 volumes of the Johns Hopkins HCMS set, graded for nine boundaries."""
    return [entry.case() for entry in read_folder(Path(folder))]


def retouch_cases(folder: str | Path, *, devices: Sequence[str], every: int = 1) -> list[Case]:
    """RETOUCH's graded volumes, whose folders are named after their device.

    Args:
        devices: Any of ``"Spectralis"``, ``"Cirrus"`` and ``"Topcon"``.
        every: 2 takes half of each device's volumes.
    """
    graded, cases = [entry for entry in read_folder(Path(folder)) if entry.lesions], []
    for device in devices:
        own = [entry for entry in graded if device.lower() in entry.scan.parts[-3].lower()]
        if not own:
            raise InputError(f"{folder}: no graded volume lies in a folder named after {device}")
        cases += [entry.case() for entry in own[::every]]
    return cases
