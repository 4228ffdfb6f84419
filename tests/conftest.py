import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")

BROWSER_SWITCHES = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync window-size=1366,768"
)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans. They are not part of the project, so these tests are opt-in."""
    folder = os.environ.get("RETINASEG_TEST_DATA")
    if not folder:
        pytest.skip("set RETINASEG_TEST_DATA to test on real scans")
    return Path(folder)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """One MLflow store for all runs, since making one takes seconds."""
    return f"sqlite:///{tmp_path_factory.mktemp('store') / 'mlflow.db'}"


@pytest.fixture(scope="session")
def browser():
    from selenium import webdriver

    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for switch in BROWSER_SWITCHES.split():
        options.add_argument(f"--{switch}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With the driver's path given, Selenium neither downloads one nor reports usage.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session
