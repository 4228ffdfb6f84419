"""The scheme of the wet AMD model, and a simulated B-scan on its working grid."""

from monai_ext.geometry import Spacing
from monai_ext.schemes import BOUNDARY_NAMES, LabelScheme
from monai_ext.simulator.eye import simulate_eye

SPACING_UM = (3.87, 22.66)
SCHEME = LabelScheme(
    [name for name in BOUNDARY_NAMES if name != "GCL/IPL"],
    {
        "IRF": ["ILM", "IS/OS"],
        "SRF": ["IS/OS", "IB-RPE"],
        "PED": ["OB-RPE", "BM"],
        "SHRM": ["ELM", "IB-RPE"],
        "drusen": ["IB-RPE", "BM"],
    },
)


def wet_bscan(seed):
    """A scan, its rows ``(S, W)`` and its masks ``(H, W)`` by class."""
    scan, truth = simulate_eye(shape=(288, 200, 1), spacing=Spacing(*SPACING_UM, 120), seed=seed)
    rows = {name: truth.boundaries[name][:, 0] for name in SCHEME.boundaries}
    return scan, rows, {name: grading.mask[..., 0] for name, grading in truth.lesions.items()}
