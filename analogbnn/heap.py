"""When glibc's allocator gives freed memory back to the system. Other C libraries are left as they are."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as malloc.h numbers them
_MB = 2**20


def reuse_freed_memory() -> None:
    """By default each batch's activations are given back, and the next batch faults them in again, page by page. That
    takes up to a third of a convolutional network's time. This holds for the whole process, so only the commands and
    their workers call it."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, 32 * _MB)  # the most that every release takes
    libc.mallopt(_MMAP_THRESHOLD, 256 * _MB)
    libc.mallopt(_TRIM_THRESHOLD, 512 * _MB)


def release_freed_memory() -> None:
    """Glibc keeps what is freed between blocks in use, which after a backward pass can be as much as the weights."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
