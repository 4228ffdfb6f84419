"""Libraries that only some commands need."""

from collections.abc import Iterator
from contextlib import contextmanager

from monai_ext.errors import InputError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Put a missing library in one line that names the extra of ``setup.cfg`` which holds it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'this needs {error.name}; to add it, run: pip install "retinaseg[{extra}]"'
        ) from error
