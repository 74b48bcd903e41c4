import itertools
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff import UsageError, grid
from opdiff.core.result import Culprit, Difference, Result, Stage, Verdict
from opdiff.report.known.file import parse_known, read_known
from opdiff.report.known.index import RuleIndex
from opdiff.report.known.review import Review, review_run
from opdiff.report.known.update import _table, updated

SAMPLE = Path(__file__).parents[1] / "samples" / "known-1.toml"
VERSIONS = {"iree-base-compiler": "3.14.0"}
CASES = list(grid(dtype=["uint8", "int8", "int32"], rank=[1, 2, 3, 4], constant=[False, True]))
RULE = """[[known]]
reason = "ours"  # since spring
target = "iree"
suite = "div"
params = { dtype = "uint8" }
verdict = "mismatch"
"""
seeded = settings(derandomize=True, max_examples=120, deadline=None, database=None)


def review(text, results, whole=True, versions=VERSIONS):
    return review_run(parse_known(text, Path("known.toml")), results, versions, whole=whole)


def update(text, results, whole=True):
    marked, seen = review(text, results, whole)
    return updated(seen, marked).text


@pytest.fixture(scope="module")
def run(result):
    def results(fails, verdict="mismatch", **fields):
        return [result(verdict if fails(each) else "pass", each, **fields) for each in CASES]

    return results


def is_uint8(params):
    return params["dtype"] == "uint8"


def test_green_after_an_update_until_a_new_fault(cli, write_suite, tmp_path):
    text = """
        @opdiff.onnx_suite(grid(n=[1, 2, 3, 4, 5]))
        def roots(case, n):
            return case.op.Sqrt(case.input("x", [{size}], values=opdiff.uniform(1, 9)))
    """
    known = tmp_path / "known.toml"
    words = ["-t", "faulty:value", "--known", known]
    before, after = write_suite(text.format(size="n")), write_suite(text.format(size="n + 1"))
    assert cli("run", before, *words).status == 2
    known.touch()
    assert cli("run", before, *words).status == 1
    assert cli("run", before, *words, "--update-known").status == 0
    assert known.read_text().count("[[known]]") == 1

    green = cli("run", before, *words)
    assert green.status == 0
    assert [bool(each["known"]) for each in green.results] == [False, True, True, True, True]
    red = cli("run", after, *words)
    assert red.status == 1
    assert "roots[n=1]" in red.out

    known.write_text(known.read_text().replace("faulty:value", "faulty*"))
    other = cli("run", before, "-t", "faulty:shape", "--known", known)
    assert other.status == 1
    assert "line 4: 4 cases failed in another way" in other.out
    assert "line 4: this rule now passes" in cli("run", before, "-t", "faulty", "--known", known).out


def test_outputs_are_checked_before_the_run(cli, sizes, tmp_path):
    known = tmp_path / "known.toml"
    known.write_text(RULE)
    for words, cause in [
        (["--update-known"], "add --known FILE"),
        (["--known", known, "--html", known], "would overwrite the --known file"),
        (["--junit", sizes], "would overwrite an input"),
        (["--markdown", tmp_path / "absent" / "a.md"], "cannot write"),
    ]:
        outcome = cli("run", sizes, "-t", "faulty", *words)
        assert (outcome.status, outcome.results) == (2, [])
        assert cause in outcome.err
    assert known.read_text() == RULE


def test_a_file_saved_on_windows_is_read_and_keeps_its_line_ends(cli, sizes, tmp_path):
    known = tmp_path / "known.toml"
    known.write_bytes(SAMPLE.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert [rule.line for rule in read_known(known).rules] == [4, 16]
    assert cli("run", sizes, "-t", "faulty:value", "--known", known, "--update-known").status == 0
    assert known.read_bytes().count(b"\n") == known.read_bytes().count(b"\r\n")
    assert known.read_text(encoding="utf-8-sig").startswith(SAMPLE.read_text())
    known.write_text(RULE, encoding="utf-16")
    with pytest.raises(UsageError, match="save the file as UTF-8"):
        read_known(known)


def test_every_key_of_the_sample_counts(result):
    def is_known(result, versions=VERSIONS):
        return review(SAMPLE.read_text(), [result], versions=versions)[0][0].ok

    uint8 = {"dtype": "uint8"}
    assert is_known(result("mismatch", uint8, target="iree:vmvx"))
    assert is_known(result("mismatch", {"dtype": "uint32", "shape": "(2,3)"}))
    assert not is_known(result("mismatch", {"dtype": "uint32", "shape": "(2)"}))
    assert not is_known(result("mismatch", uint8), {"iree-base-compiler": "4.1"})
    assert not is_known(result("mismatch", uint8), {**VERSIONS, "iree-base-compiler (iree)": "3.1"})
    assert not is_known(result("crash", uint8))
    for change in [
        {"target": "litert"},
        {"suite": "mod"},
        {"ops": ("Mod",)},
        {"difference": Difference("shape")},
        {"culprits": (Culprit(("div_0",), ()), Culprit(("add_1",), ()))},
    ]:
        assert not is_known(result("mismatch", uint8, **change))

    crash = {"target": "LiteRT:int8:reference", "case": "chain[ops=a*b]", "message": "read out of 3 bounds."}
    assert is_known(result("crash", **crash))
    for change in [{"case": "chain[ops=a+b]"}, {"message": "bounds out of"}, {"stage": "load"}]:
        assert not is_known(result("crash", **crash | change))


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("target", "tagret", 3, "did you mean 'target'"),
        ("suite", "Suite", 4, "write suite"),
        ('"mismatch"', '"pass"', 6, "verdict cannot be 'pass'"),
        ('"div"', "div", 4, "not valid TOML"),
        ('"div"', "7", 4, "suite must be text"),
        ('"div"', "[]", 4, "suite is empty"),
        ('verdict = "mismatch"', "", 1, "needs the key verdict"),
        ('{ dtype = "uint8" }', '"uint8"', 5, "params must give"),
        ('suite = "div"', 'versions = { iree = "3.14" }', 4, "write a range"),
        ("[[known]]", "[[knwon]]", 1, "each rule starts with"),
    ],
)
def test_a_mistake_names_its_line(old, new, line, cause):
    before = SAMPLE.read_text()
    with pytest.raises(UsageError, match=rf"line {before.count(chr(10)) + line}: .*{cause}"):
        parse_known(before + RULE.replace(old, new), SAMPLE)


def test_a_newer_format_is_refused():
    with pytest.raises(UsageError, match="line 1: format is 2"):
        parse_known("format = 2", SAMPLE)


@seeded
@given(st.integers(0, 700), st.integers(0, 12), st.text("[]\"'=#\n{},.\\ a1", max_size=4))
def test_a_damaged_file_is_read_or_refused_by_line(at, length, junk):
    text = SAMPLE.read_text()
    try:
        assert len(parse_known(text[:at] + junk + text[at + length :], SAMPLE).rules) <= 3
    except UsageError as error:
        assert re.search(r", line \d+: ", str(error))


def test_a_rule_is_stale_only_where_the_run_could_have_shown_it(run):
    typo = RULE.replace("uint8", "unit8")
    results = run(is_uint8)
    assert review(typo, results)[1].remarks() == ["known.toml, line 1: this rule matches nothing (ours)"]
    assert "ours" not in update(typo, results)
    for others, whole in [
        (results, False),
        (run(is_uint8, suite="mod"), True),
        (run(is_uint8, target="x"), True),
    ]:
        assert review(typo, others, whole)[1].remarks() == []
        assert update(typo, others, whole).startswith(typo)


def test_an_update_narrows_and_removes_rules_and_keeps_comments(run):
    text = f"# top\n\n# about ours\n{RULE}\n# about the other\n{RULE.replace('iree', 'litert')}"
    assert update(text, run(is_uint8)) == text

    fewer = run(lambda each: is_uint8(each) and each["constant"])
    assert "now passes in 4 of its 8 cases" in review(text, fewer)[1].remarks()[0]
    assert update(text, fewer) == text.replace('"uint8" }', '"uint8", constant = "True" }', 1)

    mended = update(text, run(lambda each: False))
    assert mended == f"# top\n\n# about ours\n\n# about the other\n{RULE.replace('iree', 'litert')}"
    assert 'earlier: ours"' in update(text, run(is_uint8, "crash"))


def test_a_partial_run_excuses_only_what_it_saw(run):
    seen = [each for each in run(is_uint8) if each.params["rank"] != "4" and not each.ok]
    marked, _ = review(update("", seen, whole=False), run(lambda each: True))
    assert {each.case for each in marked if each.ok} == {each.case for each in seen}


def test_one_bug_is_one_short_rule(run):
    text = update("", run(lambda each: each["dtype"] != "int32" and each["rank"] > 1))
    assert text.count("[[known]]") == 1
    assert 'params = { dtype = ["int8", "uint8"], rank = ["2", "3", "4"] }' in text


verdicts = st.lists(
    st.sampled_from(["pass", "pass", "mismatch", "error"]), min_size=2 * len(CASES), max_size=2 * len(CASES)
)


@settings(seeded, max_examples=40)
@given(verdicts, verdicts, st.text(max_size=12), st.text(max_size=30), st.booleans())
def test_updated_rules_cover_each_failure_and_no_pass(result, first, second, name, message, whole):
    text = ""
    places = [(target, each) for target in ("iree", "litert") for each in CASES]
    for chosen in (first, second):
        results = [
            result(verdict, {**each, "x": name}, target=target, message=message)
            for verdict, (target, each) in zip(chosen, places, strict=True)
        ]
        text = update(text, results, whole)
        marked, seen = review(text, results, whole)
        assert all(each.ok for each in marked)
        assert not (whole or chosen is first) or not any(usage.passing for usage in seen.usage.values())
        assert update(text, results, whole) == text


NAMES = st.sampled_from(["a", "ab", "a_b", "b", "b c"])
PATTERNS = st.lists(
    st.sampled_from(["*", "a", "b", "_", "[", "]", "x=", ",", "y=", "a[", "\\*"]), min_size=1, max_size=5
)
VALUES = st.lists(NAMES, min_size=1, max_size=5)
SELECTORS = st.fixed_dictionaries(
    {},
    optional={
        "suite": st.lists(NAMES | PATTERNS.map("".join), min_size=1, max_size=3),
        "case": st.lists(
            PATTERNS.map(lambda parts: "*".join(parts)) | st.just("a[x=a,y=b]"), min_size=1, max_size=3
        ),
        "op": VALUES,
        "params": st.lists(
            st.dictionaries(st.sampled_from("xyz"), VALUES, min_size=1), min_size=1, max_size=2
        ),
    },
).filter(bool)


@seeded
@given(st.lists(SELECTORS, min_size=1, max_size=6))
def test_the_index_finds_just_the_rules_that_trying_each_would(selectors):
    tables = [{"reason": "r", "target": "iree", "verdict": "error", **each} for each in selectors]
    known = parse_known("".join(map(_table, tables)), Path("known.toml"))
    seen, names = Review(known, VERSIONS), ["a", "ab", "a_b", "b c"]
    for suite, x, y in itertools.product(names, repeat=3):
        params = {"x": x, "y": y}
        each = Result(
            f"{suite}[x={x},y={y}]", suite, "iree", Verdict.ERROR, Stage.RUN, ops=(y.upper(),), params=params
        )
        wanted = {rule for rule in known.rules if rule.suites.match(suite) and rule.selects(each)}
        assert set(seen.selecting(each)) == wanted


def test_a_result_meets_few_of_many_rules():
    tables = [{"suite": "s", "params": {"x": str(at // 30), "y": str(at % 30)}} for at in range(900)]
    tables += [{"case": f"s[*,z={at}]"} for at in range(900)] + [{"suite": f"s{at}_*"} for at in range(900)]
    text = "".join(_table({"reason": "r", "target": "iree", "verdict": "error", **each}) for each in tables)
    index = RuleIndex(parse_known(text, Path("known.toml")).rules)
    params = {"x": "3", "y": "4", "z": "555"}
    one = Result("s[x=3,y=4,z=555]", "s", "iree", Verdict.ERROR, Stage.RUN, params=params)
    assert 2 <= len(index.candidates(one)) <= 4
