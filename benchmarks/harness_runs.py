"""Running opdiff for a benchmark, and counting its results."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def run(results_file: Path, *arguments: str | Path) -> list[Result]:
    """The results of `opdiff run` with these arguments. Its report goes to a text file beside them."""
    results_file.unlink(missing_ok=True)
    command = [sys.executable, "-m", "opdiff", "run", "--json", results_file, *arguments]
    with results_file.with_suffix(".txt").open("w") as report:
        status = subprocess.run(command, stdout=report, check=False).returncode
    if status not in (0, 1):
        raise SystemExit(f"opdiff run ended with status {status}")
    return read(results_file)


def read(results_file: Path) -> list[Result]:
    results: list[Result] = json.loads(results_file.read_bytes())["results"]
    return results


def tally(results: list[Result]) -> str:
    verdicts = Counter(result["verdict"] for result in results)
    return ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.most_common())
