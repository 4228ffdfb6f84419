"""Give each scan of a cohort an output folder of its own."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

from monai_ext.io.source import ScanSource, split_suffix

RESERVED = (
    *("measurements.csv", "changes.csv", "passed_over.csv", "index.html"),
    *("comparison.html", "comparison.json"),
    *("con", "prn", "aux", "nul"),  # Windows keeps these for devices.
    *(f"{port}{number}" for port in ("com", "lpt") for number in range(1, 10)),
)
MAX_PART_BYTES = 180  # With a qualifier this stays below the 255 that file systems allow.
MAX_QUALIFIER_BYTES = 40


def with_unique_names(sources: Sequence[ScanSource]) -> list[ScanSource]:
    """Qualify names that clash, even in letter case alone, with folders, the format or a hash.

    Every scan of a clash is qualified, so the names do not depend on the order of the inputs.
    """
    candidates = [_candidates(source) for source in sources]
    names: dict[int, str] = {}
    taken = set(RESERVED)
    for level in range(len(candidates[0]) if candidates else 0):
        wanted = {i: options[level] for i, options in enumerate(candidates) if i not in names}
        counts = Counter(_key(name) for name in wanted.values())
        for index, name in wanted.items():
            if counts[_key(name)] == 1 and _key(name) not in taken:
                names[index] = name
                taken.add(_key(name))
    return [replace(source, name=names[index]) for index, source in enumerate(sources)]


def with_free_names(names: Sequence[str], taken: Iterable[str]) -> list[str]:
    """Number as ``name-2``, ``name-3``… those of the distinct `names` that are `taken`."""
    occupied = {_key(name) for name in taken}
    unavailable = occupied | {_key(name) for name in names}
    free = []
    for name in names:
        if _key(name) in occupied:
            numbered = (f"{name}-{number}" for number in count(2))
            name = next(other for other in numbered if _key(other) not in unavailable)
            unavailable.add(_key(name))
        free.append(name)
    return free


def _candidates(source: ScanSource) -> list[str]:
    path = source.path.resolve()
    name = _safe(source.name, MAX_PART_BYTES)
    parents = source.path.absolute().parent.parts[1:]
    folder, *folders = (_safe("_".join(parents[-n:]), MAX_QUALIFIER_BYTES) for n in (1, 2, 3))
    kind = split_suffix(source.path)[1].strip(".").replace(".", "_") or str(source.format)
    digest = hashlib.sha256(os.fsencode(f"{path}\n{source.series}")).hexdigest()
    return [name, *(f"{name}_{part}" for part in (folder, kind, *folders, digest[:8])), digest]


def _safe(name: str, max_bytes: int) -> str:
    """A name that every file system takes as one visible folder."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)
    name = name.encode(errors="replace")[:max_bytes].decode(errors="ignore").replace("?", "_")
    return re.sub(r"\.partial$", "_partial", name.strip(". ")) or "scan"


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
