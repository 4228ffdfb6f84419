"""The size limit, and the one-line error that every reader gives for a bad file."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from monai_ext.errors import InputError

LARGEST_SHAPE = (1536, 2048, 1024)
MAX_VOXELS = math.prod(LARGEST_SHAPE)


class NotAScanError(InputError):
    """A sound file of another kind: an error when it is named, and passed over in a folder."""


def format_shape(shape: Sequence[int]) -> str:
    """Write a shape as ``496×768×61``."""
    return "×".join(str(length) for length in shape)


def check_shape(shape: Sequence[int]) -> None:
    """Refuse the shape that a header claims if it is empty or too large to allocate."""
    if min(shape, default=0) < 1:
        raise InputError(f"holds no pixels (its size is {format_shape(shape)}); export it again")
    if math.prod(int(length) for length in shape) > MAX_VOXELS:
        raise InputError(
            f"claims {format_shape(shape)} voxels, above the limit of "
            f"{format_shape(LARGEST_SHAPE)}; crop it, or export it again if the header is wrong"
        )


def check_complete(path: Path, expected_bytes: int) -> None:
    """Refuse a file that is shorter than its header says."""
    if (size := path.stat().st_size) < expected_bytes:
        raise InputError(f"is cut short ({size} of {expected_bytes} bytes); copy it again")


@contextmanager
def naming_failures(file: Path | str) -> Iterator[None]:
    """Turn any failure while reading `file` into a one-line `InputError` that starts with it."""
    try:
        yield
    except InputError as error:
        raise InputError(_one_line(f"{file}: {error}")) from error
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(_one_line(f"{file}: {error}; check its path and permissions")) from error
    except MemoryError as error:
        raise InputError(_one_line(f"{file}: does not fit in memory; crop it")) from error
    except ImportError:
        raise
    except Exception as error:  # Parsers fail on damaged bytes with every kind of exception.
        cause = str(error).strip()[-200:] or type(error).__name__
        message = f"{file}: is damaged or not what its name says ({cause}); export it again"
        raise InputError(_one_line(message)) from error


def _one_line(message: str) -> str:
    return " ".join(line.strip() for line in message.splitlines())
