"""Running a compiler as a child process."""

import signal
import subprocess
from collections.abc import Sequence

from opdiff.converters.diagnostics import ERROR_LINE, mlir_diagnostic
from opdiff.core.errors import ToolCrash, ToolError


def run_tool(name: str, command: Sequence[str], given: bytes = b"") -> bytes:
    """What the command writes to its standard output."""
    done = subprocess.run(command, input=given, capture_output=True, check=False)
    log = done.stderr.decode(errors="replace")
    if done.returncode < 0:
        said = f": {mlir_diagnostic(log)}" if ERROR_LINE.search(log) else ""
        raise ToolCrash(f"{name} died of {signal.Signals(-done.returncode).name}{said}", log)
    if done.returncode:
        raise ToolError(mlir_diagnostic(log), log)
    return done.stdout
