"""A shrunk case as a suite file."""

import hashlib
import io
import re
from pathlib import Path

import numpy as np

from opdiff.core.files import write_atomically
from opdiff.core.model_format import model_format
from opdiff.core.tensors import add_tensors
from opdiff.fuzz.batch import Report
from opdiff.fuzz.dialect import Dialect
from opdiff.report.messages import first_line, shorten

_LONGEST_NAME, _LONGEST_COMMENT = 60, 200


def save(folder: Path, dialect: Dialect, report: Report) -> Path:
    """Named after its operators and its content, so that it replaces no other case."""
    script, result = report.script, report.result
    assert script is not None
    body, stored = list(script.body(script.large)), {name: script.arrays[name] for name in script.large}
    digest = hashlib.sha256(repr((dialect.name, script.params, body)).encode())
    add_tensors(digest, stored)
    ops = "_".join(dict.fromkeys(line.op for line in script.lines))
    name = f"{re.sub(r'[^a-z0-9]+', '_', ops.lower()).strip('_')[:_LONGEST_NAME]}_{digest.hexdigest()[:6]}"
    said = f"{result.verdict} on {result.target}: {first_line(result.culprits[0].message)}"
    arguments = [
        f"opdiff.grid(quantize=[{value!r}])" if key == "quantize" else f"{key}={value!r}"
        for key, value in script.params.items()
    ]
    lines = [
        *(
            f"# {shorten(_printable(each), _LONGEST_COMMENT)}"
            for each in (f"Shrunk from {result.case}", "", said)
        ),
        *["from pathlib import Path", ""] * bool(stored),
        *["import numpy as np"] * (bool(stored) or any("np." in line for line in body)),
        "import opdiff",
        *dialect.imports,
        *["", 'arrays = dict(np.load(Path(__file__).with_suffix(".npz")))'] * bool(stored),
        f"\n\n@opdiff.{model_format(dialect.format).suite_decorator}({', '.join(arguments)})",
        f"def {name}(case):",
        *(f"    {line}" for line in (*dialect.opening, *body)),
    ]
    folder.mkdir(parents=True, exist_ok=True)
    if stored:
        np.savez(archive := io.BytesIO(), allow_pickle=False, **stored)
        write_atomically(folder / f"{name}.npz", archive.getvalue())
    write_atomically(path := folder / f"{name}.py", "".join(f"{line.rstrip()}\n" for line in lines).encode())
    return path


def _printable(text: str) -> str:
    """A target's words must stay in their comment."""
    return "".join(each if each.isprintable() else " " for each in text)
