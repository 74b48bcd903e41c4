import numpy as np
import pytest

from opdiff import catalog
from opdiff.fuzz import growth
from opdiff.fuzz.dialect import FRAMEWORKS, dialect_of
from opdiff.fuzz.draw import drawn_again
from opdiff.fuzz.sketch import Rejected, Step
from opdiff.fuzz.steering import Steering, feature

ONNX = dialect_of("onnx")


def grown(count, steering=None, seed=0):
    steering = steering or Steering()
    return [growth.grown(ONNX, f"{seed}/{number}", steering) for number in range(count)]


@pytest.fixture(scope="module")
def graphs():
    return grown(1200)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_tables_name_only_rules(framework):
    own = dialect_of(framework)
    followers = [*own.followers, *(each for names in own.followers.values() for each in names)]
    assert {own.plain, *own.common, *own.quantizable, *followers} - own.rules.keys() == set()
    assert len(own.rules) <= growth.MOST_RULES


def test_graphs_have_two_to_thirty_tame_nodes_and_most_operators(graphs):
    lengths = [len(sketch.lines) for sketch, _ in graphs]
    assert (min(lengths), max(lengths)) == (2, 30)
    values = (each.value for sketch, _ in graphs for each in sketch.tensors.values())
    assert all(each.size and np.isfinite(each).all() for each in values)
    suites = (catalog.load(catalog.source(name)) for name in catalog.names()["onnx"])
    covered = {op for cases in suites for case in cases for op in case.info.ops}
    assert len(covered & {line.op for sketch, _ in graphs for line in sketch.lines}) > 0.7 * len(covered)


def test_graphs_vary_in_more_than_their_operators(graphs):
    scripts = [sketch.script() for sketch, _ in graphs]
    assert any(each.dynamic for each in scripts)
    assert any(name in line.reads for each in scripts for name in each.outputs for line in each.lines)
    assert {each.constant for script in scripts for each in script.given} == {False, True}
    assert len({each.dtype for script in scripts for each in script.given}) >= 8


def test_the_spelling_and_the_recipe_each_give_the_graph_again(graphs):
    for number, (sketch, spelled) in enumerate(graphs[:300]):
        body = list(sketch.script().body([]))
        assert list(growth.regrown(ONNX, f"0/{number}", spelled).script().body([])) == body
        assert list(drawn_again(ONNX, sketch.whole).script().body([])) == body


def test_a_spelling_of_another_graph_gives_none(graphs):
    assert [growth.regrown(ONNX, "1/0", spelled) for _, spelled in graphs[:50]] == [None] * 50
    assert growth.regrown(ONNX, "0/0", "ZZZZ000") is None


def test_steering_finds_more_pairs_than_chance():
    def pairs(found):
        return {each.path[-2:] for sketch, _ in found for each in sketch.tensors.values() if each.path[1:]}

    steered = pairs(grown(600))
    forgetful = pairs([growth.grown(ONNX, f"0/{number}", Steering()) for number in range(600)])
    assert len(steered) > len(forgetful)


def test_what_failed_is_avoided():
    def count(steering):
        return sum(line.op == "Relu" for sketch, _ in grown(300, steering) for line in sketch.lines)

    wary = Steering()
    wary.failed[[feature("Relu"), *(feature("Relu", each) for each in ONNX.dtypes)]] = 5
    assert 10 * count(wary) < count(Steering())


def test_a_graph_is_begun_anew_only_so_often(monkeypatch):
    """Where nothing can follow any first step, it must give up and not start over for ever."""
    extend = growth._extend
    monkeypatch.setattr(growth, "_step", lambda dialect, name, number, code: Step(number, "Relu", name))
    monkeypatch.setattr(
        growth, "_extend", lambda sketch, *rest: not sketch.lines and extend(sketch, *rest[:2], 0)
    )
    with pytest.raises(Rejected, match="no two"):
        grown(1)
