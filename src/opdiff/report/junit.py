"""JUnit XML: one test case for each result, red wherever that is a finding."""

import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opdiff.core.result import Result, Verdict
from opdiff.report.describe import describe
from opdiff.report.messages import first_line, log_excerpt, shorten
from opdiff.report.results_file import Results

_LONGEST_LOG = 16_000
_LONGEST_MESSAGE = 500
# XML 1.0 cannot hold these, even as character references.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_report(results: Results) -> bytes:
    suites: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results.results:
        suites[result.suite, result.target].append(result)
    root = Element("testsuites", name="opdiff")
    root.extend(_suite(f"{suite} on {target}", group) for (suite, target), group in suites.items())
    if results.left_out or not results.complete:
        root.append(_not_run(results))
    for parent in (root, *root):
        parent.set("tests", str(sum(1 for _ in parent.iter("testcase"))))
        for attribute, tag in _COUNTED.items():
            parent.set(attribute, str(sum(1 for _ in parent.iter(tag))))
    # The schema that Jenkins checks has this attribute on suites only.
    del root.attrib["skipped"]
    indent(root)
    text = _ILLEGAL.sub(lambda found: ascii(found[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()


def _not_run(results: Results) -> Element:
    suite = Element("testsuite", name="opdiff")
    if not results.complete:
        case = SubElement(suite, "testcase", classname="opdiff", name="run")
        SubElement(case, "error", type="incomplete", message="cases that were asked for are missing")
    for reason, number in results.left_out.items():
        case = SubElement(suite, "testcase", classname="opdiff", name=f"left out: {reason}")
        SubElement(case, "skipped", message=f"{number:,} left out: {reason}")
    return suite


def _suite(name: str, results: Sequence[Result]) -> Element:
    suite = Element("testsuite", name=name)
    for result in results:
        case = SubElement(suite, "testcase", classname=result.suite, name=f"{result.case} on {result.target}")
        message = shorten(first_line(result.message), _LONGEST_MESSAGE)
        if result.known is not None:
            SubElement(case, "skipped", message=f"known {result.verdict}: {result.known}")
        elif result.declared:
            SubElement(case, "skipped", message=f"invalid, as its suite declares: {message}")
        elif not result.ok:
            tag = "failure" if result.verdict is Verdict.MISMATCH else "error"
            SubElement(case, tag, type=result.verdict, message=message).text = describe(result)
            if result.log:
                SubElement(case, "system-err").text = log_excerpt(result.log, _LONGEST_LOG)
    return suite
