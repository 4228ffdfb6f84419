import socket
import sys
from importlib.util import find_spec

import pytest

from monai_ext.cli import main

needs_monailabel = pytest.mark.skipif(not find_spec("monailabel"), reason="needs MONAI Label")


def refusal(capsys, *arguments):
    assert main(["label", *map(str, arguments)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_without_monai_label_one_line_says_how_to_install_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "monailabel", None)
    assert "pip install --no-deps monailabel==0.8.5" in refusal(capsys, tmp_path)


@needs_monailabel
def test_folders_are_checked_first(tmp_path, capsys):
    assert "is not a folder" in refusal(capsys, tmp_path / "absent")
    assert "overlaps the studies" in refusal(capsys, tmp_path, "-o", tmp_path / "labels")


@needs_monailabel
def test_a_taken_port_is_named(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is taken" in refusal(capsys, tmp_path, "--port", port)
