"""The index of an E2E file: a chain of directories, whose entries point to typed records."""

import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from monai_ext.errors import InputError
from monai_ext.io.readers.fields import check_length, read_at

WRAPPER = b"E2EMultipleVolumeFile"
WRAPPER_BYTES = 64
# The file's mark, and the position of the last directory.
FILE_HEADER = struct.Struct("<4s 72x I 8x")
# Its mark, the count of its entries, and the position of the directory before it.
DIRECTORY = struct.Struct("<6s 30x I 4x I 4x")
# The position, size and type of a record. The record itself says whose it is.
ENTRY = struct.Struct("<4x I I 24x I 4x")
RECORD = struct.Struct("<7s 17x I 4x 4i 4x I 4x")
# A value of up to this size stands in its entry, in place of a position.
INLINE_BYTES = 4
NONE = -1
IMAGE = 0x4000_0000


class Owner(NamedTuple):
    """Whose record one is, by HEYEX's own numbers. It is `NONE` below the record's level."""

    patient: int
    study: int = NONE
    series: int = NONE


class Chunk(NamedTuple):
    """Where a record's content lies, and the B-scan of its series that it describes, if any."""

    kind: int
    bscan: int
    start: int
    size: int


def read_index(file: BinaryIO) -> dict[Owner, list[Chunk]]:
    """Every intact record, in the order of the file. An entry that points astray is left out."""
    base = WRAPPER_BYTES if file.read(len(WRAPPER)) == WRAPPER else 0
    length = file.seek(0, os.SEEK_END)
    records: dict[Owner, list[Chunk]] = defaultdict(list)
    end, beyond = 0, {}
    for position, kind in sorted(dict(_entries(file, base, length)).items()):
        if position + RECORD.size > length:
            beyond[position] = kind
            continue
        mark, size, *owner, bscan, kind = RECORD.unpack(read_at(file, position, RECORD.size))
        if mark == b"MDbData":
            end = position + RECORD.size + size
            check_length(file, end)
            records[Owner(*owner)].append(Chunk(kind, bscan, position + RECORD.size, size))
    # Records follow each other, so an absent one that should come next was cut off.
    if end in beyond and IMAGE in beyond.values():
        check_length(file, max(beyond) + RECORD.size)
    return dict(records)


def _entries(file: BinaryIO, base: int, length: int) -> Iterator[tuple[int, int]]:
    """The position in the file and the type of each record that the index lists."""
    mark, position = FILE_HEADER.unpack(read_at(file, base, FILE_HEADER.size))
    if mark != b"CMDb":
        raise InputError("is not a Heidelberg E2E file; export it again")
    unread = length
    while position:
        mark, count, previous = DIRECTORY.unpack(read_at(file, base + position, DIRECTORY.size))
        entries = read_at(file, base + position + DIRECTORY.size, count * ENTRY.size)
        unread -= DIRECTORY.size + len(entries)
        if mark != b"MDbDir" or previous == position or unread < 0:
            raise InputError("its index is damaged; export it again")
        for start, size, kind in ENTRY.iter_unpack(entries):
            if kind and size > INLINE_BYTES:
                yield base + start, kind
        position = previous
