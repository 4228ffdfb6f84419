import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest


@contextmanager
def _serving(root, *options):
    (root / "tmp").mkdir()
    command = [Path(sys.executable).with_name("retinaseg"), "label", "studies", "--port", "0"]
    process = subprocess.Popen(
        [*command, *options],
        cwd=root,
        env={**os.environ, "TMPDIR": str(root / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    log = []
    try:
        while not log or "Serving" not in log[-1]:
            log.append(process.stdout.readline())
            assert log[-1], "".join(log)
        url = log[-1].split()[-1]
        # A full pipe would block the server.
        threading.Thread(target=lambda: log.extend(process.stdout), daemon=True).start()
        yield SimpleNamespace(url=url, log=log)
    finally:
        process.terminate()
        process.wait(timeout=60)


@pytest.fixture(scope="session")
def serving():
    """A context that runs ``retinaseg label`` on ``root/studies``, and gives its URL and log."""
    return _serving
