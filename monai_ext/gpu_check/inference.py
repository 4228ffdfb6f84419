"""Checks of segmenting and of the teacher."""

import gc
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch

from monai_ext.geometry import Spacing
from monai_ext.gpu_check.finding import Difference, Finding
from monai_ext.gpu_check.setups import AXIAL_UM, CPU, timed, training_config
from monai_ext.inference.bundles import build, load_segmenter
from monai_ext.precision import forcing_dtype
from monai_ext.simulator.eye import simulate_eye
from monai_ext.volume import Scan, Segmentation

SHAPE, SPACING = (496, 512, 25), Spacing(AXIAL_UM, 11.7, 250.0)
# The mean shift of the boundaries in µm, and one minus the lesions' Dice.
EXACT_LIMITS, REDUCED_LIMITS = (0.01, 0.002), (0.3, 0.03)
# The teacher decides by thresholds what it is sure of, and so passes on small differences in full.
TEACHER_LIMITS = (0.3, 0.05)


def check_segmenting(bundle: str, dtype: torch.dtype, device: torch.device, _: Path) -> Finding:
    """Segment an eye that has every lesion, against the CPU's float32."""
    expected, cpu_seconds = _expected(bundle)
    is_reduced = dtype != torch.float32
    with forcing_dtype(dtype):
        segmenter = load_segmenter(bundle, device=device, amp=is_reduced)
        found, seconds = timed(lambda: segmenter(_scan()))
    limits = REDUCED_LIMITS if is_reduced else EXACT_LIMITS
    return Finding(_differences(found, expected, limits), cpu_seconds, seconds)


def check_full_memory(bundle: str, device: torch.device, _: Path) -> Finding:
    """A scan that does not fit into the GPU's memory must be segmented on the CPU."""
    segmenter = load_segmenter(bundle, device=device, amp=False)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_accumulated_memory_stats(device)
    torch.cuda.set_per_process_memory_fraction(0.0, device)
    try:
        found = segmenter(_scan())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)
    if not torch.cuda.memory_stats(device)["num_ooms"]:
        return Finding(error="the GPU's memory could not be made to run out")
    return Finding(_differences(found, _expected(bundle)[0], EXACT_LIMITS))


def check_teacher(device: torch.device, scratch: Path) -> Finding:
    """Have the shipped model label an ungraded eye, against the CPU's float32."""

    def teach(device: torch.device, cache: str) -> tuple[np.ndarray, np.ndarray, float]:
        config = training_config(
            "sd_retinanet",
            device=device,
            scratch=scratch / cache,
            teacher_bundle="sd_retinanet",
        )
        build(config, "teacher")
        began = time.perf_counter()
        ungraded = build(config, "prepared_cases")[-1]
        return np.array(ungraded.rows), ungraded.lesions > 127, time.perf_counter() - began

    with forcing_dtype(torch.float32):
        expected_rows, expected_marks, cpu_seconds = teach(CPU, "taught-on-cpu")
    rows, marks, seconds = teach(device, "taught-on-device")
    shift = float(np.nanmean(np.abs(rows - expected_rows))) * AXIAL_UM
    differences = [
        Difference("boundaries in µm", shift, TEACHER_LIMITS[0]),
        Difference("lesions", _disagreement(marks, expected_marks), TEACHER_LIMITS[1]),
    ]
    return Finding(differences, cpu_seconds, seconds)


@cache
def _scan() -> Scan:
    return simulate_eye(shape=SHAPE, spacing=SPACING).scan


@cache
def _expected(bundle: str) -> tuple[Segmentation, float]:
    segmenter = load_segmenter(bundle, device=CPU, amp=False)
    return timed(lambda: segmenter(_scan()))


def _differences(
    found: Segmentation, expected: Segmentation, limits: tuple[float, float]
) -> list[Difference]:
    lesions = Difference("lesions", _disagreement(found.lesions, expected.lesions), limits[1])
    if found.rows is None or expected.rows is None:
        return [lesions]
    shift = float(np.abs(found.rows - expected.rows).mean()) * AXIAL_UM
    return [Difference("boundaries in µm", shift, limits[0]), lesions]


def _disagreement(found: np.ndarray, expected: np.ndarray) -> float:
    """One minus the Dice of two label maps, pooled over their classes. NaN if both are empty."""
    shared = np.count_nonzero((found == expected) & (expected > 0))
    return float(1 - np.divide(2 * shared, np.count_nonzero(found) + np.count_nonzero(expected)))
