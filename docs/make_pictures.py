"""Draw the manual's pictures from simulated eyes, with the tutorials' own commands.

    python -m docs.make_pictures [GROUP...]

Run it in the repository's root. It needs Chromium with its driver, and takes about three minutes.
The README and the first tutorial quote what the group `report` prints.
"""

import argparse
import io
import subprocess
import tempfile
from base64 import b64decode
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from selenium.webdriver.common.keys import Keys

from docs import diagrams
from monai_ext.cli import main
from monai_ext.cohort.corrections import save_correction
from monai_ext.cohort.result import read_result
from monai_ext.io.label_maps import write_label_map
from monai_ext.simulator.eye import simulate_eye
from tests.browsing import Page, open_browser

IMAGES = Path(__file__).resolve().parent / "images"
NARROW, WIDE, SAVED_WIDTH, MARGIN, JPEG_QUALITY = 1120, 1400, 1000, 6, 72
BOX = "return arguments[0].getBoundingClientRect().toJSON()"


class Camera(Page):
    """A browser window that takes pictures of parts of a page."""

    def open(self, address: str, width: int = NARROW, height: int = 2000) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        self.browser.get("about:blank")
        self.browser.get(address if "://" in address else f"{Path.cwd().as_uri()}/{address}")

    def open_review(self, address: str, result: Path) -> None:
        self.open(f"{address}#scan={result.name}", WIDE, height=700)
        self.wait(lambda: self.run("return review.main.ariaBusy === 'false'"))

    def take(self, first: str, last: str | None = None) -> Image.Image:
        """The page's width from the top of one element to the bottom of another, or one alone."""
        self.browser.execute_async_script("setTimeout(arguments[0], 2000)")  # Let it be drawn.
        one, other = (self.run(BOX, self.find(selector)) for selector in (first, last or first))
        shot = self.browser.execute_cdp_cmd("Page.captureScreenshot", {})["data"]
        page = Image.open(io.BytesIO(b64decode(shot)))
        box = (0, max(one["top"] - MARGIN, 0), page.width, other["bottom"] + MARGIN)
        return page.crop(
            box if last else [one[side] for side in ("left", "top", "right", "bottom")]
        )


def save(name: str, picture: Image.Image) -> None:
    picture.thumbnail((SAVED_WIDTH, picture.height), Image.Resampling.LANCZOS)
    options = {"quality": JPEG_QUALITY, "subsampling": 0, "optimize": True}
    picture.convert("RGB").save(IMAGES / f"{name}.jpg", **options)


def retinaseg(arguments: str) -> None:
    if status := main(arguments.split()):
        raise SystemExit(status)


@contextmanager
def reviewing(folder: str) -> Iterator[str]:
    """Serve the review, and give its address."""
    command = ["retinaseg", "review", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.terminate()


def concepts(camera: Camera) -> None:
    save("anatomy", diagrams.anatomy())
    save("coordinates", diagrams.coordinates())


def report(camera: Camera) -> None:
    retinaseg("demo -o demo")
    camera.open("demo/simulated_eye/report.html")
    save("report", camera.take(".tiles", ".stack"))
    save("report_lesions", camera.take(".sizes", ".sizes"))


def quality(camera: Camera) -> None:
    scan = simulate_eye(shape=(496, 512, 25), seed=16).scan
    vitreous = scan.image[:40].reshape(-1)
    for dark in (scan.image[..., 4:7], scan.image[:, 400:450, 10:15]):  # A blink and a shadow.
        dark[:] = np.random.default_rng(0).choice(vitreous, dark.shape)
    write_label_map(Path("blink.nii.gz"), scan.image, scan.geometry)
    retinaseg("segment blink.nii.gz -o blink --eye R --first-bscan superior")
    camera.open("blink/blink/report.html")
    save("quality", camera.take(".flags", ".stack"))


def study(camera: Camera) -> None:
    retinaseg("simulate --study -o scans")
    retinaseg("manifest scans -o study.csv")
    retinaseg("segment --manifest study.csv -o out --first-bscan superior")
    camera.open("out/index.html", WIDE)
    save("study_list", camera.take("header", "#scan-list tbody tr:nth-child(4)"))
    camera.open("out/index.html#eyes")
    save("study_eyes", camera.take("header", "#eye-list"))
    baseline = min(Path("out").glob("P02_*"))
    camera.open(f"{baseline.as_posix()}/comparison.html", WIDE)
    save("comparison", camera.take(".stack", ".stack"))

    with reviewing("out") as address:
        camera.open_review(address, baseline)
        save("review", camera.take("body"))
        save("review_carry", carry(camera, address, min(Path("out").glob("P01_*"))))


def carry(camera: Camera, address: str, folder: Path) -> Image.Image:
    """Lift BM into the PED on five B-scans, draw it back on the outer two, and carry it across."""
    result = read_result(folder.resolve())
    right = result.visit.segmentation.rows
    middle, wrong = round(result.visit.measurements.fovea.bscan), right.copy()
    near = np.s_[:, middle - 2 : middle + 3]
    wrong[-1][near] -= 0.6 * (right[-1] - right[-2])[near]
    save_correction(result, rows=wrong)

    camera.open_review(address, folder)
    panels = [camera.take(".screen")]
    for keys, bscan in (("d" + Keys.LEFT * 2, middle - 2), (Keys.RIGHT * 4, middle + 2)):
        camera.press(keys)
        camera.stroke(*[(ascan, right[-1, ascan, bscan]) for ascan in range(150, 390, 20)])
    panels.append(camera.take(".screen"))
    camera.press("c")
    camera.take(".screen")
    camera.press(Keys.LEFT * (camera.run("return review.stack.active.index") - middle))
    panels.append(camera.take(".screen"))
    across, down = (side // 5 for side in panels[0].size)
    middles = [ImageOps.crop(panel, (across, down, across, down)) for panel in panels]
    return Image.fromarray(np.hstack([ImageOps.expand(one, 3, "white") for one in middles]))


def adaptation(camera: Camera) -> None:
    retinaseg("simulate -o lab")
    retinaseg("adapt lab -o adapted --minutes 1")
    camera.open("adapted/adaptation.html")
    save("adaptation", camera.take("header", "section:has(table)"))


if __name__ == "__main__":
    groups = {group.__name__: group for group in (concepts, report, quality, study, adaptation)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=groups, metavar="GROUP", help=", ".join(groups))
    names = parser.parse_args().names
    with tempfile.TemporaryDirectory() as folder, chdir(folder), open_browser() as browser:
        for name in names:
            groups[name](Camera(browser, "review.stack"))
