"""A person's hands and eyes on a page that has a B-scan viewer."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

BROWSER_SWITCHES = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync window-size=1366,768"
)


def open_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for switch in BROWSER_SWITCHES.split():
        options.add_argument(f"--{switch}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With the driver's path given, Selenium neither downloads one nor reports usage.
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


class Page:
    """`stack` is the script's expression for the page's viewers."""

    def __init__(self, browser, stack):
        self.browser, self.stack, self.run = browser, stack, browser.execute_script

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def find_all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.innerText)"
        return self.run(script, selector)

    def drawing(self, selector):
        return self.run("return document.querySelector(arguments[0]).toDataURL()", selector)

    def wait(self, condition):
        WebDriverWait(self.browser, 60, poll_frequency=0.02).until(lambda _: condition())

    def press(self, keys):
        ActionChains(self.browser, duration=0).send_keys(keys).perform()

    def point_at(self, position):
        self.stroke(position, pressed=False)

    def stroke(self, *positions, pressed=True):
        """Move the pointer through positions in the B-scan, each an A-scan and a row."""
        self.wait(lambda: self.run(f"return {self.stack}.active.ready"))
        script = f"""
            const {{ screen, matrix }} = {self.stack}.active;
            screen.scrollIntoView({{ block: "nearest" }});
            const {{ left, top }} = screen.getBoundingClientRect();
            return arguments[0].map((at) => new DOMPoint(...at).matrixTransform(matrix))
              .map(({{ x, y }}) => [Math.round(left + x), Math.round(top + y)]);"""
        first, *others = self.run(script, [[*map(float, position)] for position in positions])
        chain = ActionChains(self.browser, duration=0)
        pointer = chain.w3c_actions.pointer_action.move_to_location(*first)
        if pressed:
            pointer.pointer_down()
        for place in others:
            pointer.move_to_location(*place)
        if pressed:
            pointer.pointer_up()
        chain.perform()
