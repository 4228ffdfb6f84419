"""Move what version 0.1.0 saved for E2E scans, which it showed unregistered, onto today's."""

from pathlib import Path

import numpy as np

from monai_ext.io.guards import naming_failures
from monai_ext.io.label_maps import read_label_map
from monai_ext.io.readers.spectralis_e2e import register_labels, registrations
from monai_ext.io.source import ScanSource
from monai_ext.label_server.saved_labels import SavedLabels, is_unregistered
from monai_ext.volume import Annotation, LesionGrading


def upgrade_saves(labels: SavedLabels) -> None:
    """Add a registered save after each such scan's latest. The earlier ones stay as they are."""
    for name, save in labels.newest().items():
        source = labels.studies.source(name)
        if is_unregistered(source, save):
            with naming_failures(save):
                _register_save(labels, source, save)


def _register_save(labels: SavedLabels, source: ScanSource, save: Path) -> None:
    scan, old = labels.entry(source, save).case().load()
    for path in labels.proposals(source):
        if "-" not in path.name:  # Later versions put their number after the weights' hash.
            proposal = register_labels(source, read_label_map(path, scan.geometry))
            labels.keep_proposed_map(source, f"moved-{path.name.partition('.')[0]}", proposal, scan)
    moves = registrations(source)
    boundaries = {
        name: np.array([move.move_rows(rows[:, index]) for index, move in enumerate(moves)]).T
        for name, rows in old.boundaries.items()
    }
    lesions = {
        name: LesionGrading(register_labels(source, mask.astype(np.uint8)) > 0, graded)
        for name, (mask, graded) in old.lesions.items()
    }
    submitted = register_labels(source, labels.latest(source, scan))
    labels.add_save(source, scan, submitted, Annotation(boundaries, lesions))
