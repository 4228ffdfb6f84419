"""The manual's Python runs, page by page, on small simulated eyes."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from monai_ext import segment
from monai_ext.io.label_maps import write_label_map
from monai_ext.simulator.eye import simulate_eye

DOCS = Path(__file__).parents[2] / "docs"
SHAPE = (248, 128, 13)
EXAMPLES = {
    path.relative_to(DOCS).as_posix(): examples
    for path in sorted(DOCS.rglob("*.md"))
    if (examples := re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
    if path.name != "monai.md"  # tests/bundles/test_monai_parts.py runs these, and checks more.
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two visits of one eye, segmented as a study."""
    folder = tmp_path_factory.mktemp("examples")
    for name, severity in (("january", 1), ("april", 0.5)):
        scan = simulate_eye(shape=SHAPE, severity=severity, seed=16).scan
        write_label_map(folder / f"{name}.nii.gz", scan.image, scan.geometry)
    manifest = folder / "study.csv"
    manifest.write_text(
        "scan,patient,visit,date,eye\n"
        "january.nii.gz,P01,1,2024-01-08,R\napril.nii.gz,P01,2,2024-04-08,R\n"
    )
    segment(manifest=manifest, output_dir=folder / "out", report=False)
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setitem(simulate_eye.__kwdefaults__, "shape", SHAPE)
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    plt.switch_backend("agg")

    def run(examples):
        names = {}
        for example in examples:
            exec(example, names)
        return names

    yield run
    plt.close("all")


@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples_run_in_order(run, page):
    assert run(EXAMPLES[page]).keys() > {"__builtins__"}


def test_the_notebook_runs_and_is_stored_without_outputs(run):
    cells = json.loads((DOCS / "tutorials/simulated_eye.ipynb").read_bytes())["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in code)
    names = run("".join(cell["source"]) for cell in code)
    assert names["measurements"].lesions["PED"].volume_nl > 10
    assert names["error_um"] < 10
