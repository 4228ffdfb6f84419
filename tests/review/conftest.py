import shutil
import socket
import threading
from contextlib import closing

import pytest

from monai_ext.cohort.manifest import list_scans
from monai_ext.cohort.runner import CohortRunner
from monai_ext.review.desk import Desk
from monai_ext.review.serving import build_server
from tests.cohort.fakes import FakeSegmenter, write_study

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="session")
def segmented(tmp_path_factory):
    """Two visits of one eye, a and b #2, and another patient's c. Nobody changes this one."""
    folder = tmp_path_factory.mktemp("study")
    rows = [("a", 0, "P1,week 0,,R"), ("b #2", 1, "P1,week 4,,R"), ("c", 2, f"{MARKUP},week 0,,R")]
    sources = list_scans((), write_study(folder, rows))
    CohortRunner(segmenter=FakeSegmenter(), sources=sources, output_dir=folder / "out").run()
    return folder / "out"


@pytest.fixture
def out(segmented, tmp_path):
    return shutil.copytree(segmented, tmp_path / "out")


@pytest.fixture
def address(out):
    """That of a review of `out`."""
    with socket.create_server(("127.0.0.1", 0)) as listener, closing(Desk(out)) as desk:
        server = build_server(desk)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = server.force_exit = True
        thread.join()
