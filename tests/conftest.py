import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")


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
    from tests.browsing import open_browser

    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    with open_browser() as session:
        yield session
