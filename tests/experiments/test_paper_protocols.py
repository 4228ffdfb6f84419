"""The protocols for sets that we do not hold, on simulated eyes saved in those sets' layouts."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from monai_ext.data.layouts import RETOUCH_VALUES
from monai_ext.experiments.protocol import SHIPPED, read_protocol
from monai_ext.experiments.runner import run_experiment
from monai_ext.schemes import DUKE_BOUNDARIES, HCMS_BOUNDARIES
from monai_ext.simulator.eye import simulate_eye
from tests.io.oct_files import write_metaimage, write_vol

SMALL = {
    "network_def#backbone": {
        "_target_": "monai_ext.networks.backbones.CompactUNet",
        "channels": [8, 8, 8],
        "depths": [0, 0, 0],
    },
    "affine#size": [64, 32],
    "streams": {"layers": 1, "lesions": 1},
    "epochs": 1,
    "steps_per_epoch": 1,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, eye = tmp_path_factory.mktemp("sets"), simulate_eye(shape=(128, 64, 3))
    image, boundaries = eye.scan.image, eye.annotation.boundaries
    reference = sum(eye.annotation.lesions[n].mask * np.uint8(v) for n, v in RETOUCH_VALUES.items())
    for number, device in enumerate(["Spectralis", "Cirrus", "Topcon"]):
        (folder := root / "retouch" / device / f"TRAIN00{number}").mkdir(parents=True)
        write_metaimage(folder / "oct.mhd", image)
        write_metaimage(folder / "reference.mhd", reference)
    (root / "hcms").mkdir()
    write_vol(root / "hcms" / "hc01_macula.vol", image)
    points = np.stack([boundaries[name] + 1 for name in HCMS_BOUNDARIES], axis=2)
    savemat(root / "hcms" / "hc01_macula.mat", {"bd_pts": points})
    (root / "duke-dme").mkdir()
    labels = {
        "manualLayers1": np.stack([boundaries[name] + 1 for name in DUKE_BOUNDARIES]),
        "manualFluid1": eye.annotation.grading_of("fluid").mask.astype(float),
    }
    for subject in range(1, 6):
        savemat(root / "duke-dme" / f"Subject_0{subject}.mat", {"images": image, **labels})
    return root


# Files smaller than Duke's get no spacing, and so no distances.
@pytest.mark.parametrize(
    ("name", "figures"),
    [("table_iii", {"Fluid Dice"}), ("leave_out_both", {"Cirrus IRF Dice", "Topcon PED Dice"})],
)
def test_every_method_is_trained_and_scored(data, tmp_path, name, figures):
    page = run_experiment(name, tmp_path, dataset_dir=data, settings=SMALL)
    scores = pd.read_csv(page.with_name("scores.csv")).dropna(subset="value")
    for method in read_protocol(SHIPPED / f"{name}.json").methods:
        assert figures <= set(scores.loc[scores["method"] == method, "figure"])
