"""What a grader can do to a result, as the page sends it. Points are an A-scan and a row."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

MAX_POINTS, MAX_EDITS, MAX_PIXELS = 20_000, 10_000, 100_000

Coordinate = Annotated[float, Field(ge=-MAX_PIXELS, le=MAX_PIXELS)]
Radius = Annotated[float, Field(ge=0.5, le=MAX_PIXELS)]
Points = Annotated[
    tuple[tuple[Coordinate, Coordinate], ...], Field(min_length=1, max_length=MAX_POINTS)
]


class Message(BaseModel):
    """Anything that the page sends."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Line(Message):
    """Lay a stretch of a boundary through `points`. Where they double back, the later hold."""

    kind: Literal["line"] = "line"
    bscan: NonNegativeInt
    boundary: NonNegativeInt
    points: Points


class Paint(Message):
    """A stroke of a lesion's `label`, or of 0 to erase. `radius` is in A-scans and rows."""

    kind: Literal["paint"] = "paint"
    bscan: NonNegativeInt
    label: NonNegativeInt
    radius: tuple[Radius, Radius]
    points: Points


class Ungradable(Message):
    """Mark the A-scans from `start` to before `stop`, or clear their mark."""

    kind: Literal["ungradable"] = "ungradable"
    bscan: NonNegativeInt
    start: NonNegativeInt
    stop: NonNegativeInt
    marked: bool = True


class PlaceFovea(Message):
    """Put the fovea, and with it the ETDRS grid, here."""

    kind: Literal["fovea"] = "fovea"
    bscan: NonNegativeInt
    ascan: NonNegativeInt


class Carry(Message):
    """Carry a boundary's stretch from the B-scans `first` and `last` to those between."""

    kind: Literal["carry"] = "carry"
    boundary: NonNegativeInt
    first: NonNegativeInt
    last: NonNegativeInt
    start: NonNegativeInt
    stop: NonNegativeInt


Edit = Annotated[Line | Paint | Ungradable | PlaceFovea | Carry, Field(discriminator="kind")]
Edits = Annotated[tuple[Edit, ...], Field(max_length=MAX_EDITS)]
