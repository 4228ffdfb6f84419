"""The geometry of edits: from a hand's stroke to rows or pixels, and from B-scan to B-scan."""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import ndimage, stats

from monai_ext.review.edits import Line, Paint

# A drawn stretch eases into the old line over this share of the width.
EASING = 0.01
# A carried stretch may widen by this share on either side, until it meets the B-scan's own line.
CARRY_REACH, MEETING_ROWS = 0.5, 1.0
# Below this share of the width, a boundary's flanks are too short to tell how the eye has moved.
MIN_FLANKS, FLANK_SAMPLES = 0.1, 48


def drawn_line(old: np.ndarray, line: Line) -> np.ndarray:
    """A boundary ``(W,)`` with a stretch laid through the line's points."""
    width, points = len(old), np.array(line.points)
    points[:, 0] = points[:, 0].round()
    drawn = np.full(width, np.nan)
    for segment in pairwise([points[0], *points]):
        (left, left_row), (right, right_row) = sorted(segment, key=lambda point: point[0])
        ascans = np.arange(max(int(left), 0), min(int(right) + 1, width))
        drawn[ascans] = np.interp(ascans, (left, right), (left_row, right_row))
    ascans = np.flatnonzero(~np.isnan(drawn))
    if not ascans.size:
        return old
    easing = EASING * width + 1
    through = [ascans[0] - easing, *ascans, ascans[-1] + easing]
    return old + np.interp(range(width), through, [0, *(drawn - old)[ascans], 0])


@lru_cache(maxsize=256)  # Every edit of a draft is applied again after each new one.
def brushed(paint: Paint, shape: tuple[int, ...]) -> tuple[tuple[slice, ...], np.ndarray]:
    """The box that a stroke touches in a B-scan ``(H, W)``, and its mask within the box."""
    radius = np.minimum(paint.radius[::-1], shape)
    # Beyond the brush's reach from the B-scan, it does not matter where the hand was.
    points = np.array(paint.points)[:, ::-1].clip(-radius - 1, shape + radius).round().astype(int)
    reach = np.ceil(radius).astype(int)
    corner, end = points.min(axis=0) - reach, points.max(axis=0) + reach + 1
    off_path = np.ones(end - corner, dtype=bool)
    for start, stop in pairwise([points[0] - corner, *(points - corner)]):
        steps = np.linspace(start, stop, abs(stop - start).max() + 1).round().astype(int)
        off_path[tuple(steps.T)] = False
    mask = ndimage.distance_transform_edt(off_path, sampling=1 / radius) <= 1
    low, high = corner.clip(0, shape), end.clip(0, shape)
    within = tuple(map(slice, low - corner, high - corner, strict=True))
    return tuple(map(slice, low, high, strict=True)), mask[within].copy()


def carried_line(rows: np.ndarray, guide: np.ndarray, boundary: int, stretch: slice) -> np.ndarray:
    """One of a B-scan's boundaries ``(S, W)``, with a stretch that has the shape of `guide`'s.

    The eye moves between B-scans, so the guide is first shifted and tilted onto the boundary's own
    flanks. How the model erred within the stretch has no bearing on the result.
    """
    own, ascans = rows[boundary], np.arange(rows.shape[1])
    flanks = np.delete(ascans, stretch)
    if len(flanks) > max(MIN_FLANKS * len(own), 2):
        samples = flanks[:: len(flanks) // FLANK_SAMPLES + 1]
        tilt, shift = stats.siegelslopes((own - guide[boundary])[samples], samples)
    else:
        tilt, shift = 0, np.median(rows - guide)
    aligned = guide[boundary] + shift + tilt * ascans
    gap, reach = own - aligned, round(CARRY_REACH * (len(own) - len(flanks))) + 1

    def meeting(outward: np.ndarray) -> list[int]:
        apart = abs(gap[outward[:reach]])
        return [outward[np.argmax(apart <= max(MEETING_ROWS, apart.min()))]] if apart.size else []

    left, right = meeting(ascans[: stretch.start][::-1]), meeting(ascans[stretch.stop :])
    if ends := left + right:
        aligned += np.interp(ascans, ends, gap[ends])
    inside = (ascans > min(left, default=-1)) & (ascans < min(right, default=len(own)))
    return np.where(inside, aligned, own)
