"""Who is held out, and what may be claimed from them."""

from pathlib import Path

import pytest

from monai_ext.adaptation import evidence
from monai_ext.adaptation.holding_out import hold_out, is_held_out
from monai_ext.adaptation.schedule import Pace, fit_steps
from monai_ext.data.datalist import Entry, MaskEntry
from monai_ext.engines.scores import Score, Scores
from monai_ext.errors import InputError


def score(errors):
    cases = [{"mad_rows/BM": error, "graded_columns/BM": 10} for error in errors]
    return Score(epoch=0, error=evidence.summarise(cases)["error"], overall={}, cases=cases)


@pytest.mark.parametrize(
    ("after", "patients", "headline"),
    [
        ([1, 1, 1, 1, 1.5], "abcde", "Adapting helped."),
        ([1, 1, 1, 1, 1.5], "aaabb", "Adapting may have helped."),
        ([1, 1, 1, 1, 1.5], "aaaaa", "Adapting may have helped."),
        ([0, 3, 1, 3, 2], "abcde", "Adapting may have helped."),
        ([2, 2, 2, 2, 2], "abcde", "Adapting did not help."),
    ],
)
def test_a_benefit_needs_enough_patients_who_agree(after, patients, headline, monkeypatch):
    monkeypatch.setattr(evidence, "RESAMPLES", 200)
    scores = Scores(start=score([2] * 5), trained=score(after))
    changes = evidence.compare(scores.start, scores.trained, list(patients))
    assert evidence.judge(scores, changes, len(set(patients))).headline == headline


def test_the_bootstrap_draws_patients_and_not_scans():
    changes = evidence.compare(score([2] * 20), score([1] * 10 + [3] * 10), ["a"] * 10 + ["b"] * 10)
    assert changes["mad_rows/BM"] == (2, 2, (-1, 1))


def entry(patient, graded=False, **place):
    lesions = {"fluid": MaskEntry(file=Path("mask.png"))} if graded else {}
    return Entry(patient=patient, scan=Path("scan.png"), lesions=lesions, **place)


def test_held_out_scans_are_all_graded_or_all_ungraded():
    graded = [entry("a", True, fold=0), entry("b", True, fold=1)]
    assert hold_out([*graded, entry("a", fold=0)]) == graded
    many = [entry("00", True), *(entry(f"{n:02}") for n in range(100) for _ in "RL")]
    held_out = [one.patient for one in hold_out(many) if is_held_out(one)]
    assert len(held_out) == 2 * len(set(held_out)) == 16 and "00" not in held_out
    with pytest.raises(InputError, match="another to judge by"):
        hold_out([entry("a"), entry("a")])


@pytest.mark.parametrize("pace", [Pace(0.8, 0.3), Pace(0.05, 40), Pace(2, 10)])
def test_a_schedule_fills_its_time(pace):
    assert 590 < fit_steps(600, pace) * pace.step + pace.validation <= 600


@pytest.mark.parametrize(
    ("control", "lost"),
    [
        ({"mad_um/ELM": 4, "mad_um/BM": 30, "dice/SRF": 0.6, "dice/PED": 0}, []),
        ({"mad_um/ELM": 9, "mad_um/BM": 3, "dice/SRF": 0.9, "dice/PED": 0.3}, ["ELM"]),
        ({"mad_um/ELM": 3, "mad_um/BM": 3, "dice/SRF": 0.1, "dice/PED": 0.3}, ["SRF"]),
    ],
)
def test_a_better_score_does_not_make_up_for_what_was_lost(control, lost):
    start, trained = score([2] * 5), score([1] * 5)
    start.control = {"mad_um/ELM": 3, "mad_um/BM": 3, "dice/SRF": 0.9, "dice/PED": 0.3}
    trained.control, trained.overall = control, {"mad_rows/BM": 1}
    scores = Scores(start=start, trained=trained)
    assert (scores.lost(trained), scores.improved) == (lost, not lost)
    verdict = evidence.judge(scores, evidence.compare(start, trained, ["a"] * 5), 1)
    assert (verdict.headline == "Adapting did harm.") == bool(lost)
