import ast
import configparser
import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from monai_ext.cli import main
from monai_ext.errors import InputError
from monai_ext.networks.pretrained import load_timm_weights

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [
        ("onnx", ["export", "sd_retinanet"], "export"),
        ("sklearn.decomposition", ["experiment", "style"], "experiments"),
    ],
)
def test_a_command_names_its_missing_extra(missing, command, extra, monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, "monai_ext.experiments.plots", raising=False)
    assert main([*command, "-o", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f'pip install "retinaseg[{extra}]"' in line


def test_a_pretrained_encoder_names_its_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors.torch", None)
    with pytest.raises(InputError, match=r"\[pretrained\]"):
        load_timm_weights(None, "model.safetensors")


def test_every_imported_library_is_declared():
    def plain(name):
        return re.sub("[-_.]", "", re.match(r"[\w.-]+", name)[0]).lower()

    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    extras = [v for k, v in setup["options.extras_require"].items() if k not in ("test", "lint")]
    lines = "\n".join([setup["options"]["install_requires"], *extras, "monailabel"]).split("\n")
    declared = set(map(plain, filter(None, lines)))
    imported = set()
    for file in ROOT.glob("monai_ext/**/*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    owners = packages_distributions()
    libraries = imported - {"monai_ext", *sys.stdlib_module_names}
    assert not [n for n in libraries if declared.isdisjoint(map(plain, owners.get(n, [n])))]
