"""How long a grader waits in Chromium: for a study's page, for a volume, for an edit and a save."""

import os
import shutil
import socket
import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from selenium import webdriver

from benchmarks.speed.timing import seconds
from monai_ext.review.desk import Desk
from monai_ext.review.serving import build_server
from monai_ext.review.web import HOST

SWITCHES = "headless disable-gpu disable-background-networking window-size=1366,768"
VOLUMES, MOVES = 2, 20
PRELUDE = """
const done = arguments[0], frame = () => new Promise(requestAnimationFrame);
const until = async (ready) => { while (!ready()) await new Promise((go) => setTimeout(go, 20)); };
const press = (key) => dispatchEvent(new KeyboardEvent("keydown", { key }));
const shown = async () => {
  await until(() => review.main.ariaBusy === "false");
  await frame();
};
"""
# A scan far down the list, which the server has not read ahead.
OPEN = "find('worklist').children[{place}].click(); await shown();"
STEP = f"""
for (let step = 0; step < {MOVES}; step++) {{
  press("ArrowRight");
  do await frame(); while (!review.stack.active.ready);
}}"""
EDIT = """
const { index, bscan, scan } = review.stack.active, boundary = bscan.rows.length - 1;
const points = [0.4, 0.6].map((at) => Math.round(at * scan.width))
  .map((ascan) => [ascan, bscan.rows[boundary][ascan] + 5]);
await review.draft.add({ kind: "line", bscan: index, boundary, points }); await frame();"""


def start_browser() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for switch in [*SWITCHES.split(), *["no-sandbox"] * as_root]:
        options.add_argument(f"--{switch}")
    browser = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
    browser.set_script_timeout(300)
    return browser


class Stopwatch:
    def __init__(self, browser: webdriver.Chrome) -> None:
        self.browser, self.laps = browser, {}

    def run(self, script: str) -> None:
        self.browser.execute_async_script(f"{PRELUDE} (async () => {{ {script} }})().then(done);")

    def time(self, task: str, work: str | Callable[[], object], *, count: int = 1) -> None:
        """Time a script in the page, or a function, that does a task `count` times."""
        taken = seconds(self.run, work) if isinstance(work, str) else seconds(work)
        self.laps.setdefault(task, []).append(taken / count)


def draw(browser: webdriver.Chrome) -> None:
    hand = webdriver.ActionChains(browser, duration=0)
    hand.click_and_hold(browser.find_element("css selector", ".screen"))
    for _ in range(MOVES):
        hand.move_by_offset(4, 0)
    hand.perform()


def time_review(watch: Stopwatch, address: str) -> None:
    browser = watch.browser
    watch.time("Opening the review", lambda: (browser.get(address), watch.run("await shown();")))
    for volume in range(VOLUMES):
        watch.run("await ask('tables'); await new Promise((go) => setTimeout(go, 1000));")
        watch.run("await ask('prepare', review.list.beside(review.name, 1));")
        watch.time("Opening the next volume", "press('j'); await shown();")
        watch.time("Opening any other volume", OPEN.format(place=10 * volume + 10))
        watch.run("await ask('prepare', review.list.beside(review.name, 1)); press('d');")
        watch.time("Stepping to a B-scan", STEP, count=MOVES)
        watch.time("Following the pointer", partial(draw, browser), count=MOVES)
        webdriver.ActionChains(browser, duration=0).release().perform()
        watch.time("Applying a stroke", EDIT)
        watch.time("Saving, until the new numbers show", "press('s'); await shown();")
        watch.time("The tables after that, in the background", "await ask('tables');")


def time_browsing(output_dir: Path) -> dict[str, float]:
    """The median time of each task. Corrections are saved to `output_dir`."""
    with start_browser() as browser:
        watch = Stopwatch(browser)
        index = (output_dir / "index.html").as_uri()
        watch.time("Opening `index.html`", partial(browser.get, index))
        with socket.create_server((HOST, 0)) as listener, closing(Desk(output_dir)) as desk:
            desk.await_tables()
            server = build_server(desk)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            time_review(watch, f"http://{HOST}:{listener.getsockname()[1]}/")
            server.should_exit = server.force_exit = True
            thread.join()
    return {task: median(laps) for task, laps in watch.laps.items()}
