import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from monai_ext import load_result
from monai_ext.errors import InputError
from tests.cohort.fakes import FakeSegmenter, edit, erase_irf, write_bscan, write_scan

SPACING = {"spacing_um": (8, 50)}
PLACES = [f"{patient}/{visit}/{eye}.png" for patient in "pq" for visit in "12" for eye in "Aa"]


def sources(cohort):
    return {name: Path(row["source"]) for name, row in cohort.table().items()}


def numbers(cohort):
    """Each file's row, without what depends on where it lies and when it came."""
    return {
        Path(row.pop("source")).parts[-3:]: {**row, "scan": None} for row in cohort.table().values()
    }


@pytest.mark.parametrize("seed", range(3))
def test_order_splitting_growth_and_moves_change_no_name_and_no_row(new_cohort, seed):
    rng, whole, grown = random.Random(seed), new_cohort(), new_cohort()
    places = rng.sample(PLACES, 5)
    whole.run(*(write_bscan(whole.scans / p, PLACES.index(p)) for p in sorted(places)), **SPACING)

    present, names = [], {}
    for step, place in enumerate(places):
        write_bscan(grown.scans / place, PLACES.index(place))
        present.append(place)
        if rng.random() < 0.5:
            move = rng.choice([shutil.move, shutil.copytree])
            grown.scans = Path(move(grown.scans, grown.scans.with_name(f"moved{step}")))
        chosen = {place, *rng.sample(present, rng.randrange(len(present) + 1))}
        inputs = [grown.scans / one for one in rng.sample(sorted(chosen), len(chosen))]
        assert grown.run(*inputs, **SPACING) == [PLACES.index(place)]
        now = {path.parts[-3:]: name for name, path in sources(grown).items()}
        assert names.items() < now.items()
        assert len(grown.table()) == len(present)
        names = now
    assert numbers(grown) == numbers(whole)


def test_a_corrected_scan_gains_no_twin_when_a_namesake_arrives(new_cohort):
    cohort = new_cohort()
    first = write_scan(cohort.scans / "p1" / "oct.nii.gz")
    cohort.run()
    edit(cohort.out / "oct" / "lesions.nii.gz", erase_irf)
    second = write_scan(cohort.scans / "p2" / "oct.nii.gz")  # even with the very same content
    cohort.run()
    assert sources(cohort) == {"oct": first, "oct_p2": second}
    assert [row["review"] for row in cohort.table().values()] == ["corrected", "unreviewed"]


def test_a_correction_follows_a_scan_that_is_renamed_or_swapped(cohort):
    a, b, c, d = (cohort.scans / f"{name}.nii.gz" for name in "abcd")
    cohort.run()
    edit(cohort.out / "a" / "lesions.nii.gz", erase_irf)
    a.rename(d), b.rename(a), d.rename(b), c.rename(d)
    cohort.run()
    assert sources(cohort) == {"a": b, "b": a, "c": d}
    visit = load_result(cohort.out / "a")
    assert (visit.scan.image[0, 0, 0], visit.measurements.lesions["IRF"].volume_nl) == (0, 0)


def test_corrections_never_pass_to_another_scan_in_the_same_file(cohort):
    cohort.run()
    edited = edit(cohort.out / "a" / "lesions.nii.gz", erase_irf)
    write_scan(cohort.scans / "a.nii.gz", 9)
    with pytest.raises(InputError, match="holds corrections of the earlier file"):
        cohort.run()
    assert (cohort.out / "a" / "lesions.nii.gz").read_bytes() == edited
    write_scan(cohort.scans / "a.nii.gz", 0)
    cohort.run()
    assert cohort.table()["a"]["review"] == "corrected"


def test_results_that_move_with_their_scans_still_open(cohort, tmp_path_factory):
    cohort.run()
    moved = cohort.out.parent.rename(tmp_path_factory.mktemp("elsewhere") / "study")
    assert load_result(moved / "out" / "b").scan.image[0, 0, 0] == 1


def test_a_damaged_result_is_named_and_not_doubled(cohort):
    cohort.run()
    (cohort.out / "a" / "provenance.json").write_text("{")
    with pytest.raises(InputError, match=r"provenance\.json: is missing or damaged"):
        cohort.run()
    assert list(cohort.table()) == [*"abc"]


def test_two_runs_at_once_keep_all_results(new_cohort, caplog):
    cohort, started = new_cohort(), threading.Event()

    class Slow(FakeSegmenter):
        def __call__(self, scan):
            started.set()
            for _ in range(1000):
                if "waiting for another run" not in caplog.text:
                    threading.Event().wait(0.01)
            return super().__call__(scan)

    scans = [
        [write_bscan(cohort.scans / run / f"eye{n}.png", 3 * half + n) for n in range(3)]
        for half, run in enumerate("xy")
    ]
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(cohort.run, *scans[0], segmenter=Slow())
        started.wait()
        assert (cohort.run(*scans[1]), first.result()) == ([3, 4, 5], [0, 1, 2])
    assert sorted(sources(cohort).values()) == [*scans[0], *scans[1]]
    assert sources(cohort)["eye0-2"] == scans[1][0]
