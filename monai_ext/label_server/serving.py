"""Start and stop the server."""

import json
import logging
import os
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from monai_ext.errors import InputError
from monai_ext.label_server.installation import make_monailabel_importable, missing_library

if TYPE_CHECKING:
    from monai_ext.label_server.retina_app import RetinaApp

HOST = "127.0.0.1"


def serve(
    studies: str | Path,
    *,
    port: int,
    bundles: Sequence[str | Path],
    output_dir: str | Path | None = None,
) -> None:
    """Run MONAI Label on 127.0.0.1 until it is interrupted. It takes over the process.

    Args:
        port: 0 picks a free one.
        bundles: Shipped bundles' names, or any bundles' folders.
        output_dir: For labels and trained models. By default ``STUDIES-labels``, beside `studies`.
    """
    make_monailabel_importable()
    folder = Path(studies).resolve()
    if not folder.is_dir():
        raise InputError(f"{studies}: is not a folder; give the folder that holds the scans")
    workspace = Path(output_dir or f"{folder}-labels").resolve()
    if folder.is_relative_to(workspace) or workspace.is_relative_to(folder):
        raise InputError(f"{workspace}: overlaps the studies; choose a separate folder with -o")
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"port {port} is taken or not allowed; choose one with --port") from error
    with listener:
        _configure(folder, workspace, bundles)
        _run(listener)


def _configure(studies: Path, workspace: Path, bundles: Sequence[str | Path]) -> None:
    """MONAI Label reads its settings from the environment, here and in its training process."""
    conf = {"workspace": str(workspace), "bundles": list(map(str, bundles))}
    os.environ.update(
        MONAI_LABEL_APP_DIR=str(Path(__file__).parent),
        MONAI_LABEL_STUDIES=str(studies),
        MONAI_LABEL_APP_CONF=json.dumps(conf),
        MONAI_LABEL_SESSIONS="false",
        MONAI_LABEL_AUTH_ENABLE="false",
    )
    os.environ.setdefault("PYTHONPATH", "")  # Its training cannot start without one.
    # It logs requests, and the names of scans can identify patients.
    logging.getLogger("monailabel").setLevel(logging.ERROR)


def _run(listener: socket.socket) -> None:
    try:
        import uvicorn
        from monailabel.endpoints import train
        from monailabel.interfaces.utils.app import app_instance

        from monai_ext.label_server.upgrade import upgrade_saves
        from monai_ext.label_server.web import build_api
    except ModuleNotFoundError as error:
        raise missing_library(error.name) from error

    app: RetinaApp = app_instance()
    upgrade_saves(app.saved_labels)
    for model in app.models.values():
        model.segmenter()
    summary = _describe(app)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        # Converted scans, uploads and results stay private and go when the server does.
        tempfile.tempdir = scratch = tempfile.mkdtemp(prefix="retinaseg-label-")
        app.rank_in_background()
        print(summary, f"Serving http://{HOST}:{listener.getsockname()[1]}", sep="\n", flush=True)
        yield
        train.stop()
        if app.ranking:
            app.ranking.stop()
        shutil.rmtree(scratch)

    api = build_api(app, hosts=[HOST, "localhost"], lifespan=lifespan)
    config = uvicorn.Config(api, log_level="warning", access_log=False, timeout_graceful_shutdown=3)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _describe(app: RetinaApp) -> str:
    labels, studies = app.saved_labels, app.saved_labels.studies
    patients = {studies.patient(source) for source in studies.sources.values()}
    lines = [
        f"{len(studies.sources)} scans of {len(patients)} patients, {len(labels.graded())} graded",
        f"Labels and trained models: {labels.workspace}",
    ]
    for name, model in app.models.items():
        if model.bundle.is_relative_to(model.runs_folder):
            lines.append(f"{name} is the model trained here, {model.bundle}")
    if unreadable := sum(bool(source.problem) for source in studies.sources.values()):
        lines.append(f"{unreadable} scans cannot be read; 'retinaseg segment' says why")
    if studies.passed_over:
        lines.append(f"{len(studies.passed_over)} files are no scans; 'retinaseg inspect' says why")
    if orphans := labels.orphans():
        lines.append(f"{len(orphans)} saved labels are unused: their scans were renamed or changed")
    return "\n".join(lines)
