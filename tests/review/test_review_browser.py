import csv

import numpy as np
import pytest
from selenium.webdriver.common.keys import Keys

from monai_ext.cohort.provenance import Provenance
from monai_ext.cohort.result import read_result
from tests.browsing import Page


class Review(Page):
    def __init__(self, browser, address):
        super().__init__(browser, "review.stack")
        browser.get(f"{address}/#scan=a")
        self.await_scan("a")

    def await_scan(self, name):
        ready = "return review.main.ariaBusy === 'false' && review.name"
        self.wait(lambda: self.run(ready) == name)

    def await_message(self, words):
        self.wait(lambda: words in self.texts("#message")[0])


@pytest.fixture
def page(browser, address):
    yield Review(browser, address)
    browser.get("about:blank")
    browser.get_log("browser")


def table(out):
    with (out / "measurements.csv").open(encoding="utf-8", newline="") as file:
        return {row["scan"]: row for row in csv.DictReader(file)}


def test_a_grader_corrects_accepts_and_rejects_down_the_list(browser, page, out):
    model, before = read_result(out / "a").labels.segmentation, table(out)
    bm, ilm = model.rows[-1], model.rows[0]
    page.find("#author").send_keys("Dr. Ångström", Keys.ENTER)
    assert page.texts("#worklist b")[2].startswith("<img src=x")

    page.press(Keys.LEFT * 2 + "d")
    page.stroke(*[(ascan, bm[ascan, 5] + 8) for ascan in (40, 60, 80)])
    page.press(Keys.RIGHT * 4)
    page.stroke(*[(ascan, bm[ascan, 9] + 8) for ascan in (40, 60, 80)])
    assert page.texts("[data-press=c]") == ["Carry 5 to 9 C"]
    page.press("cg")
    page.stroke((20, ilm[20, 9]), (20, ilm[20, 9] - 9))
    page.press("e" + "]" * 9 + Keys.LEFT * 2)
    page.stroke((30, ilm[30, 7] + 10), (90, ilm[90, 7] + 10))
    page.press(Keys.LEFT * 6 + "p1")
    page.stroke((20, ilm[20, 1]))
    page.press("u")
    page.stroke((100, 60), (109, 60))
    page.press("f" + Keys.RIGHT * 5)
    page.stroke((55, 60))
    page.stroke((70, 60))
    page.press("zzy")
    assert page.texts("#state")[0].endswith("8 unsaved edits")
    page.wait(lambda: page.run("return review.draft.seen.has(6)"))
    page.press("a")
    page.await_scan("b #2")
    page.press("r")
    page.await_scan("c")
    page.press("a")
    page.await_message("Saved c as accepted. The tables are up to date.")

    result = read_result(out / "a")
    saved, latest = result.visit.segmentation, result.provenance.latest
    assert (saved.rows[-1] - bm)[60, 4:11] == pytest.approx([0, 8, 8, 8, 8, 8, 0], abs=1.5)
    assert (saved.rows[0] - ilm)[[20, 60], 9] == pytest.approx([-9, 0], abs=0.6)
    irf = [(one.lesions == 1).sum(axis=(0, 1))[[1, 7]] for one in (model, saved)]
    assert (np.sign(irf[1] - irf[0]) == [1, -1]).all()
    assert np.argwhere(result.labels.drawing.ungradable).tolist() == [
        [n, 1] for n in range(100, 110)
    ]
    assert result.visit.measurements.fovea[:3] == (55, 6, "user")
    assert (latest.author, latest.time is None) == ("Dr. Ångström", False)
    assert {1, 5, 6, 7, 9} <= {*latest.checked_bscans} < {*range(1, 10)}
    after, central = table(out), "central_subfield_thickness_um"
    assert [row["review"] for row in after.values()] == ["corrected", "rejected", "accepted"]
    assert (after["a"][central] != before["a"][central], after["b #2"][central]) == (True, "")
    assert page.texts("#progress") == ["3 of 3 reviewed"]

    page.find("#worklist button").click()
    page.await_scan("a")
    page.find(".versions summary").click()
    page.find("[data-version='0']").click()
    page.await_message("The tables are up to date.")
    assert table(out)["a"][central] == before["a"][central]
    assert browser.get_log("browser") == []


def test_neither_a_second_tab_nor_a_slip_loses_an_edit(browser, page, address, out):
    page.press("u")
    page.stroke((10, 60), (19, 60))
    page.press("j")
    browser.switch_to.alert.dismiss()
    first_tab = browser.current_window_handle
    browser.switch_to.new_window("tab")
    other = Review(browser, address)
    other.press("u")
    other.stroke((100, 60), (104, 60))
    other.press("s")
    other.await_message("Saved a")
    browser.close()
    browser.switch_to.window(first_tab)

    page.press("s")
    page.await_message("a has been changed since you opened it")
    assert len(Provenance.read(out / "a").history) == 2
    page.find("#catch-up").click()
    page.await_scan("a")
    page.press("s")
    page.await_message("Saved a")
    ungradable = read_result(out / "a").labels.drawing.ungradable
    assert np.flatnonzero(ungradable[:, 7]).tolist() == [*range(10, 20), *range(100, 105)]
