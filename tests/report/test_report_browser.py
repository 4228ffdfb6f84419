from dataclasses import replace

import numpy as np
import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.keys import Keys

from monai_ext.geometry import Spacing
from monai_ext.measurements.visits import compare_visits
from monai_ext.report.comparison import render_comparison
from monai_ext.report.page import render_report
from tests.browsing import Page


@pytest.fixture
def open_page(browser, tmp_path):
    """Load a page, which must log no error."""

    def load(text):
        path = tmp_path / "page.html"
        path.write_text(text, encoding="utf-8")
        browser.get(path.as_uri())
        return Page(browser, "stack")

    yield load
    assert browser.get_log("browser") == []


@pytest.fixture(scope="module")
def report(visit):
    valid, doubtful = np.ones((96, 13), dtype=bool), np.zeros((96, 13), dtype=bool)
    valid[90:, 2], doubtful[10:30, 2] = False, True
    quality = replace(visit.measurements.quality, valid=valid, doubtful=doubtful, review_order=(2,))
    return render_report(*visit[:3], replace(visit.measurements, quality=quality))


def test_keys_the_wheel_and_maps_step_wherever_the_focus_is(browser, open_page, report, visit):
    page = open_page(report)
    assert page.texts(".caption") == ["B-scan 6 (0–12) · through the fovea"]
    page.find(".solid canvas").send_keys(Keys.RIGHT)
    page.find("select").send_keys(Keys.RIGHT, Keys.DOWN)
    assert page.texts(".caption") == ["B-scan 8 (0–12)"]
    assert [option.is_displayed() for option in page.find_all(".option")[:2]] == [False, True]
    on_screen = ScrollOrigin.from_element(page.find(".screen"))
    ActionChains(browser, duration=0).scroll_from_origin(on_screen, 0, 100).perform()
    page.wait(lambda: page.texts(".caption") == ["B-scan 9 (0–12)"])

    page.press("n")
    assert page.texts(".caption") == ["B-scan 2 (0–12) · doubtful: please review"]
    page.point_at((93, 80))
    assert page.texts(".readout")[0].endswith("not measured")
    page.point_at((20, 80))
    assert page.texts(".readout")[0].endswith("doubtful")

    page.find_all(".map svg")[1].click()
    thickness_um = visit.measurements.thickness_maps_um["ILM to BM"][48, 6]
    ascan, shown = page.texts(".readout")[0].split(" · ")
    assert (page.texts(".caption")[0][:8], ascan) == ("B-scan 6", "A-scan 48")
    assert int(shown.split()[-2]) == pytest.approx(thickness_um, abs=1.5)


def test_the_view_answers_its_controls(browser, open_page, report):
    page = open_page(report)
    for name in ("boundaries", "layers", "lesions", "filled", "bare"):
        before = page.drawing(".overlay")
        page.find(f"[name={name}]").click()
        assert page.drawing(".overlay") != before
    page.run("Object.assign(stack.controls.elements.brightness, {value: 1}); stack.draw()")
    assert page.find(".grey").value_of_css_property("filter") == "brightness(2) contrast(1)"

    small = page.find(".screen").size["width"]
    page.press("m")
    assert page.find(".screen").size["width"] > max(1.3 * small, page.run("return innerWidth - 80"))
    page.point_at((40, 80))
    pointed = page.texts(".readout")
    page.press("+++")
    page.point_at((40, 80))
    assert page.texts(".readout") == pointed
    assert page.run("return stack.active.matrix.a") == pytest.approx(24)
    before = page.run("return stack.active.middle")
    page.stroke((40, 80), (44, 80))
    assert page.run("return stack.active.middle")[0] == pytest.approx(before[0] - 4, abs=0.1)

    page.press(Keys.ESCAPE)
    before = page.drawing(".solid canvas")
    page.find(".solid canvas").send_keys(Keys.SHIFT, Keys.LEFT)
    assert page.drawing(".solid canvas") != before


def test_the_bscan_fits_a_small_window_and_the_tables_fit_the_paper(
    browser, open_page, device_visit
):
    page = open_page(render_report(*device_visit))
    assert page.run("return stack.active.slider.getBoundingClientRect().bottom < innerHeight")
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    overflows = page.run("""
        document.body.style.width = "188mm";
        return [...document.querySelectorAll("section:has(table)")]
          .map((section) => section.scrollWidth - section.clientWidth);""")
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert overflows == [0] * 4


def test_visits_move_together_at_one_magnification(open_page, make_visit, visit):
    axial_um, lateral_um, bscan_um = visit.scan.geometry.spacing
    narrower = make_visit(
        shape=(160, 72, 13), spacing=Spacing(axial_um, lateral_um, bscan_um), fovea=(36, 8)
    )
    page = open_page(render_comparison(compare_visits([visit, narrower])))
    assert [caption.split()[1] for caption in page.texts(".caption")] == ["6", "8"]
    first, second = page.run("return stack.viewers.map(({ matrix }) => [matrix.a, matrix.d])")
    assert first == pytest.approx(second)

    baseline, later = page.find_all(".slider input")
    baseline.send_keys(Keys.END)
    assert page.texts(".caption")[1] == "This visit has no B-scan here"
    later.send_keys(Keys.HOME)
    assert page.texts(".caption")[0] == "This visit has no B-scan here"
    page.press(Keys.RIGHT * 3)
    assert [caption.split()[1] for caption in page.texts(".caption")] == ["1", "3"]


def test_unmatched_visits_move_apart(open_page, make_visit):
    single = make_visit(shape=(160, 96, 1), geometry={"eye": None})
    page = open_page(render_comparison(compare_visits([make_visit(layers=False), single])))
    assert [slider.is_displayed() for slider in page.find_all(".slider input")] == [True, False]
    page.find(".slider input").send_keys(Keys.END)
    assert page.run("return stack.viewers.map(({ index }) => index)") == [12, 0]


def test_the_devices_lines_and_the_fundus_follow_the_slider(open_page, device_visit):
    page = open_page(render_report(*device_visit))
    page.find(".slider input").send_keys(Keys.HOME)
    page.wait(lambda: page.run("return stack.active.ready"))
    gaps = "return stack.active.bscan.deviceRows.map((line) => line.filter(Number.isNaN).length)"
    assert page.run(gaps) == [5, 0]
    assert page.find(".fundus .line").get_attribute("d") == "M20,90,80,102"
    before = page.drawing(".overlay")
    page.find("[name=device]").click()
    assert page.drawing(".overlay") != before
