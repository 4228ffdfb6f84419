"""Give each scan of a cohort an output folder of its own."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from monai_ext.io.source import ScanSource, split_suffix

RESERVED = ("measurements.csv", "comparison.html", "comparison.json")
MAX_PART_BYTES = 180  # With a qualifier this stays below the 255 that file systems allow.
MAX_QUALIFIER_BYTES = 40


def with_unique_names(sources: Sequence[ScanSource]) -> list[ScanSource]:
    """Qualify names that clash, even in letter case alone, with their folder, format or a hash.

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


def _candidates(source: ScanSource) -> list[str]:
    path = source.path.resolve()
    name = _safe(source.name, MAX_PART_BYTES)
    folder = _safe(source.path.absolute().parent.name, MAX_QUALIFIER_BYTES)
    kind = split_suffix(source.path)[1].strip(".").replace(".", "_") or str(source.format)
    digest = hashlib.sha256(os.fsencode(f"{path}\n{source.series}")).hexdigest()
    return [name, f"{name}_{folder}", f"{name}_{kind}", f"{name}_{digest[:8]}", digest]


def _safe(name: str, max_bytes: int) -> str:
    """A name that every file system takes as one visible folder."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)
    name = name.encode(errors="replace")[:max_bytes].decode(errors="ignore").replace("?", "_")
    return re.sub(r"\.partial$", "_partial", name.strip(". ")) or "scan"


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
