"""How much this process has read, in any thread and any language. Only Linux says."""

import functools
import os
from contextlib import suppress

_own_bytes = 0


@functools.cache
def _descriptor() -> int | None:
    with suppress(OSError):
        return os.open("/proc/self/io", os.O_RDONLY)
    return None


def is_known() -> bool:
    return _descriptor() is not None


def bytes_read() -> int:
    """But for reading the count itself."""
    global _own_bytes
    if (descriptor := _descriptor()) is None:
        return 0
    text = os.pread(descriptor, 512, 0)
    _own_bytes += len(text)
    return int(text.split(None, 2)[1]) - (_own_bytes - len(text))
