"""The one line that matters in a compiler's output."""

import re

LONGEST = 400
ERROR_LINE = re.compile(r"\berror: |LLVM ERROR|Assertion .* failed")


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
