"""One scan has one result folder for good, wherever the scan moves and whatever joins it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PureWindowsPath

from monai_ext.cohort import folder as files
from monai_ext.cohort.facts import ScanFacts
from monai_ext.cohort.ledger import Ledger
from monai_ext.cohort.provenance import Fingerprint, Provenance, fingerprint
from monai_ext.errors import InputError
from monai_ext.io.atomic import move
from monai_ext.io.discovery import find_scans
from monai_ext.io.naming import with_free_names
from monai_ext.io.source import ScanSource

logger = logging.getLogger(__name__)

# How many of a path's last parts are compared, to tell apart scans that have moved.
TAIL_LENGTHS = (4, 3, 2, 1)


@dataclass(frozen=True)
class ListedScan:
    """One scan of a run.

    Attributes:
        keys: With `facts`, what its row of a manifest says. Both are ``None`` without one.
        fingerprint: If it has been hashed already.
    """

    source: ScanSource
    keys: Mapping[str, str] | None = None
    facts: ScanFacts | None = None
    fingerprint: Fingerprint | None = field(default=None, repr=False)

    @property
    def path(self) -> str:
        """As `Provenance.source` holds it."""
        return str(self.source.path.resolve())


def assign_folders(entries: Sequence[ListedScan], output_dir: Path) -> list[ListedScan]:
    """Name each scan after the result or failure that it has in `output_dir`, or else anew."""
    results, unreadable = _read_results(output_dir)
    if results:
        entries = [_hashed(entry) for entry in entries]
    names = _match(entries, results)
    failures = Ledger.read(output_dir).failures
    failed = {(one.source, one.series): name for name, one in failures.items()}
    for index, entry in enumerate(entries):
        # A damaged result may be this scan's, which must then fail and not gain a second one.
        if index not in names and entry.source.name in unreadable:
            names[index] = entry.source.name
        name = failed.get((entry.path, entry.source.series))
        if index not in names and name and (name in unreadable or _is_free(output_dir / name)):
            names[index] = name

    taken = [*names.values(), *(name for name, one in failures.items() if one.lasts)]
    taken += [path.name for path in output_dir.iterdir() if not _is_free(path)]
    new = [index for index in range(len(entries)) if index not in names]
    new.sort(key=lambda index: entries[index].path)
    named = with_free_names([entries[index].source.name for index in new], taken)
    names |= zip(new, named, strict=True)
    return [
        replace(entry, source=replace(entry.source, name=names[index]))
        for index, entry in enumerate(entries)
    ]


def _is_free(path: Path) -> bool:
    with suppress(OSError):
        return not path.exists() or not any(path.iterdir())
    return False


def _hashed(entry: ListedScan) -> ListedScan:
    with suppress(InputError):  # Reading the scan will name the cause.
        return replace(entry, fingerprint=fingerprint(entry.source))
    return entry


def _read_results(output_dir: Path) -> tuple[dict[str, Provenance], set[str]]:
    """Each result by its name, and the names of those that cannot be read."""
    results, unreadable = {}, set()
    for folder in files.find_results(output_dir):
        try:
            results[folder.name] = files.read_provenance(folder)
        except InputError:
            unreadable.add(folder.name)
    _retire_twins(output_dir, results)
    return results, unreadable


def _retire_twins(output_dir: Path, results: dict[str, Provenance]) -> None:
    """0.1.0 gave a scan a second result when a namesake arrived. Move that into the first."""
    by_scan = defaultdict(list)
    for name, result in results.items():
        if result.measured_by is None:
            by_scan[result.source, result.series, result.recipe.input_sha256].append(name)
    for names in (names for names in by_scan.values() if len(names) > 1):
        worked_on = [name for name in names if files.holds_work(output_dir / name, results[name])]
        first = min(worked_on or names, key=lambda name: (-len(results[name].history), len(name)))
        for twin in sorted({*names} - {first, *worked_on}):
            (output_dir / first / files.VERSIONS).mkdir(exist_ok=True)
            kept = move(output_dir / twin, output_dir / first / files.VERSIONS / twin)
            logger.warning("%s: was a second result of one scan; it is now %s", twin, kept)
            del results[twin]


def _match(entries: Sequence[ListedScan], results: Mapping[str, Provenance]) -> dict[int, str]:
    """The name of the result of each entry that has one, by the surest evidence first."""
    paths = [entry.path for entry in entries]
    scans = [entry.fingerprint and entry.fingerprint.content for entry in entries]
    content_of = dict(entry.fingerprint for entry in entries if entry.fingerprint)
    in_this_run = set(paths)
    names: dict[int, str] = {}

    def pair(key: Callable[[str, str | None, int | None], Hashable], *, copies: bool) -> None:
        claimed, waiting = set(names.values()), defaultdict(list)
        for name, result in results.items():
            content = result.content_sha256 or content_of.get(result.recipe.input_sha256, "")
            if name not in claimed:
                waiting[key(result.source, content, result.series)].append(name)
        for index in sorted(set(range(len(entries))) - set(names), key=paths.__getitem__):
            entry = entries[index]
            candidates = waiting[key(paths[index], scans[index], entry.source.series)]
            for name in candidates:
                result = results[name]
                left = result.source in in_this_run or not Path(result.source).exists()
                if left or (copies and (not entry.keys or result.keys in ({}, entry.keys))):
                    names[index] = name
                    candidates.remove(name)
                    break

    pair(lambda path, content, _: (path, content), copies=False)
    for length in TAIL_LENGTHS:  # moved, or copied
        pair(lambda path, content, _, length=length: (_tail(path, length), content), copies=True)  # type: ignore[misc]
    pair(lambda _, content, __: content, copies=False)  # renamed
    pair(lambda path, _, series: (path, series), copies=False)  # exported again
    return names


def _tail(path: str | Path, length: int) -> tuple[str, ...]:
    """Windows takes either slash, so this reads a path from any system."""
    return PureWindowsPath(path).parts[-length:]


class ScanFinder:
    """Finds the scans of results: where they were, or among `places` to which they have moved."""

    def __init__(self, places: Sequence[Path] = ()) -> None:
        self._by_tail: dict[tuple[str, ...], list[ScanSource]] = defaultdict(list)
        self._sources = find_scans(places) if places else []
        self._fingerprint = cache(fingerprint)
        for source in self._sources:
            for length in TAIL_LENGTHS:
                self._by_tail[_tail(source.path.resolve(), length)].append(source)

    def find(self, folder: Path, provenance: Provenance) -> tuple[ScanSource, Fingerprint]:
        """The scan of the result in `folder`."""
        for source in self._candidates(folder, provenance):
            with suppress(InputError):
                if provenance.is_of(scan := self._fingerprint(source)):
                    return source, scan
        raise InputError(
            f"{folder}: its scan {provenance.source} has moved or changed; say where the original "
            "is with --scans"
        )

    def _candidates(self, folder: Path, provenance: Provenance) -> Iterator[ScanSource]:
        for length in TAIL_LENGTHS:
            yield from self._by_tail.get(_tail(provenance.source, length), ())
        for place in filter(None, (provenance.source, provenance.relative_source)):
            with suppress(InputError):
                yield from find_scans([(folder / place).resolve()])
        yield from self._sources
