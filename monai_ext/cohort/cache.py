"""What is slow to derive from results, kept in a hidden file that can be deleted at any time."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from monai_ext import __version__
from monai_ext.io.atomic import write_at_once


class Cache:
    """Plain data by key. Leaving the ``with`` block drops the entries that were not asked for."""

    def __init__(self, output_dir: Path, subject: str) -> None:
        self._path = output_dir / f".retinaseg-{subject}.json"
        self._stored: dict[str, Any] = {}
        self._used: dict[str, Any] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):
            self._stored = json.loads(self._path.read_bytes())[__version__]

    def get[Value](self, key: str, derive: Callable[[], Value]) -> Value:
        """The entry under `key`, which must change with all that `derive` reads."""
        if key not in self._used:
            self._used[key] = self._stored[key] if key in self._stored else derive()
        return self._used[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error:
            self._used |= self._stored
        if self._used.keys() != self._stored.keys():
            write_at_once(self._path, json.dumps({__version__: self._used}))
