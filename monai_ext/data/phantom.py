"""Simulated eyes as cases to train and evaluate on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from monai_ext.data.cases import Case
from monai_ext.geometry import Spacing
from monai_ext.schemes import LAYERS
from monai_ext.simulator.eye import simulate_eye
from monai_ext.volume import Annotation, LesionGrading, Scan

__all__ = ["SimulatedCase", "simulate_eye", "simulated_cases"]

SIMULATED_LESIONS = ("IRF", "SRF", "PED", "SHRM")


@dataclass(frozen=True, kw_only=True)
class SimulatedCase(Case):
    """A simulated eye with a random choice of lesions, labelled exactly or not at all."""

    seed: int
    shape: tuple[int, ...]
    spacing: Spacing
    labelled: bool = True

    @property
    def name(self) -> str:
        return self.patient

    @property
    def graded_parts(self) -> set[str]:
        return {LAYERS, *SIMULATED_LESIONS} if self.labelled else set()

    def load(self) -> tuple[Scan, Annotation]:
        chances = np.random.default_rng(self.seed).random(4)
        lesions = np.array(SIMULATED_LESIONS)[chances < (0.7, 0.6, 0.5, 0.3)].tolist()
        height, width, depth = self.shape
        eye = simulate_eye(
            shape=(height, width, depth), spacing=self.spacing, lesions=lesions, seed=self.seed
        )
        if not self.labelled:
            return eye.scan, Annotation()
        nothing = LesionGrading(
            np.zeros(eye.scan.image.shape, dtype=bool), np.ones(depth, dtype=bool)
        )
        return eye.scan, replace(
            eye.annotation, lesions={**eye.annotation.lesions, "drusen": nothing}
        )


def simulated_cases(
    count: int,
    *,
    first_seed: int = 100,
    shape: Sequence[int] = (496, 512, 9),
    spacing_um: Sequence[float] = (3.87, 11.7, 250.0),
    labelled: bool = True,
    weight: float = 1.0,
) -> list[Case]:
    """Simulated eyes with consecutive seeds."""
    return [
        SimulatedCase(
            patient=f"simulated-{seed}",
            seed=seed,
            shape=tuple(shape),
            spacing=Spacing(*spacing_um),
            labelled=labelled,
            weight=weight,
        )
        for seed in range(first_seed, first_seed + count)
    ]
