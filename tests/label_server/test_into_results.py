import numpy as np
import pytest

from monai_ext.cli import main
from monai_ext.cohort.corrections import save_correction
from monai_ext.cohort.result import read_result
from monai_ext.data.result_folders import graded_bscans
from monai_ext.label_server.saved_labels import SavedLabels
from monai_ext.label_server.served_model import Proposal
from monai_ext.label_server.studies import Studies
from monai_ext.label_server.workspace import open_workspace
from monai_ext.schemes import DUKE_BOUNDARIES, LabelScheme
from monai_ext.simulator.eye import PHANTOM_SCHEME
from tests.cohort.conftest import Cohort
from tests.cohort.fakes import VOXEL_NL

COARSE = LabelScheme(DUKE_BOUNDARIES, {"fluid": ("ILM", "IB-RPE")})


class Editor:
    """The model's result for the scan a, in a workspace that was made for `first_scheme`."""

    def __init__(self, root, first_scheme):
        self.cohort, workspace = Cohort(root, "ab"), root / "work"
        self.cohort.run()
        open_workspace(workspace, [first_scheme])
        self.segments = open_workspace(workspace, [PHANTOM_SCHEME])
        self.labels = SavedLabels(workspace, Studies(self.cohort.scans), self.segments)
        self.first = read_result(self.cohort.out / "a")
        shown = self.first.visit.segmentation
        self.labels.keep_proposal(self.first.source, Proposal(shown, None, "w"), self.first.scan)
        self.map = self.segments.flatten(shown)

    def raise_ilm(self, bscan):
        top = (self.map[..., bscan] > 0).argmax(axis=0)[5:15]
        for lift in (1, 2):
            self.map[top - lift, np.arange(5, 15), bscan] = 1

    def carry(self):
        self.labels.save(self.first.source, self.first.scan, self.map, self.segments.names)
        out, workspace = str(self.cohort.out), str(self.labels.workspace)
        assert main(["measure", out, "--labels", workspace, "--no-report"]) == 0
        return read_result(self.first.folder)


@pytest.mark.parametrize(("scheme", "segment"), [(PHANTOM_SCHEME, "IRF"), (COARSE, "fluid")])
def test_edits_reach_the_table_and_nothing_else_changes(tmp_path, scheme, segment):
    editor = Editor(tmp_path, scheme)
    before, old = editor.cohort.table(), editor.first.visit.segmentation
    editor.raise_ilm(2)
    row = round(float(old.rows[PHANTOM_SCHEME.boundaries.index("OPL/ONL"), 10, 3]))
    editor.map[row : row + 2, 8:13, 3] = editor.segments.values[segment]
    result = editor.carry()

    moved = result.visit.segmentation.rows - old.rows
    assert np.count_nonzero(moved) == 10
    np.testing.assert_allclose(moved[0, 5:15, 2], -2, atol=0.51)
    after = editor.cohort.table()
    gain_nl = float(after["a"]["IRF_volume_nl"]) - float(before["a"]["IRF_volume_nl"])
    assert gain_nl == pytest.approx(10 * VOXEL_NL, abs=0.01)
    assert after["a"]["SRF_volume_nl"] == before["a"]["SRF_volume_nl"]
    assert (after["a"]["review"], after["b"]) == ("corrected", before["b"])
    graded = {name: bscans for name, bscans in graded_bscans(result).items() if bscans}
    assert graded == {"layers": [2], "IRF": [3], "SRF": [3]}


def test_a_later_correction_outlasts_the_labels_that_were_carried_before(tmp_path):
    editor = Editor(tmp_path, PHANTOM_SCHEME)
    editor.raise_ilm(2)
    undone = save_correction(editor.carry(), rows=editor.first.visit.segmentation.rows)
    assert editor.carry().provenance.history == undone.provenance.history
    editor.raise_ilm(9)
    editor.map[0, :2, 11] = [editor.segments.values[f"checked {n}"] for n in ("layers", "lesions")]
    result = editor.carry()
    moved = result.visit.segmentation.rows != editor.first.visit.segmentation.rows
    assert np.flatnonzero(moved.any(axis=(0, 1))).tolist() == [9]
    assert result.provenance.latest.checked_bscans == [11]


def test_a_folder_without_labels_for_these_results_is_refused(tmp_path, capsys):
    editor = Editor(tmp_path, PHANTOM_SCHEME)
    for folder, message in (("scans", "is no folder of"), ("work", "holds no label for")):
        assert main(["measure", str(editor.cohort.out), "--labels", str(tmp_path / folder)]) == 1
        assert message in capsys.readouterr().err
