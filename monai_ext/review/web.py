"""The review's web application. It answers only its own page, and reads no path from a request."""

from collections.abc import Awaitable, Callable
from io import BytesIO
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from PIL import Image
from pydantic import NonNegativeInt, StringConstraints
from starlette.middleware.trustedhost import TrustedHostMiddleware

from monai_ext.cohort.comparisons import compare_results
from monai_ext.cohort.corrections import restore_version
from monai_ext.cohort.folder import StaleVersionError
from monai_ext.cohort.provenance import Review
from monai_ext.cohort.result import Result
from monai_ext.errors import InputError
from monai_ext.report.comparison import render_comparison
from monai_ext.report.page import render_report
from monai_ext.report.templating import render_template
from monai_ext.review.desk import Desk, UnknownScanError
from monai_ext.review.draft import Draft
from monai_ext.review.edits import Edits, Message
from monai_ext.review.page import PACKAGE, render_scan

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 32_000_000
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
STATUS_BY_ERROR: dict[type, int] = {UnknownScanError: 404, StaleVersionError: 409}

Author = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]


class Preview(Message):
    """Asks how `bscans` look after `edits` to the result's `revision`."""

    revision: str
    edits: Edits
    bscans: frozenset[NonNegativeInt]


class Save(Message):
    """`seen_bscans` count as checked only with the verdict to accept."""

    revision: str
    edits: Edits = ()
    verdict: Literal["accept", "reject"] | None = None
    seen_bscans: frozenset[NonNegativeInt] = frozenset()
    author: Author = ""

    def __call__(self, result: Result) -> Result:
        draft, latest = Draft(result, self.edits), result.provenance.latest
        review: Review = "corrected" if draft.differs else latest.review
        checked = draft.drawn_bscans
        if self.verdict == "accept":
            review = "corrected" if review == "corrected" or latest.labels else "accepted"
            checked |= self.seen_bscans
        elif self.verdict == "reject":
            review = "rejected"
        return draft.save(review=review, checked=checked, author=self.author)


class Restore(Message):
    """Makes an earlier `version` the latest."""

    revision: str
    version: NonNegativeInt
    author: Author = ""

    def __call__(self, result: Result) -> Result:
        if self.version >= len(result.provenance.history):
            raise InputError(f"this result has no version {self.version}")
        return restore_version(result, self.version, author=self.author)


def build_api(desk: Desk) -> FastAPI:
    """Every route that concerns one scan takes its name as the parameter ``scan``."""
    api = FastAPI(openapi_url=None, telemetry={"auto_configure": False})
    api.middleware("http")(_guard)
    api.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    for kind in (InputError, RequestValidationError):
        api.add_exception_handler(kind, _explain)

    @api.get("/")
    def page() -> Response:
        return _html(render_template("review.html", PACKAGE, study=desk.output_dir.name))

    @api.get("/scripts.js")
    def scripts() -> Response:
        return Response(render_template("scripts.js", PACKAGE), media_type="text/javascript")

    @api.get("/worklist")
    def worklist() -> Response:
        return JSONResponse(desk.worklist())

    @api.get("/scan")
    def open_scan(scan: str) -> Response:
        return _html(render_scan(desk.current(scan), desk.study))

    @api.get("/prepare", status_code=204)
    def prepare(scan: str) -> None:
        desk.result(scan)

    @api.get("/picture")
    def picture(scan: str, bscan: NonNegativeInt) -> Response:
        image, buffer = desk.result(scan).scan.image, BytesIO()
        if bscan >= image.shape[2]:
            raise InputError(f"{scan} has no B-scan {bscan}")
        Image.fromarray(image[..., bscan]).save(buffer, "png", compress_level=0)
        return Response(buffer.getvalue(), media_type="image/png")

    @api.get("/report")
    def report(scan: str) -> Response:
        return _html(render_report(*desk.current(scan).visit))

    @api.get("/comparison")
    def comparison(scan: str) -> Response:
        if not (titles := desk.study.visits_around(scan)):
            raise InputError(f"{scan} has no other visit to be compared with")
        visits = compare_results([desk.current(name) for name in titles], same_eye=True)
        return _html(render_comparison(visits, [*titles.values()]))

    @api.post("/preview")
    def preview(scan: str, wanted: Preview) -> dict[str, Any]:
        draft = Draft(desk.current(scan, wanted.revision), wanted.edits)
        return {str(index): draft.packed(index) for index in wanted.bscans}

    @api.post("/save")
    def save(scan: str, wanted: Save) -> dict[str, str]:
        return {"review": desk.save(scan, wanted.revision, wanted).provenance.latest.review}

    @api.post("/restore")
    def restore(scan: str, wanted: Restore) -> dict[str, str]:
        return {"review": desk.save(scan, wanted.revision, wanted).provenance.latest.review}

    api.get("/tables", status_code=204)(desk.await_tables)
    return api


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Browsers say in these headers which page is asking. Another may only link to the start."""
    headers = request.headers
    ours = f"http://{headers['host']}"
    is_link = request.url.path == "/" and headers.get("sec-fetch-dest") == "document"
    from_afar = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if headers.get("origin", ours) != ours or (from_afar and not is_link):
        return JSONResponse({"detail": "other web pages may not use this server"}, 403)
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        detail = f"a request must state its length, and have at most {MAX_REQUEST_BYTES} bytes"
        return JSONResponse({"detail": detail}, 413)
    response = await call_next(request)
    response.headers.update(HEADERS)
    return response


def _html(text: str) -> Response:
    return HTMLResponse(text.encode(errors="backslashreplace"))


def _explain(request: Request, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return JSONResponse({"detail": detail}, STATUS_BY_ERROR.get(type(error), 400))
