import pytest

from opdiff.core import memo
from opdiff.core.errors import Unsupported
from opdiff.core.model import Model

CALLS = []


def repeated(model, times):
    CALLS.append(times)
    if not times:
        raise Unsupported("never")
    return model.read() * times


@pytest.fixture(autouse=True)
def _no_calls():
    CALLS.clear()


def test_an_outcome_is_kept_for_its_model_and_arguments():
    a, b = Model("toy", b"a", ()), Model("toy", b"b", ())
    with memo.filling(kept := memo.Memo()):
        got = [memo.kept("toys", repeated, *each) for each in [(a, 2), (a, 2), (a, 3), (b, 2)]]
        for _ in range(2):
            with pytest.raises(Unsupported, match="never"):
                memo.kept("toys", repeated, a, 0)
    assert (got, CALLS, kept.packages) == ([b"aa", b"aa", b"aaa", b"bb"], [2, 3, 2, 0], {"toys"})


def test_nothing_is_kept_of_a_users_file(tmp_path):
    (path := tmp_path / "model").write_bytes(b"a")
    with memo.filling(kept := memo.Memo()):
        assert memo.kept("toys", repeated, Model("toy", path, ()), 2) == b"aa"
    assert kept == memo.Memo()
