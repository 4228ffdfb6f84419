import subprocess
import sys

import pytest

from monai_ext.io.atomic import replacing, set_aside, write_at_once


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_failed_write_changes_nothing(tmp_path):
    write_at_once(tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a.txt") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert (names_in(tmp_path), (tmp_path / "a.txt").read_text()) == (["a.txt"], "old")


def test_the_next_write_removes_what_a_killed_one_left_and_spares_a_living_one(tmp_path):
    code = (
        "import os, pathlib, sys; from monai_ext.io.atomic import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])) as file: file.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "a.txt"]).returncode == 9
    assert len(names_in(tmp_path)) == 1
    with replacing(tmp_path / "b.txt") as partial:
        partial.write_text("b")
        write_at_once(tmp_path / "c.txt", "c")
    assert names_in(tmp_path) == ["b.txt", "c.txt"]


def test_files_set_aside_do_not_replace_each_other(tmp_path):
    for text in "ab":
        (tmp_path / "scan.nii.gz").write_text(text)
        set_aside(tmp_path / "scan.nii.gz")
    assert names_in(tmp_path) == ["scan.yours-1.nii.gz", "scan.yours-2.nii.gz"]
