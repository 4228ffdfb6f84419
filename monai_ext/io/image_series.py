"""Tell which of a folder's images are the B-scans of one volume, by name, size and likeness."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.guards import naming_failures
from monai_ext.io.images import image_shape, read_image_files
from monai_ext.io.intensity import to_display
from monai_ext.io.likeness import SOME, are_near, pattern_of

NUMBER = re.compile(r"([0-9]+)")
# Numbers further apart than this, on average, are identifiers and not a count of B-scans.
MAX_MEAN_STEP = 10
MIN_SHARE_OF_ONE_SIZE = 2 / 3
# A glance at this many images settles most volumes, and a longer look the rest.
GLANCE, LOOK = 3, 24

Shape = tuple[int, int, int]


class ImageSeries(NamedTuple):
    """The B-scans of one volume, by rising number."""

    files: tuple[Path, ...]
    numbers: tuple[int, ...]


class SortedImages(NamedTuple):
    """A folder's images: volumes, scans of their own, and strays that lie beside a volume."""

    series: list[ImageSeries]
    singles: list[Path]
    strays: list[Path]


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Sort names so that 2 comes before 10."""
    parts = NUMBER.split(path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def sort_images(files: Sequence[Path]) -> SortedImages:
    """Images of one size whose names differ in a running number are a volume, unless unrelated.

    An unreadable image stays in its volume, which then fails instead of losing a B-scan.
    """
    shapes = {file: _shape(file) for file in files}
    stacks = {file for file, shape in shapes.items() if shape and shape[2] > 1}
    series, series_shapes = [], set()
    for numbered in _numbered_runs([file for file in files if file not in stacks]):
        sizes = Counter(shapes[file] for file in numbered.values() if shapes[file])
        usual, count = sizes.most_common(1)[0] if sizes else (None, 0)
        kept = {n: file for n, file in sorted(numbered.items()) if shapes[file] in (usual, None)}
        if (
            len(kept) > 1
            and count >= MIN_SHARE_OF_ONE_SIZE * sizes.total()
            and not _are_unrelated(list(kept.values()))
        ):
            series.append(ImageSeries(tuple(kept.values()), tuple(kept)))
            series_shapes.add(usual)
    in_series = {file for found in series for file in found.files}
    others = [file for file in files if file not in in_series]
    if len(others) > len(in_series):  # A folder of separate scans, in which nothing is a stray.
        # A short run of numbers there counts a patient's pictures.
        short = [file for found in series if len(found.files) < SOME for file in found.files]
        return SortedImages(
            [found for found in series if len(found.files) >= SOME], others + short, []
        )
    singles = [file for file in others if file in stacks or shapes[file] in series_shapes]
    return SortedImages(series, singles, [file for file in others if file not in singles])


def _are_unrelated(files: Sequence[Path]) -> bool:
    """Whether images plainly show different eyes, going by those in the middle."""

    def middle(count: int) -> np.ndarray:
        start = max(0, (len(files) - count) // 2)
        return to_display(read_image_files(files[start : start + count]))[0]

    try:
        return not are_near(middle(GLANCE)) and pattern_of(middle(LOOK)) == "unrelated"
    except InputError:
        return False


def _numbered_runs(files: Sequence[Path]) -> Iterator[dict[int, Path]]:
    """Group files by the text around their numbers, and find the number that counts B-scans."""
    by_text: dict[tuple[str, ...], dict[Path, list[int]]] = defaultdict(dict)
    for file in files:
        parts = NUMBER.split(file.name.casefold())
        if len(parts) > 1:
            by_text[tuple(parts[::2])][file] = [int(part) for part in parts[1::2]]
    for fields in by_text.values():
        columns = list(zip(*fields.values(), strict=True))
        varying = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        counters = [column for column in columns if _is_count(column)]
        # Beside a count, numbers that change are time stamps, unless the names match by chance.
        if counters and (len(varying) == 1 or len(fields) > max(2, len(files) / 2)):
            yield dict(zip(counters[-1], fields, strict=True))
            continue
        runs: dict[tuple[int, ...], list[tuple[int, Path]]] = defaultdict(list)
        for file, numbers in fields.items() if varying else ():
            runs[tuple(numbers[: varying[-1]])].append((numbers[varying[-1]], file))
        yield from (dict(run) for run in runs.values() if _is_count([n for n, _ in run]))


def _is_count(numbers: Sequence[int]) -> bool:
    distinct = len(set(numbers)) == len(numbers) > 1
    return distinct and max(numbers) - min(numbers) <= MAX_MEAN_STEP * (len(numbers) - 1)


def _shape(file: Path) -> Shape | None:
    try:
        with naming_failures(file):
            return image_shape(file)
    except InputError:
        return None
