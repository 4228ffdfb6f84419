"""MONAI Label's endpoints for the editing loop, closed to web pages.

Its stock server also proxies, replaces weights and opens slides by path, for any origin.
"""

import json
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from monailabel.endpoints import activelearning, datastore, infer, info, train
from monailabel.interfaces.exception import MONAILabelException
from pydantic import ValidationError
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import Lifespan

from monai_ext.data.datalist import describe_invalid
from monai_ext.errors import InputError
from monai_ext.label_server.retina_app import RetinaApp
from monai_ext.label_server.retraining import TrainingOptions
from monai_ext.label_server.splits import split_patients

POLL_S = 0.2


def build_api(app: RetinaApp, *, hosts: Sequence[str], lifespan: Lifespan[FastAPI]) -> FastAPI:
    """The web application, for the `app` that MONAI Label's ``app_instance`` returns."""
    # The generated documentation pages would load scripts from other hosts.
    api = FastAPI(title="MONAILabel", docs_url=None, redoc_url=None, lifespan=lifespan)
    api.middleware("http")(_refuse_web_pages)
    api.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    for kind in (InputError, ValidationError, json.JSONDecodeError, MONAILabelException):
        api.add_exception_handler(kind, _explain)
    for endpoints in (info, activelearning, infer, datastore):
        api.include_router(endpoints.router)
    api.get("/train/")(train.status)
    api.delete("/train/")(train.stop)

    # The stock endpoint puts some of a request's values into the training process's environment.
    @api.post("/train/{model}")
    def start_training(
        model: str, params: dict[str, Any] | None = None, run_sync: bool = False
    ) -> Any:
        given = {key: value for key, value in (params or {}).items() if key != "client_id"}
        options = TrainingOptions.model_validate(given)
        split_patients(app.model(model), app.saved_labels)  # Refuse while the editor listens.
        task = train.run_model(model, options.model_dump())
        while run_sync and task["status"] in ("SUBMITTED", "RUNNING"):
            time.sleep(POLL_S)
        return task

    return api


async def _refuse_web_pages(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Browsers add these headers to what a page asks for. Editors and typed addresses have none."""
    if "origin" in request.headers or request.headers.get("sec-fetch-site", "none") != "none":
        return JSONResponse({"detail": "web pages may not use this server"}, status_code=403)
    return await call_next(request)


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        detail = describe_invalid(error)
    elif isinstance(error, MONAILabelException):
        detail = error.msg
    else:
        detail = str(error)
    return JSONResponse({"detail": detail}, status_code=400)
