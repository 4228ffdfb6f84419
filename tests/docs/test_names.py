"""The manual names only what exists, and all that a user meets. MkDocs checks its links."""

import json
import re
import shlex
from pathlib import Path

import pytest

import monai_ext
from monai_ext.cli import build_parser

ROOT = Path(__file__).parents[2]
PATTERNS = ("README.md", "CONTRIBUTING.md", "docs/**/*.md", "bundles/*/docs/*.md")
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for pattern in PATTERNS
    for path in sorted(ROOT.glob(pattern))
}
CONFIGS = [*ROOT.glob("bundles/*/configs/*.json")]
SOURCE = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("monai_ext/**/*.py"))
WRITTEN_BY_THE_READER = {"scheme.json", "mine.json", "datalist.json"}


def shell_commands(text):
    for block in re.findall(r"```(?:sh|powershell)\n(.*?)```", text, re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            yield from re.split(r" && |; ", line.partition(" # ")[0])


def first_column(text):
    return set(re.findall(r"`([^`]+)`", "".join(re.findall(r"(?m)^\|[^|]*", text))))


def section(page, heading):
    return PAGES[page].partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def settings():
    return {key for path in CONFIGS for key in json.loads(path.read_bytes())}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands_parse_and_its_configs_exist(page):
    for command in shell_commands(PAGES[page]):
        if found := re.search(r"(?:^|[ /])retinaseg (.*)", command):
            build_parser().parse_args(shlex.split(found[1]))
        elif "monai.bundle run" in command:
            overridden = set(re.findall(r" --(\w+)", command.partition(" run")[2]))
            assert overridden - {"config_file"} <= settings()
    known = {path.name for path in CONFIGS} | WRITTEN_BY_THE_READER
    named = set(re.findall(r"\w+\.json\b", PAGES[page]))
    assert not {name for name in named - known if name not in SOURCE}


def test_the_reference_has_every_command_and_option():
    (commands,) = build_parser()._subparsers._group_actions
    for name, parser in commands.choices.items():
        options = {action.option_strings[0] for action in parser._actions if action.option_strings}
        text = section("docs/reference/commands.md", name)
        shown = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))
        assert shown == options - {"-h"}, name


def test_the_reference_has_every_flag():
    codes = set(re.findall(r'\bFlag\(\s*"(\w+)"', re.sub(">>> .*", "", SOURCE)))
    assert first_column(PAGES["docs/reference/flags.md"]) == codes


def test_the_listed_settings_exist():
    listed = first_column(section("docs/reference/settings.md", "Settings"))
    assert {"epochs"} < listed <= settings()


def test_the_api_reference_has_the_top_level_functions():
    listed = re.findall(r"(?m)^::: monai_ext\.(\w+)$", PAGES["docs/reference/api.md"])
    assert sorted(listed) == sorted(monai_ext.__all__)


def test_the_citation_is_of_this_version():
    assert f"\nversion: {monai_ext.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
