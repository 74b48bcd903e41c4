"""The size of the HTML report, and how soon it can be used, when a real run is repeated to 60,000 results.

python benchmarks/report_page.py RESULTS.json
"""

import itertools
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

from opdiff.report.page.build import html_report
from opdiff.report.results_file import read_results

SIZE = 60_000


def main(results_file: Path) -> None:
    run = read_results(results_file)
    copies = (
        replace(result, case=f"{copy}/{result.case}", suite=f"{copy}/{result.suite}")
        for copy in itertools.count()
        for result in run.results
    )
    results = list(itertools.islice(copies, SIZE))
    content = html_report(replace(run, results=results))
    failing = sum(not result.ok for result in results)
    print(f"{SIZE:,} results, {failing:,} failing: {len(content) / 1e6:.1f} MB")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "report.html")
        path.write_bytes(content)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector(".cell")
        shown = time.perf_counter()
        page.fill("#search", "mismatch")
        page.wait_for_selector("#clear")
        searched = time.perf_counter()
    print(f"usable after {shown - started:.2f} s; the first search takes {searched - shown:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
