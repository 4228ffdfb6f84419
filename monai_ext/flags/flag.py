"""The flag type, and the command that settles a flag."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

# What a scan must be or give for a flag to matter: several B-scans side by side, or a grid.
Scope = Literal["scan", "raster", "grid"]
# A result folder's path, or as a string its name. Stored files use the name, so they can be moved.
Folder = PurePath | str


class Remedy(NamedTuple):
    """What the `options` of ``retinaseg measure`` achieve. Both may name the flag's data."""

    purpose: str
    options: str = ""

    def command(self, data: Mapping[str, Any], folder: Folder | None) -> str:
        """What to run for the result in `folder`."""
        target = "RESULT" if folder is None else as_argument(str(folder))
        return f"retinaseg measure {target} {self.options.format_map(data)}".rstrip()

    def sentence(self, data: Mapping[str, Any], folder: Folder | None) -> str:
        """The `command` in backticks, with what it is for and where to run it."""
        where = " in the output folder" if isinstance(folder, str) else ""
        return f"To {self.purpose.format_map(data)}, run `{self.command(data, folder)}`{where}."


@dataclass(frozen=True)
class Flag:
    """One finding about a scan. Behaviour may depend on its `code` and `data`, never on its words.

    Attributes:
        wording: Whole sentences, as a format string over `data`.
        scope: Measurements leave the flag out where this does not apply.
    """

    code: str
    wording: str = field(repr=False)
    remedy: Remedy | None = field(default=None, repr=False)
    scope: Scope = field(default="scan", repr=False)
    data: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __call__(self, **data: Any) -> Flag:
        """This flag with the values that its wording names."""
        return replace(self, data=data)

    def __str__(self) -> str:
        return self.text()

    def among(self, flags: Iterable[Flag]) -> bool:
        """Whether one of `flags` has this code, whatever its data."""
        return any(flag.code == self.code for flag in flags)

    def sentence(self, folder: Folder | None = None) -> str:
        """What was found, and what to do about it for the result in `folder`."""
        finding = self.wording.format_map(self.data)
        return f"{finding} {self.remedy.sentence(self.data, folder)}" if self.remedy else finding

    def text(self, folder: Folder | None = None) -> str:
        """The form that files hold: ``"code: A sentence."``."""
        return f"{self.code}: {self.sentence(folder)}"


def as_argument(path: str) -> str:
    """Write a path so that this system's shell passes it on as it is, and not as an option."""
    path = f".{os.sep}{path}" if path.startswith("-") else path
    return f'"{path}"' if os.name == "nt" else shlex.quote(path)
