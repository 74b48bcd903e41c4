import errno
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from opdiff.bundles.archive import writing_folder, writing_zip
from opdiff.core.files import new_folder, replacing, write_atomically

WRITER = """
import os, sys, pathlib
from opdiff.bundles import archive
if sys.argv[3] == "named":
    del os.O_TMPFILE
with getattr(archive, sys.argv[1])(pathlib.Path(sys.argv[2])) as add:
    add("a/weights", bytes(100_000))
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def halfway(function, path, files="unnamed", **environment):
    command = [sys.executable, "-c", WRITER, function, path, files]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | environment) as writer:
        assert writer.stdout.readline()
        yield writer


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(params=["unnamed", "named"])
def either_kind(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE")


@pytest.mark.parametrize("function", ["writing_zip", "writing_folder"])
def test_a_killed_writer_leaves_nothing(tmp_path, tmp_path_factory, function):
    temporary = tmp_path_factory.mktemp("temporary")
    with halfway(function, tmp_path / "out", TMPDIR=str(temporary)) as writer:
        writer.kill()
    assert names(tmp_path) == []
    deadline = time.monotonic() + 20
    while names(temporary) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert names(temporary) == []


@pytest.mark.parametrize("writing", [writing_zip, writing_folder])
def test_the_next_write_removes_what_a_kill_left_and_spares_a_live_writer(tmp_path, writing):
    with halfway("writing_zip", tmp_path / "live", "named") as live:
        with halfway("writing_zip", tmp_path / "killed", "named") as killed:
            killed.kill()
        assert len(names(tmp_path)) == 2
        with writing(tmp_path / "next") as add:
            add("a", b"")
    assert (live.returncode, names(tmp_path)) == (0, ["live", "next"])


def test_many_small_writes_list_their_folder_once(tmp_path, monkeypatch):
    listed, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda folder: listed.append(folder) or iterdir(folder))
    for name in "abc":
        write_atomically(tmp_path / name, b"")
    assert listed == [tmp_path]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_permissions_are_kept(tmp_path, either_kind, mode):
    path = tmp_path / ("long" * 63)
    write_atomically(path, b"old")
    path.chmod(mode)
    write_atomically(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, names(tmp_path)) == (b"new", mode, [path.name])


def test_a_failed_write_leaves_the_old_file(tmp_path, either_kind):
    write_atomically(tmp_path / "out", b"old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "out") as partial:
        partial.write_bytes(b"new") / 0
    assert (names(tmp_path), (tmp_path / "out").read_bytes()) == (["out"], b"old")


@pytest.mark.parametrize("same_device", [True, False])
def test_a_new_folder_takes_the_first_free_place(tmp_path, monkeypatch, same_device):
    rename = Path.rename

    def within_the_device(source, target):
        if not same_device and tmp_path not in source.parents:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", within_the_device)
    (tmp_path / "a").touch()
    (tmp_path / "b" / "other").mkdir(parents=True)
    with new_folder(tmp_path / name for name in "abcd") as folder:
        (folder.path / "file").touch()
    assert (folder.path, names(folder.path), names(tmp_path)) == (tmp_path / "c", ["file"], ["a", "b", "c"])
    with pytest.raises(OSError, match="not empty"), new_folder([tmp_path / "b"]):
        pass
