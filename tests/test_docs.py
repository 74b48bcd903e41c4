import re
from pathlib import Path

import pytest

import opdiff
from opdiff.cli.main import COMMANDS, parser_for

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_suites_in_the_manual_pass(cli, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/suites.md").read_text(), re.DOTALL)
    for index, block in enumerate(blocks):
        (tmp_path / f"example{index}.py").write_text(block)
    outcome = cli(
        "run", tmp_path, "-t", "tensorflow,onnxruntime", "-k", "float32", "-k", "top", "-k", "account"
    )
    ran = [result for result in outcome.results if result["verdict"] != "unsupported"]
    assert {(result["suite"], result["verdict"]) for result in ran} == {
        ("softsign", "pass"),
        ("top_two", "pass"),
        ("account", "pass"),
        ("grouped", "pass"),
        ("running", "pass"),
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_in_the_command_reference(command):
    parser = parser_for(command)
    text = (ROOT / "docs/commands.md").read_text()
    assert f"opdiff {command}" in text
    flags = [action.option_strings[-1] for action in parser._actions[1:] if action.option_strings]
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", text)] == []


def test_the_public_api_loads_and_is_named_in_the_docs():
    text = (ROOT / "docs/python.md").read_text()
    assert all(getattr(opdiff, name) for name in opdiff.__all__)
    assert [name for name in opdiff.__all__ if f"`{name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_listed_faults_name_cases_of_the_catalog(cli):
    text = "".join(page.read_text() for page in PAGES if page.name.startswith("faults-"))
    listed = re.findall(r"--case '([^']+)'", text)
    assert len(listed) >= 60
    assert set(listed) - set(cli("list", "--cases").out.splitlines()) == set()


def test_the_example_of_the_python_api_runs():
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert "assert" in block
    exec(block, {})


def test_the_readme_starts_with_a_pytorch_check_that_runs(capsys):
    block = re.search(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    exec(compile(block, "pooled.py", "exec"), {"__name__": "pooled"})
    right, other = capsys.readouterr().out.splitlines()
    # A later exporter may be right.
    assert right == "executorch pass" and (other in PAGES[0].read_text() or other == "onnxruntime pass")
