"""Errors that users can fix, and their one-line presentation."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from uuid import uuid4


class InputError(ValueError):
    """A file, option or configuration is unusable. The message names it and the cause."""


class FileInUseError(InputError):
    """Windows will not replace a file while a program, such as Excel, has it open."""


def find_input_error(error: BaseException | None) -> InputError | None:
    """Return the `InputError` that MONAI wrapped in its own exceptions, if there is one."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


@contextmanager
def raising_input_errors() -> Iterator[None]:
    """Raise an `InputError` as itself and not as MONAI wraps it."""
    try:
        yield
    except RuntimeError as error:
        raise find_input_error(error) or error from None


@contextmanager
def writing_to(output_dir: Path) -> Iterator[None]:
    """Create and try out an output folder, and put any later failure to write in one line."""
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        # Not with tempfile, which on Windows tries for ever where it may not write.
        (trial := output_dir / f".retinaseg-{uuid4().hex[:8]}").touch()
        trial.unlink()
        yield
    except OSError as error:
        raise InputError(
            f"{output_dir}: cannot write there ({error.strerror or error}); "
            "choose a writable folder with free space and run again"
        ) from error


def show_input_errors_in_one_line() -> None:
    """Make an uncaught `InputError` print its message in place of a traceback."""

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if cause := find_input_error(error):
            print(f"error: {cause}", file=sys.stderr)
        else:
            sys.__excepthook__(kind, error, trace)

    sys.excepthook = show
