"""Filling the templates. Every value is escaped, so names from files stay text."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from monai_ext import __version__
from monai_ext.measurements import etdrs
from monai_ext.measurements.figures import rounded
from monai_ext.measurements.thickness import NEUROSENSORY_RETINA, RETINA, WHOLE_RETINA
from monai_ext.report.colours import boundary_colours

PACKAGE = "monai_ext.report"
WITHHELD = "–"


def format_number(value: float | None, digits: int = 0, *, signed: bool = False) -> str:
    """Round for reading. A withheld value is a dash, and a trace is never shown as none."""
    if value is None:
        return WITHHELD
    value = rounded(value)  # As the files hold it, so that both round alike.
    if signed and round(value, digits):
        return f"{value:+.{digits}f}".replace("-", "−")
    if not signed and value > 0 and not round(value, digits):
        return f"<{10**-digits}"
    return f"{abs(value):.{digits}f}"


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(PACKAGE)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = format_number
    environment.globals.update(
        version=__version__,
        etdrs=etdrs,
        RETINA=RETINA,
        NEUROSENSORY_RETINA=NEUROSENSORY_RETINA,
        WHOLE_RETINA=WHOLE_RETINA,
        boundary_colours=boundary_colours,
    )
    return environment


def render_template(template: str, package: str = PACKAGE, **values: object) -> str:
    """Fill a file in the ``templates/`` of `package`, which may use those of the report."""
    return _environment(package).get_template(template).render(values)
