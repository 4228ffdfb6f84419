"""Errors that users can fix, and their one-line presentation."""

import sys
from types import TracebackType


class InputError(ValueError):
    """A file, option or configuration is unusable. The message names it and the cause."""


def find_input_error(error: BaseException | None) -> InputError | None:
    """Return the `InputError` that MONAI wrapped in its own exceptions, if there is one."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


def show_input_errors_in_one_line() -> None:
    """Make an uncaught `InputError` print its message in place of a traceback."""

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if cause := find_input_error(error):
            print(f"error: {cause}", file=sys.stderr)
        else:
            sys.__excepthook__(kind, error, trace)

    sys.excepthook = show
