"""Say what files and folders hold, as `retinaseg inspect` prints it. No model is loaded."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.io.discovery import discover
from monai_ext.io.readers import FORMATS
from monai_ext.io.reading import read_scan
from monai_ext.io.source import ScanSource
from monai_ext.io.spacing import AXIS_NAMES
from monai_ext.volume import Scan

EYES = {"R": "right", "L": "left"}
ORIGINS = {"file": "from the file", "nominal": "nominal"}


def inspect(inputs: Sequence[str | Path], show: Callable[[str], None] = print) -> None:
    """Read each scan as `segment` would and `show` what was found, line by line.

    Nothing that a header says of the patient is shown.

    Raises:
        InputError: After the listing, if a scan cannot be read or there is none.
    """
    sources, passed_over = discover(inputs, allow_empty=True)
    failures = 0
    for source in sources:
        try:
            facts = [*_describe_source(source), *_describe_scan(read_scan(source))]
        except InputError as error:
            facts, failures = [("failed", str(error))], failures + 1
        show(_printable(source.name))
        for label, fact in facts:
            show(_printable(f"  {label:<9}{fact}"))
    if passed_over:
        show("Passed over")
    for path, reason in passed_over:
        show(_printable(f"  {path} {reason}"))
    show(f"{len(sources) - failures} readable, {failures} failed, {len(passed_over)} passed over")
    if failures:
        raise InputError(f"{failures} of {len(sources)} scans cannot be read")
    if not sources:
        raise InputError("no scan was found")


def _describe_source(source: ScanSource) -> Iterator[tuple[str, str]]:
    details = [FORMATS[str(source.format)].title]
    if len(source.files) > 1:
        details.append(f"{len(source.files)} files")
    yield "source", f"{source.path} ({', '.join(details)})"


def _describe_scan(scan: Scan) -> Iterator[tuple[str, str]]:
    geometry, (height, width, depth) = scan.geometry, scan.image.shape
    yield "size", f"{height} rows, {width} A-scans, {depth} B-scan{'s' * (depth > 1)}"
    first = depth > 1 and geometry.first_bscan and f"first B-scan {geometry.first_bscan}"
    yield "pattern", ", ".join(filter(None, (geometry.pattern, geometry.region, first)))
    axes = list(zip(AXIS_NAMES, geometry.spacing, strict=True))
    distances = ", ".join(
        f"{name} {um:.4g} µm" if um else f"{name} unknown"
        for name, um in axes[: 3 if geometry.pattern == "raster" else 2]
    )
    origin = geometry.spacing_origin
    yield "spacing", f"{distances} ({ORIGINS[origin]})" if origin else "unknown"
    yield "eye", f"{EYES[geometry.eye]} ({ORIGINS['file']})" if geometry.eye else "unknown"
    if extras := [*scan.device_rows, *["fundus picture"] * (scan.fundus is not None)]:
        yield "device's", ", ".join(extras)
    for flag in geometry.flags:
        yield "flag", f"{flag.code}: {flag.wording.format_map(flag.data)}"


def _printable(line: str) -> str:
    """Keep a file's name from moving the cursor or starting a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
