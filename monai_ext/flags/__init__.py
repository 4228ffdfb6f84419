"""What a reader of a result should be told: a code with its data, worded in one module a subject.

Example:
    >>> PAGES_MISSING = Flag("pages_missing", "{count} pages are missing.")
    >>> str(PAGES_MISSING(count=2))
    'pages_missing: 2 pages are missing.'
"""

from monai_ext.flags.flag import Flag, Remedy

__all__ = ["Flag", "Remedy"]
