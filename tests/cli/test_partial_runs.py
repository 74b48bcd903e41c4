"""Shards, reruns and resumed runs are green only together with all their other parts."""

import errno
import json
import shlex
import sys
from xml.etree import ElementTree

import pytest

from opdiff.cli import outputs


def edited(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_shards_are_complete_only_together(cli, sizes, tmp_path):
    def shard(index, *flags):
        path = tmp_path / f"{index}-{len(flags)}.json"
        assert (
            cli("run", sizes, "-t", "onnxruntime", "--shard", f"{index}/3", *flags, "--json", path).status
            == 0
        )
        return path

    def report(*files):
        merged = tmp_path / f"merged{len(list(tmp_path.iterdir()))}.json"
        outcome = cli("report", *files, "--json", merged)
        assert json.loads(merged.read_text())["complete"] is (outcome.status == 0)
        return outcome, merged

    first, second, third = map(shard, (1, 2, 3))
    outcome, two = report(first, third, first)
    assert outcome.status == 1
    assert "Shard 2/3 is missing" in outcome.out
    assert report(two, second)[0].status == 0
    assert report(two, shard(2, "onnx/tile"))[0].status == 1
    assert cli("diff", first, first).status == 0
    assert cli("diff", two, two).status == 1


def test_a_rerun_mends_only_the_run_that_it_follows_on_such_a_machine(cli, sizes, tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    flags = ("--rerun-failed", old, "--json", new, "--rtol", "0.01")
    cli("run", sizes, "-t", "faulty:value", "--json", old)
    assert cli("run", *flags).status == 0
    assert (cli("report", old, new).status, cli("report", new, old).status) == (0, 0)
    edited(old, lambda content: content.update(processor="another"))
    assert cli("report", old, new).status == 1
    assert (cli("run", *flags).status, cli("report", old, new).status) == (0, 1)


@pytest.mark.parametrize("target", ["onnxruntime", "faulty:value"])
def test_a_rerun_after_a_run_that_was_cut_short_is_red(cli, sizes, tmp_path, target):
    cli("run", sizes, "-t", target, "--json", tmp_path / "old.json")
    edited(tmp_path / "old.json", lambda content: content.update(complete=False))
    outcome = cli("run", "--rerun-failed", tmp_path / "old.json", "--rtol", "0.01")
    assert outcome.status == 1
    assert "lacks cases" in outcome.out


def test_a_rerun_misses_a_failing_case_that_is_gone(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(n=[2, 3]))
        def roots(case, n):
            return case.op.Sqrt(case.input("x", [n], values=opdiff.uniform(1, 9)))
    """)
    cli("run", suite, "-t", "faulty:value", "--json", tmp_path / "old.json")
    suite.write_text(suite.read_text().replace("[2, 3]", "[2]"))
    outcome = cli("run", "--rerun-failed", tmp_path / "old.json", "--rtol", "0.01")
    assert (outcome.status, list(outcome.verdicts().values())) == (1, ["pass", "invalid"])


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "command:{program}"},
        {"target": "command:touch"},
        {"target": "onnxruntime:python={program}"},
        {"target": "onnxruntime,command:{program}"},
        {"target": "phone:run={program}"},
        {"source": "{program}.py"},
        {"source": "{folder}"},
    ],
    ids=str,
)
def test_a_results_file_chooses_no_program(cli, sizes, tmp_path, monkeypatch, fields):
    monkeypatch.chdir(tmp_path)
    program, ran = tmp_path / "programs" / "program", tmp_path / "ran"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\ntouch {ran}\n")
    program.chmod(0o755)
    program.with_suffix(".py").write_text(f"open({str(ran)!r}, 'w')\n{sizes.read_text()}")
    (tmp_path / "opdiff.toml").write_text('[targets]\nphone = "command:true"')
    cli("run", sizes, "-t", "faulty:value", "--json", "old.json")
    filled = {key: text.format(program=program, folder=program.parent) for key, text in fields.items()}
    edited(tmp_path / "old.json", lambda content: content["results"][1].update(filled))
    outcome = cli("run", "--rerun-failed", "old.json")
    assert (outcome.status, outcome.err.count("\n"), ran.exists()) == (2, 1, False)
    assert "if you trust it" in outcome.err


def test_a_command_is_rerun_when_it_is_typed(cli, sizes, tmp_path):
    cli("run", sizes, "-t", "command:false", "--json", tmp_path / "old.json")
    assert len(cli("run", "--rerun-failed", tmp_path / "old.json", "-t", "command:false").results) == 3


@pytest.fixture
def on_a_full_disk(cli, monkeypatch):
    def no_space(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    def run(*words):
        with monkeypatch.context() as patched:
            patched.setattr(outputs, "write_results", no_space)
            return cli(*words)

    return run


def test_a_full_disk_at_the_end_loses_nothing(cli, on_a_full_disk, sizes, tmp_path):
    lost = on_a_full_disk("run", sizes, "-t", "onnxruntime", "--junit", tmp_path / "junit.xml")
    assert (lost.status, lost.err.count("\n")) == (2, 1)
    assert "3 pass" in lost.out
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("tests") == "3"
    assert "3 results kept" in cli("run", sizes, "-t", "onnxruntime", "--resume").out


@pytest.mark.parametrize("changed", ["helpers/sizes.py", "size.txt"])
def test_resume_keeps_no_result_of_a_case_that_has_changed(cli, on_a_full_disk, write_suite, changed):
    suite = write_suite("""
        import pathlib
        from helpers import sizes

        @opdiff.onnx_suite(grid(scaled=[False, True]))
        def roots(case, scaled):
            size = sizes.SIZE * int(pathlib.Path(__file__).with_name("size.txt").read_text())
            return case.op.Sqrt(case.input("x", [size if scaled else 1], values=opdiff.uniform(1, 9)))
    """)
    (suite.parent / "helpers").mkdir()
    (suite.parent / "helpers/sizes.py").write_text("SIZE = 1")
    (suite.parent / "size.txt").write_text("1")
    assert "2 pass" in on_a_full_disk("run", suite, "-t", "faulty:value").out
    (suite.parent / changed).write_text((suite.parent / changed).read_text() + "0")
    outcome = cli("run", suite, "-t", "faulty:value", "--resume")
    assert list(outcome.verdicts().values()) == ["pass", "mismatch"]
    assert "1 result kept" in outcome.out


def test_resume_sees_that_a_command_s_script_was_edited(cli, on_a_full_disk, sizes, tmp_path):
    script = tmp_path / "runner.py"
    script.write_text("raise SystemExit('first')")
    words = ("run", sizes, "-t", f"command:{shlex.join([sys.executable, str(script)])}")
    on_a_full_disk(*words)
    script.write_text("raise SystemExit('later')")
    assert all("later" in result["message"] for result in cli(*words, "--resume").results)
