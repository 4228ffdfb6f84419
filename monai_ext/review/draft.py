"""A result with a grader's unsaved edits, kept anatomically possible after each.

The page holds the list of edits and the server none of it, so to undo is to send a shorter list.
"""

from collections.abc import Collection, Iterable

import numpy as np
from scipy import ndimage

from monai_ext.cohort.corrections import save_correction
from monai_ext.cohort.facts import ScanFacts
from monai_ext.cohort.provenance import Review
from monai_ext.cohort.result import Result
from monai_ext.errors import InputError
from monai_ext.layer_maps import confine_lesion_map
from monai_ext.report.bscans import Mark, marks_of, pack_labels
from monai_ext.review.edits import Carry, Edit, Line, Paint, PlaceFovea, Ungradable
from monai_ext.review.strokes import brushed, carried_line, drawn_line

# A lesion rests on a boundary if it comes within this many rows of it.
RESTING_ROWS = 3


class Draft:
    """Edits applied in order to a result's latest version.

    Attributes:
        fovea: Its A-scan and B-scan, if the grader has placed it.
    """

    def __init__(self, result: Result, edits: Iterable[Edit] = ()) -> None:
        self.result, self._saved = result, result.labels.segmentation
        self._height, self._width, self._count = result.scan.image.shape
        self._rows = None if self._saved.rows is None else self._saved.rows.copy()
        self._was_ungradable = np.asarray(result.labels.drawing.ungradable)
        self._ungradable = self._was_ungradable.copy()
        self._marks = marks_of(result.visit.measurements.quality)
        self._moved, self._painted = np.zeros((2, self._width, self._count), dtype=bool)
        self._paintings: dict[int, np.ndarray] = {}
        self.fovea: tuple[int, int] | None = None
        self._touched: set[int] = set()
        for edit in edits:
            self._apply(edit)

    @property
    def drawn_bscans(self) -> set[int]:
        """Those that the grader has changed by hand, and not only by carrying."""
        return {bscan for bscan in self._touched if (self._moved | self._painted)[:, bscan].any()}

    @property
    def differs(self) -> bool:
        """Whether the edits have had any effect."""
        changed = self._moved | self._painted | (self._ungradable != self._was_ungradable)
        return bool(self.fovea or changed.any())

    def packed(self, bscan: int) -> dict[str, str]:
        """One B-scan's labels for the viewer."""
        _check(bscan, self._count, "B-scan")
        ungradable = self._ungradable[:, bscan]
        marks = np.where(
            ungradable, Mark.UNGRADABLE, self._marks[:, bscan] * ~self._reopened(bscan)
        )
        return pack_labels(
            self.result.scan,
            bscan,
            rows=None if self._rows is None else self._rows[..., bscan],
            lesions=self._lesions(bscan) * ~ungradable,
            marks=marks.astype(np.uint8),
        )

    def save(self, *, review: Review, checked: Collection[int], author: str | None) -> Result:
        """Store this as the result's next version. The study's tables are left to the caller."""
        for bscan in checked:
            _check(bscan, self._count, "B-scan")
        return save_correction(
            self.result,
            rows=self._rows,
            lesions=self._lesions_to_store(),
            shown_lesions=self._saved.lesions,
            ungradable=self._ungradable,
            facts=ScanFacts(fovea=self.fovea),
            review=review,
            checked_bscans=checked,
            author=author,
            tables=False,
        )

    def _lesions_to_store(self) -> np.ndarray | None:
        """The store confines the model's lesions itself, and leaves a person's as they come."""
        by_hand = self._painted | self._moved & self.result.labels.drawing.lesions
        if not by_hand.any():
            return None
        lesions = self._saved.lesions.copy(order="K")
        for bscan in np.flatnonzero(by_hand.any(axis=0)).tolist():
            lesions[:, by_hand[:, bscan], bscan] = self._lesions(bscan)[:, by_hand[:, bscan]]
        return lesions

    def _apply(self, edit: Edit) -> None:
        if isinstance(edit, Carry):
            return self._carry(edit)
        _check(edit.bscan, self._count, "B-scan")
        match edit:
            case Line():
                old = self._boundaries(edit.boundary)[edit.boundary, :, edit.bscan]
                self._move(edit.bscan, edit.boundary, drawn_line(old, edit))
                self._touched.add(edit.bscan)
            case Paint():
                self._paint(edit)
                self._touched.add(edit.bscan)
            case Ungradable():
                self._ungradable[edit.start : edit.stop, edit.bscan] = edit.marked
            case PlaceFovea():
                _check(edit.ascan, self._width, "A-scan")
                self.fovea = edit.ascan, edit.bscan

    def _boundaries(self, wanted: int) -> np.ndarray:
        _check(wanted, len(self._saved.scheme.boundaries), "boundary")
        assert self._rows is not None
        return self._rows

    def _reopened(self, bscan: int) -> np.ndarray:
        """The A-scans whose saved verdict no longer holds, and whose hidden lesions come back."""
        return self._moved[:, bscan] | self._was_ungradable[:, bscan]

    def _lesions(self, bscan: int) -> np.ndarray:
        """As they will count once they are saved, unless their column is ungradable."""
        shown = self.result.visit.segmentation.lesions[..., bscan]
        moved = self._moved[:, bscan]
        lesions = np.where(self._reopened(bscan), self._saved.lesions[..., bscan], shown)
        if bscan in self._paintings:
            lesions = np.where(self._painted[:, bscan], self._paintings[bscan], lesions)
        return np.where(moved, self._confined(lesions, bscan), lesions) if moved.any() else lesions

    def _confined(self, lesions: np.ndarray, bscan: int) -> np.ndarray:
        if self._rows is None:
            return lesions
        rows = self._rows[..., bscan, None]
        return confine_lesion_map(lesions[..., None], rows, self._saved.scheme)[..., 0]

    def _move(self, bscan: int, boundary: int, line: np.ndarray, like: int | None = None) -> None:
        """Give a boundary a new course. It pushes the others before it, so they stay in order."""
        rows = self._boundaries(boundary)[..., bscan]
        old = rows[boundary].copy()
        moved = line != old
        line = np.where(moved, line.clip(0, self._height - 1), old)
        is_floor = boundary == len(rows) - 1
        resting = self._resting_on_floor(bscan) if is_floor else None
        rows[:boundary] = np.minimum(rows[:boundary], line)
        rows[boundary + 1 :] = np.maximum(rows[boundary + 1 :], line)
        rows[boundary] = line
        self._moved[:, bscan] |= moved
        if resting is not None:
            theirs = resting if like is None else self._resting_on_floor(like)
            self._extend_to_floor(bscan, old, np.where(theirs, theirs, resting))

    def _resting_on_floor(self, bscan: int) -> np.ndarray:
        """In each A-scan, the lesion that lies on the deepest boundary, as a PED does on BM."""
        floor = self._boundaries(0)[-1, :, bscan]
        above = np.ceil(floor).astype(int) - np.arange(1, RESTING_ROWS + 1)[:, None]
        labels = np.take_along_axis(self._lesions(bscan), above.clip(0, self._height - 1), axis=0)
        scheme = self._saved.scheme
        bottoms = np.array([-1, *(bottom for _, bottom in scheme.lesion_regions)])
        return (labels * (bottoms[labels] == len(scheme.boundaries) - 1)).max(axis=0)

    def _extend_to_floor(self, bscan: int, old: np.ndarray, resting: np.ndarray) -> None:
        """Fill the space that the deepest boundary has left with the lesion that lay on it."""
        floor = self._boundaries(0)[-1, :, bscan]
        labels = resting * (floor > old)
        if not labels.any():
            return
        hollows, count = ndimage.label(floor - old > RESTING_ROWS)
        for hollow in (hollows == number for number in range(1, count + 1)):
            if labels[hollow].any():
                labels[hollow] = np.bincount(labels[hollow][labels[hollow] > 0]).argmax()
        rows = np.arange(self._height)[:, None]
        opened = (rows >= old - RESTING_ROWS) & (self._lesions(bscan) == 0)
        filling = self._confined(opened * labels, bscan)
        self._put(bscan, filling > 0, filling)

    def _carry(self, carry: Carry) -> None:
        rows = self._boundaries(carry.boundary)
        _check(carry.last, self._count, "B-scan")
        _check(carry.start, min(carry.stop, self._width), "A-scan")
        for bscan in range(carry.first + 1, carry.last):
            share = (bscan - carry.first) / (carry.last - carry.first)
            guide = (1 - share) * rows[..., carry.first] + share * rows[..., carry.last]
            stretch = slice(carry.start, carry.stop)
            line = carried_line(rows[..., bscan], guide, carry.boundary, stretch)
            self._move(bscan, carry.boundary, line, carry.first if share <= 0.5 else carry.last)

    def _paint(self, paint: Paint) -> None:
        _check(paint.label, len(self._saved.scheme.lesions) + 1, "lesion label")
        stroke = np.zeros((self._height, self._width), dtype=np.uint8)
        box, mask = brushed(paint, stroke.shape)
        stroke[box] = mask * (paint.label or 1)
        where = self._confined(stroke, paint.bscan) if paint.label else stroke
        self._put(paint.bscan, where > 0, paint.label)

    def _put(self, bscan: int, where: np.ndarray, labels: np.ndarray | int) -> None:
        before = self._lesions(bscan)
        after = np.where(where & ~self._ungradable[:, bscan], labels, before).astype(np.uint8)
        self._paintings[bscan] = after
        self._painted[:, bscan] |= (after != before).any(axis=0)


def _check(index: int, count: int, what: str) -> None:
    if index >= count:
        raise InputError(f"this result has no {what} {index}")
