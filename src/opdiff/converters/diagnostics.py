"""The one line that matters in a compiler's output."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from opdiff.core.errors import ToolError, Unsupported, UsageError, is_slip

LONGEST = 400
ERROR_LINE = re.compile(r"\berror: |LLVM ERROR|Assertion .* failed")


@contextmanager
def briefly() -> Iterator[None]:
    """For exporters that wrap the cause in pages of advice: its first lines are the message."""
    try:
        yield
    except (ToolError, Unsupported, UsageError):
        raise
    except Exception as error:
        if is_slip(error):
            raise
        causes: list[BaseException] = [error]
        while causes[-1].__cause__ and len(causes) < 8:
            causes.append(causes[-1].__cause__)
        said = [re.sub(r"\x1b\[[\d;]*m", "", f"{type(each).__name__}: {each}") for each in causes[::-1]]
        first = " ".join(said[0].strip().partition("\n\n")[0].splitlines()[:3])
        raise ToolError(first[:LONGEST], "\n".join(said)) from error


def mlir_diagnostic(log: str) -> str:
    """The first error of an MLIR tool, with the name of its node if it gives one."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if ERROR_LINE.search(line)]
    # A summary may come first, with what it sums up as a note.
    if errors and "one or more illegal operations" in errors[0]:
        errors = [line.replace("note: ", "error: ", 1) for line in lines if "note: failed" in line] or errors
    line = next(iter(errors or lines), "it printed nothing")
    place, marker, text = line.partition("error: ")
    if not marker:
        return line[:LONGEST]
    if located := re.match(r"loc\((.*?)\): (.*)", text):
        place, text = located[1], located[2]
    # The operation's whole text may follow, of which only an ONNX operator's type says more.
    text = re.sub(r': %\w+(:\d+)? = "torch.operator".*?name = "([\w.]+)".*', r": \2", text)
    text = re.sub(r': (%\w+(:\d+)? = )?"[\w.]+"\(%.*', "", text)
    # A TensorFlow location is the operator's type, "Type:", and then its name.
    quoted = [name.partition("@")[0] for name in re.findall(r'"([^"]*)"', place)]
    names = [name for name in quoted if name and not name.endswith((":", ".py"))]
    return text[:LONGEST] + (f" (at {names[0]})" if names else "")
