"""What one check finds, and its line in the table."""

from collections.abc import Sequence
from typing import NamedTuple

COLUMNS = "{:46} {:6} {:>8} {:>9}  {}"
HEADER = COLUMNS.format("Check", "Result", "CPU ms", "Device ms", "Differences (limits)")


class Difference(NamedTuple):
    """How far the device's result lies from the expected one, and how far it may."""

    name: str
    value: float
    limit: float


class Finding(NamedTuple):
    """The outcome of a check.

    Attributes:
        error: Why it could not be completed.
    """

    differences: Sequence[Difference] = ()
    cpu_seconds: float | None = None
    device_seconds: float | None = None
    error: str = ""

    @property
    def passed(self) -> bool:
        """False for a difference of NaN too."""
        return not self.error and all(value <= limit for _, value, limit in self.differences)

    def line(self, check: str) -> str:
        """Its row under `HEADER`."""
        seconds = self.cpu_seconds, self.device_seconds
        times = ("" if time is None else f"{1000 * time:.0f}" for time in seconds)
        found = (f"{name} {value:.2g} ({limit:g})" for name, value, limit in self.differences)
        result = "pass" if self.passed else "FAIL"
        return COLUMNS.format(check, result, *times, self.error or ", ".join(found))

    @classmethod
    def of_error(cls, error: BaseException) -> Finding:
        """The first line of its deepest cause, as MONAI wraps errors in its own."""
        while error.__cause__:
            error = error.__cause__
        return cls(error=f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0])
