"""What an output folder remembers beside its results, in a hidden file."""

import csv
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from monai_ext.cohort.provenance import file_sha256
from monai_ext.errors import FileInUseError
from monai_ext.io.atomic import move, replacing, set_aside, staging, write_at_once

LEDGER = ".retinaseg.json"
TABLE = "measurements.csv"
CHANGES = "changes.csv"
INDEX = "index.html"
PASSED_OVER = "passed_over.csv"


class Failure(NamedTuple):
    """Why a scan has no current result. The other fields are as in `Provenance`."""

    reason: str
    source: str
    series: int | None = None
    keys: Mapping[str, str] = {}

    @property
    def lasts(self) -> bool:
        """Whether later runs keep its row. That of a mistyped or removed file goes."""
        return Path(self.source).exists()


@dataclass
class Ledger:
    """Read and change this only under the output folder's write lock.

    Attributes:
        failures: By the scan's name.
        passed_over: The reason for each path among the inputs that is part of no scan.
        written: The hashes that each of our tables and pages can have unless a user changed it.
        listed: The scans' names in the order in which manifests have listed them.
        comparisons: By the scan in whose folder an eye's comparison lies, a hash of what it shows.
    """

    output_dir: Path
    failures: dict[str, Failure] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)
    written: dict[str, list[str]] = field(default_factory=dict)
    listed: list[str] = field(default_factory=list)
    comparisons: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, output_dir: Path) -> Ledger:
        """Without the file nothing is lost: tables are set aside, and failures are in them."""
        try:
            content = json.loads((output_dir / LEDGER).read_bytes())
            failures = {name: Failure(*one) for name, one in content.pop("failures").items()}
            return cls(output_dir, failures, **content)
        except FileNotFoundError, ValueError, LookupError, TypeError, AttributeError:
            return cls(output_dir, _failures_in_table(output_dir))

    def list_in_order(self, names: Sequence[str]) -> None:
        """Put a manifest's scans in its order, in the places that they have or else at the end."""
        places, wanted, arriving = dict.fromkeys([*self.listed, *names]), set(names), iter(names)
        self.listed = [next(arriving) if name in wanted else name for name in places]

    def write(self, texts: Mapping[str, str | None]) -> None:
        """Save this, and write or remove the named files. What a user changed is set aside."""
        contents = {
            name: text and text.encode(errors="backslashreplace") for name, text in texts.items()
        }
        outdated = []
        for name, content in contents.items():
            path = self.output_dir / name
            old = file_sha256(path) if path.is_file() else None
            new = hashlib.sha256(content).hexdigest() if content else None
            ours = old in self.written.get(name, ())
            if not ours and new and old == new:
                self.written[name] = [new]
            if old == new or not (new or ours):
                continue
            if path.exists() and not ours:
                set_aside(path)
            # Both count, since a kill may come between saving this and writing the file.
            self.written[name] = [*filter(None, (old if ours else None, new))]
            outdated.append(name)
        state = {key: value for key, value in vars(self).items() if key != "output_dir"}
        write_at_once(self.output_dir / LEDGER, json.dumps(state, indent=1, sort_keys=True))
        in_use = None
        for name in outdated:
            try:
                if content := contents[name]:
                    with replacing(self.output_dir / name) as partial:
                        partial.write_bytes(content)
                else:
                    with staging(path := self.output_dir / name) as doomed:
                        move(path, doomed / path.name)
            except FileInUseError as error:
                in_use = error  # The others are still written.
        if in_use:
            raise in_use


def _failures_in_table(output_dir: Path) -> dict[str, Failure]:
    """Those of scans without a folder. 0.1.0 named the file only at the start of the reason."""
    try:
        with (output_dir / TABLE).open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row.get("status") == "failed"]
        return {
            row["scan"]: Failure(
                row["reason"], str(Path(row["reason"].partition(": ")[0]).resolve())
            )
            for row in rows
            if Path(row["scan"]).name == row["scan"] and not (output_dir / row["scan"]).exists()
        }
    except OSError, ValueError, LookupError, TypeError, AttributeError, csv.Error:
        return {}
