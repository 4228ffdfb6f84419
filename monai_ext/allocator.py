"""Tuning the C allocator for networks on the CPU."""

import ctypes
import platform

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MEBIBYTE = 2**20


def reuse_freed_memory() -> None:
    """Have glibc keep freed feature maps and volumes for the next batch or scan.

    By default it returns each to the kernel, and faulting them in again takes a quarter of a step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for mebibytes in (32, 256):  # Before version 2.35 it refuses the larger.
            libc.mallopt(M_MMAP_THRESHOLD, mebibytes * MEBIBYTE)
        libc.mallopt(M_TRIM_THRESHOLD, 512 * MEBIBYTE)
