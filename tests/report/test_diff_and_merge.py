import hashlib
import json
from pathlib import Path

import pytest

from opdiff.core.result import Culprit
from opdiff.report.results_file import Results, read_results, write_results


@pytest.fixture
def save(tmp_path):
    def write(name, results, complete=True, **versions):
        write_results(tmp_path / name, Results(results, versions, complete))
        return tmp_path / name

    return write


def test_diff_sorts_every_change(cli, result, save):
    pairs = {
        "broke": ({}, {"verdict": "mismatch", "message": "off by one"}),
        "mended": ({"verdict": "crash"}, {}),
        "altered": ({"verdict": "error", "message": "one"}, {"verdict": "error", "message": "another"}),
        "grew": ({"budget_used": 0.05}, {"budget_used": 0.8}),
        "jitter": ({"budget_used": 0.001}, {"budget_used": 0.02}),
    }
    old, new = ([result(case=name, **pair[side]) for name, pair in pairs.items()] for side in (0, 1))
    outcome = cli(
        "diff",
        save("old.json", [*old, result(case="left")], iree="3.13", numpy="2.4"),
        save("new.json", [*new, result(case="came")], iree="3.14", numpy="2.4"),
    )
    assert outcome.status == 1
    sections = dict(part.partition("\n")[::2] for part in outcome.out.split("\n\n"))
    assert sections["Versions"] == "  iree: 3.13 -> 3.14"
    assert sections["Broke"] == "  iree, Div: pass -> mismatch; 1 case\n    broke: off by one"
    assert "mended" in sections["Mended"]
    assert "altered: another" in sections["Fails in another way"]
    assert "grew: 0.05 -> 0.8" in sections["Uses much more of its budget"]
    assert "came" in sections["New"]
    assert "left" in sections["Gone"]
    assert "jitter" not in outcome.out


@pytest.mark.parametrize(
    ("old", "new", "known", "status"),
    [
        ("pass", "unsupported", None, 1),
        ("unsupported", "mismatch", None, 1),
        ("mismatch", "crash", None, 1),
        ("mismatch", "mismatch", None, 0),
        ("crash", "unsupported", None, 0),
        ("pass", "mismatch", "accepted", 0),
    ],
)
def test_only_a_turn_for_the_worse_is_a_regression(cli, result, save, old, new, known, status):
    assert cli("diff", save("a", [result(old)]), save("b", [result(new, known=known)])).status == status


def test_diff_is_red_for_what_was_not_tested(cli, result, save):
    one, two = result("pass", {"n": 1}), result("pass", {"n": 2})
    old = save("old", [one, two])
    assert cli("diff", old, save("more", [one, two, result("pass", {"n": 3})])).status == 0
    assert cli("diff", old, save("failing", [one, two, result("error", {"n": 3})])).status == 1
    assert cli("diff", old, save("cut", [one, two], complete=False)).status == 1
    assert cli("diff", old, save("skipped", [one, result("invalid", {"n": 2}, declared=True)])).status == 1
    fewer = save("fewer", [one])
    assert (cli("diff", old, fewer).status, cli("diff", old, fewer, "--allow-gone").status) == (1, 0)


def test_diff_sees_a_second_culprit(cli, result, save):
    first, second = Culprit(("a",), ("Abs",)), Culprit(("c",), ("CumSum",))
    old, new = result("mismatch", culprits=(first,)), result("mismatch", culprits=(first, second))
    assert cli("diff", save("a", [old]), save("b", [new])).status == 1


def test_no_pass_erases_a_failure_in_a_merge(cli, result, save, tmp_path):
    first = save("a", [result("crash", {"n": 1}), result("error", {"n": 2})], iree="3.13")
    second = save("b", [result("pass", {"n": 1}), result("mismatch", {"n": 2})], iree="3.14")
    for files in ((first, second), (second, first)):
        outcome = cli("report", *files, "--json", tmp_path / "all")
        assert outcome.status == 1
        assert sorted(each["verdict"] for each in outcome.results) == ["crash", "error", "mismatch"]
    assert read_results(tmp_path / "all").versions == {"iree": "3.14, 3.13"}
    assert cli("report", first, "--exit-zero").status == 0
    assert "would overwrite an input" in cli("report", first, "--html", first).err


def test_report_of_nothing_is_red(cli, save):
    assert cli("report", save("a", [])).status == 1


@pytest.mark.parametrize(
    "text", ['{"format": 1, "results": [', '{"format": 1, "x": ' + "[" * 100_000], ids=len
)
@pytest.mark.parametrize("command", ["diff", "report"])
def test_a_file_that_holds_no_results_is_refused(cli, save, tmp_path, command, text):
    (tmp_path / "cut").write_text(text)
    outcome = cli(command, save("a", []), tmp_path / "cut")
    assert outcome.status == 2
    assert "not a results file" in outcome.err


def test_a_rerun_that_an_earlier_release_stored_still_replaces_its_failure(cli, tmp_path):
    """It named the failure by a digest of the fields that results had then."""
    sample = json.loads((Path(__file__).parents[1] / "samples" / "results-1.json").read_text())
    failure = next(each for each in sample["results"] if each["verdict"] == "mismatch")
    digest = hashlib.sha256(json.dumps(failure, separators=(",", ":")).encode()).hexdigest()[:16]
    mended = {**failure, "verdict": "pass", "difference": None, "replaces": digest}
    paths = [tmp_path / "failed.json", tmp_path / "mended.json"]
    for path, each in zip(paths, (failure, mended), strict=True):
        path.write_text(json.dumps({"format": 1, "processor": "one", "results": [each]}))
    assert [cli("report", *some).status for some in (paths[:1], paths)] == [1, 0]
