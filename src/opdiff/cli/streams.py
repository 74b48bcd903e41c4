"""Standard streams that may be closed or full. A run goes on without them, and still writes its files."""

import io
import os
import sys
from typing import Any

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(10, 32), *range(127, 160))}


def harmless(text: str) -> str:
    """A name or a log must not be able to move the cursor."""
    return text.translate(_CONTROLS)


class Output(io.FileIO):
    """Drops what it cannot write, and keeps the first `error`."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.error else super().write(data)
        except OSError as error:
            self.error = error
            return len(data)


def guard() -> Output:
    """Replaces `sys.stdout` and `sys.stderr`, and returns what the first writes to."""
    # Otherwise the next file or socket to be opened would take a closed stream's number.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    outputs = Output(1, "w", closefd=False), Output(2, "w", closefd=False)
    encoding = getattr(sys.stdout, "encoding", None)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(each), encoding, "backslashreplace", line_buffering=True)
        for each in outputs
    )
    return outputs[0]
