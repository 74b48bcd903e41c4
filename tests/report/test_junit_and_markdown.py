from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from opdiff.report.junit import junit_report
from opdiff.report.markdown import markdown_report
from opdiff.report.results_file import Results

NASTY = "<b>x</b> ]]> | *a* _b_ ``` [c](http://example.org) &amp; \\"
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def test_a_real_crash_with_its_native_log(cli, sizes, tmp_path):
    xml, summary = tmp_path / "a.xml", tmp_path / "a.md"
    cli("run", sizes, "-t", "faulty:segfault,faulty:value", "--junit", xml, "--markdown", summary)
    root = ElementTree.parse(xml).getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["6", "1", "1"]
    assert "native last words" in root.find(".//system-err").text
    assert "rerun: opdiff run" in root.find(".//failure").text
    assert summary.read_text().startswith("## opdiff: 2 findings in 2 of 6 results")


def test_junit_is_red_exactly_where_the_exit_status_is(result):
    results = [
        result("crash", known="why"),
        result("invalid", declared=True),
        result("unsupported"),
        result(),
    ]
    root = ElementTree.fromstring(junit_report(Results(results, complete=False)))
    tags = [[child.tag for child in case] for case in root.iter("testcase")]
    assert tags == [["skipped"], ["skipped"], ["error"], [], ["error"]]


@seeded
@given(st.text(st.characters(codec=None, exclude_categories=())), st.binary())
def test_junit_parses_whatever_a_name_or_log_holds(result, text, log):
    failing = result("error", case=NASTY, message=text, suite=text, log=log.decode(errors="surrogateescape"))
    (case,) = ElementTree.fromstring(junit_report(Results([failing]))).iter("testcase")
    assert case.get("name") == f"{NASTY} on iree"


@seeded
@given(st.text("ab<>&;#*_`~|[]()!\\\n :/-", min_size=1).map(lambda text: f"a{text}a") | st.just(NASTY))
def test_names_stay_text_in_markdown(result, text):
    def elements(name):
        failing = result("error", case=name, target=name, ops=(name,), message=name, command=name)
        tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(
            markdown_report(Results([failing], {name: name}), [name]).decode()
        )
        return [each for token in tokens for each in token.children or [token]]

    found = elements(text)
    assert [each.type for each in found] == [each.type for each in elements("plain")]
    assert text.replace("\n", " ") in [each.content for each in found]


def test_markdown_fits_a_comment_however_many_findings(result):
    results = [
        result("crash", suite=f"é{n}" * 40, ops=(), message="x" * 999, target=f"t{n}") for n in range(3000)
    ]
    summary = markdown_report(Results(results), ["remark " * 99] * 999)
    assert len(summary) < 65_536
    assert b"3,000 findings" in summary
    assert b" more\n" in summary
