from dataclasses import replace

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

from monai_ext.measurements.visits import compare_visits
from monai_ext.report.comparison import render_comparison
from monai_ext.report.page import render_report


@pytest.fixture
def open_page(browser, tmp_path):
    """Load a page and return a function that finds its elements. It must log no error."""

    def load(page):
        path = tmp_path / "page.html"
        path.write_text(page, encoding="utf-8")
        browser.get(path.as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield load
    assert browser.get_log("browser") == []


def test_the_report_answers_its_controls(browser, open_page, visit):
    valid, doubtful = np.ones((96, 13), dtype=bool), np.zeros((96, 13), dtype=bool)
    valid[90:, 2], doubtful[10:30, 2] = False, True
    quality = replace(visit.measurements.quality, valid=valid, doubtful=doubtful, review_order=(2,))
    find = open_page(render_report(*visit[:3], replace(visit.measurements, quality=quality)))
    (caption,), (grey,) = find(".viewer figcaption"), find(".grey")
    assert caption.text == "B-scan 6 (0–12) · through the fovea"
    assert len(find(".boundaries polyline")) == 11

    foveal = grey.get_dom_attribute("href")
    find(".slider input")[0].send_keys(Keys.RIGHT)
    assert caption.text == "B-scan 7 (0–12)"
    assert grey.get_dom_attribute("href") != foveal

    find(".review button")[0].click()
    assert caption.text == "B-scan 2 (0–12) · doubtful: please review"
    assert find("path.excluded")[0].get_dom_attribute("d").startswith("M90 0H96")
    assert "H30" in find("path.doubtful")[0].get_dom_attribute("d")
    find(".map svg")[0].click()
    assert caption.text.startswith("B-scan 6")

    for overlay in ("boundaries", "layers", "lesions", "quality"):
        before = find(f".{overlay}")[0].value_of_css_property("display")
        find(f"#show-{overlay}")[0].click()
        assert find(f".{overlay}")[0].value_of_css_property("display") != before

    find("select")[0].send_keys(Keys.DOWN)
    assert [option.is_displayed() for option in find(".option")[:2]] == [False, True]

    (canvas,) = find("canvas")
    before = browser.execute_script("return arguments[0].toDataURL()", canvas)
    webdriver.ActionChains(browser, duration=0).drag_and_drop_by_offset(canvas, 40, 10).perform()
    assert browser.execute_script("return arguments[0].toDataURL()", canvas) != before


def test_one_slider_moves_matched_bscans(open_page, make_visit, visit):
    find = open_page(
        render_comparison(compare_visits([visit, make_visit(severity=0.4, fovea=(48, 8))]))
    )
    captions, (slider,) = find(".viewer figcaption"), find(".slider input")
    assert [caption.text.split()[1] for caption in captions] == ["6", "8"]
    slider.send_keys(Keys.END)
    assert [caption.text for caption in captions] == [
        "B-scan 12 (0–12)",
        "This visit has no B-scan here",
    ]


def test_unmatched_visits_have_a_slider_each(open_page, make_visit):
    single = make_visit(shape=(160, 96, 1), geometry={"eye": None})
    find = open_page(render_comparison(compare_visits([make_visit(layers=False), single])))
    assert [slider.is_displayed() for slider in find(".slider input")] == [True, False]
    assert all(image.get_dom_attribute("href") for image in find(".grey"))


def test_the_devices_lines_and_the_fundus_follow_the_slider(open_page, device_visit):
    find = open_page(render_report(*device_visit))
    find("input[type=range]")[0].send_keys(Keys.HOME)
    (lines,), (on_fundus,) = find(".device-lines"), find(".fundus .line")
    assert lines.get_attribute("d").count("M") == 3  # The ILM has a gap.
    assert on_fundus.get_attribute("d") == "M20,90,80,102"
    find("#show-device")[0].click()
    assert not lines.is_displayed()
