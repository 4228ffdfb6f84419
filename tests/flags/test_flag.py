import re
import shlex
from pathlib import Path

import pytest

from monai_ext.cli import build_parser
from monai_ext.flags.measurements import COLUMNS_EXCLUDED, EYE_UNKNOWN, LOW_CONFIDENCE


def test_a_flag_is_known_by_its_code_and_keeps_its_data():
    flag = COLUMNS_EXCLUDED(share=0.25)
    assert flag.data == {"share": 0.25}
    assert str(flag).startswith("columns_excluded: 25% of")
    assert COLUMNS_EXCLUDED.among([flag])
    assert not LOW_CONFIDENCE.among([flag])


@pytest.mark.parametrize("folder", ["a", "it's $(x); {y}", "-o", Path("/out/two words")])
def test_the_remedy_is_a_command_for_that_folder(folder):
    program, *arguments = shlex.split(re.search("`(.*)`", EYE_UNKNOWN.text(folder))[1])
    options = build_parser().parse_args(arguments)
    assert (program, Path(*options.results), options.eye) == ("retinaseg", Path(folder), "R")
