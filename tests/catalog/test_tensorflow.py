import collections
import inspect
import subprocess
import sys

import numpy as np
import pytest

from opdiff import catalog, grid
from opdiff.catalog.tf.common import hard_integers, in_turn, one_at_a_time
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import graphdef
from opdiff.suites.files import suites_in
from opdiff.suites.grid import distinct


@pytest.fixture(scope="module")
def cases():
    return {
        case.info.id: case for name in catalog.names()["tf"] for case in catalog.load(catalog.source(name))
    }


@pytest.fixture(scope="module")
def graphs(cases):
    """Every case but the modules, which take a hundred times as long to build."""
    return {name: case.build() for name, case in cases.items() if case.info.formats == (Format.GRAPHDEF,)}


def inputs_of(program):
    return [value for call in program.calls for value in call.inputs.values()]


def test_each_case_declares_operators_that_its_model_has(cases, graphs):
    assert [name for name, case in cases.items() if not case.info.ops] == []
    held = {name: graphdef.operator_types(graphdef.parse(program.model)) for name, program in graphs.items()}
    assert [name for name, ops in held.items() if not set(cases[name].info.ops) <= set(ops)] == []


def test_no_suite_hides_another_of_its_name():
    modules = [
        f"opdiff.catalog.{name}".replace("/", ".") for name in catalog.families() if name.startswith("tf/")
    ]
    assert sum(len(suites_in(sys.modules[module])) for module in modules) == len(catalog.names()["tf"])


def test_no_two_cases_of_a_suite_are_the_same_but_for_their_seed(cases):
    for name in catalog.names()["tf"]:
        suite = catalog.suites()[name]
        defaults = {each.name: each.default for each in inspect.signature(suite.function).parameters.values()}
        settings = [
            repr(sorted({"quantize": None, **defaults, **params}.items()))
            for params, _ in distinct(suite.grid)
        ]
        assert [each for each, count in collections.Counter(settings).items() if count > 1] == [], name


def test_the_first_case_of_an_operator_in_a_suite_is_an_ordinary_one(cases, graphs):
    first = {}
    for name in graphs:
        first.setdefault((cases[name].info.suite, cases[name].info.ops), name)
    for name in first.values():
        assert not cases[name].info.options and all(value.size for value in inputs_of(graphs[name])), name


@pytest.mark.parametrize(
    ("claim", "ops"),
    [
        (
            lambda x: x.dtype == np.float32 and np.isnan(x).any(),
            "Exp Sigmoid Softmax Sum Less Pow Conv2D AvgPool",
        ),
        (
            lambda x: x.dtype == np.uint8 and (x > 127).any(),
            "Cast Div FloorMod Less Max ArgMax TopKV2 MaxPool",
        ),
        (
            lambda x: x.dtype == np.int64 and (x > 2**53).any(),
            "Abs Mul FloorDiv Equal Sum Cumsum Range GatherV2",
        ),
        (lambda x: x.size == 0, "AddV2 MatMul Max ConcatV2 GatherV2 ScatterNd Reshape Softmax TopKV2"),
    ],
    ids=["nan", "top bit", "beyond 2^53", "empty"],
)
def test_depth_reaches_each_kind_of_operator(cases, graphs, claim, ops):
    reached = {
        op for name, each in graphs.items() if any(map(claim, inputs_of(each))) for op in cases[name].info.ops
    }
    assert set(ops.split()) <= reached


def test_nan_never_reaches_an_operator_that_may_do_anything_with_it(cases, graphs):
    ordering = {"Maximum", "Minimum", "Max", "Min", "ArgMax", "ArgMin", "TopKV2", "MaxPool", "Relu", "Relu6"}
    for name, program in graphs.items():
        if ordering.intersection(cases[name].info.ops):
            assert not any(np.isnan(x).any() for x in inputs_of(program) if x.dtype.kind == "f"), name


def test_grid_helpers():
    assert list(one_at_a_time(a=[1, 2], b=[3])) == [{"a": 1}, {"a": 2}, {"b": 3}]
    assert [(*each.values(),) for each in in_turn(grid(a=[1, 2, 3]), grid(b=[7, 8]))] == [
        (1, 7),
        (2, 8),
        (3, 7),
    ]
    assert [each["values"] for each in hard_integers("uint8", "int64")] == ["top_bit", "beyond_53"]


def test_a_case_of_each_suite_has_a_reference_answer_that_can_fail(cli, cases):
    by_suite = collections.defaultdict(list)
    for name, case in cases.items():
        by_suite[case.info.suite].append(name)
    rng = np.random.default_rng(0)
    sample = [rng.choice(names) for names in by_suite.values()]
    outcome = cli("run", "tf", "-t", "tensorflow", *(word for name in sample for word in ("--case", name)))
    assert len(outcome.results) == len(sample)
    assert [(each["case"], each["message"]) for each in outcome.results if each["verdict"] != "pass"] == []


def test_listing_needs_no_tensorflow(cases):
    script = """
import sys
sys.modules["tensorflow"] = sys.modules["tf_keras"] = None
from opdiff import catalog
print(sum(1 for name in catalog.names()["tf"] for _ in catalog.load(catalog.source(name))))
"""
    listed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert int(listed.stdout) == len(cases)
