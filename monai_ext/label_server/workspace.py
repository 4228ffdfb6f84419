"""The folder that holds all that the server keeps: labels, proposals, training runs and caches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from monai_ext.errors import InputError, writing_to
from monai_ext.io.atomic import write_at_once
from monai_ext.io.tables import naming_place
from monai_ext.label_server.segments import Segments
from monai_ext.schemes import LabelScheme


class WorkspaceFile(BaseModel):
    """A JSON file of the workspace."""

    format_version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(
                f"{path}: is missing, damaged or from a newer retinaseg; restore it or upgrade"
            ) from error

    def write(self, path: Path) -> None:
        """Write all at once, since another process may be reading."""
        path.parent.mkdir(parents=True, exist_ok=True)
        write_at_once(path, self.model_dump_json(indent=2) + "\n")


class _SegmentValues(WorkspaceFile):
    labels: dict[str, int]


def open_workspace(folder: Path, schemes: Sequence[LabelScheme]) -> Segments:
    """Create a workspace, or add segments for `schemes`. A value never changes its meaning."""
    path = folder / "segments.json"
    values = _SegmentValues.read(path).labels if path.exists() else {}
    with naming_place(str(folder)):
        segments = Segments(tuple(sorted(values, key=values.__getitem__))).holding(schemes)
    with writing_to(folder):
        if segments.values != values:
            _SegmentValues(labels=segments.values).write(path)
    return segments


def versions(folder: Path) -> list[Path]:
    """The numbered folders in `folder`, oldest first."""
    numbered = (path for path in folder.glob("*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: int(path.name))


def next_version(folder: Path) -> Path:
    """The numbered folder to make next, so that nothing is ever replaced."""
    newest = max((int(path.name) for path in versions(folder)), default=0)
    return folder / f"{newest + 1:04}"
