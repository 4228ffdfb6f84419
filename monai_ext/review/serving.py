"""Start and stop the review's server."""

import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import uvicorn

from monai_ext.cohort.comparisons import update_comparisons
from monai_ext.cohort.folder import find_results, is_result
from monai_ext.cohort.ledger import Ledger
from monai_ext.errors import InputError, writing_to
from monai_ext.review.desk import Desk
from monai_ext.review.web import HOST, build_api


def serve(output_dir: str | Path, *, port: int, scans: Sequence[str | Path] = ()) -> None:
    """Serve the review of an output folder on 127.0.0.1 until it is interrupted.

    Args:
        port: 0 picks a free one.
        scans: Where the scans are now, if they have moved.
    """
    folder = Path(output_dir).resolve()
    if is_result(folder):
        raise InputError(f"{output_dir}: is one scan's result; give the folder that holds it")
    if not find_results(folder):
        raise InputError(
            f"{output_dir}: holds no results; give a folder that 'retinaseg segment' wrote"
        )
    with writing_to(folder):
        had_comparisons = bool(Ledger.read(folder).comparisons)
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"port {port} is taken or not allowed; choose one with --port") from error
    with listener, closing(Desk(folder, [*map(Path, scans)])) as desk, suppress(KeyboardInterrupt):
        server = build_server(desk)
        address = f"http://{HOST}:{listener.getsockname()[1]}/"
        print(f"Open {address} in a browser. Ctrl+C stops the review.", flush=True)
        server.run([listener])
    if desk.has_saved and had_comparisons:
        update_comparisons(folder)


def build_server(desk: Desk) -> uvicorn.Server:
    """It logs no requests, since the names of scans can identify patients."""
    config = uvicorn.Config(build_api(desk), lifespan="off", log_level="warning", access_log=False)
    return uvicorn.Server(config)
