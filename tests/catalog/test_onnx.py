import collections
import itertools
import subprocess
import sys

import numpy as np
import onnx
import pytest

from opdiff import catalog
from opdiff.catalog.onnx import schemas
from opdiff.catalog.onnx.common import in_turn, typed
from opdiff.formats.onnx import onnx_model
from opdiff.suites.files import suites_in

Built = collections.namedtuple("Built", "info program proto ops")

# No runtime reads a later one yet.
LAST_OPSET = 28


@pytest.fixture(scope="module")
def built():
    cases = {}
    for name in catalog.names()["onnx"]:
        for case in catalog.load(catalog.source(name)):
            program = case.build()
            proto = onnx_model.parse(program.model)
            ops = {node.op_type for node in onnx_model.all_nodes(proto)}
            cases[case.info.id] = Built(case.info, program, proto, ops)
    return cases


def test_every_model_is_valid(built):
    for case in built.values():
        onnx.checker.check_model(case.proto, full_check=True)


def test_each_case_declares_operators_that_its_model_has(built):
    assert [name for name, case in built.items() if not case.info.ops or set(case.info.ops) - case.ops] == []


def test_breadth(built):
    assert len({op for case in built.values() for op in case.ops.intersection(case.info.ops)}) >= 170


def test_no_suite_hides_another_of_its_name():
    families = [name.replace("/", ".") for name in catalog.families() if name.startswith("onnx/")]
    names = [
        suite.name for family in families for suite in suites_in(sys.modules[f"opdiff.catalog.{family}"])
    ]
    assert len(names) == len(set(names)) == len(catalog.names()["onnx"])


def _form(op, opset):
    """An operator's attributes, their defaults and its operands; None where it does not exist."""
    if not onnx.defs.has(op, opset) or (schema := onnx.defs.get_schema(op, opset)).deprecated:
        return None
    defaults = {name: each.default_value.SerializeToString() for name, each in schema.attributes.items()}
    return frozenset(defaults.items()), len(schema.inputs)


def test_each_operator_runs_in_each_of_its_forms_from_opset_11(built):
    opsets = collections.defaultdict(set)
    for case in built.values():
        for op in case.info.ops:
            opsets[op].add(onnx_model.opset_of(case.proto))
    missing = [
        (op, span)
        for op, used in opsets.items()
        for form, group in itertools.groupby(range(11, LAST_OPSET + 1), lambda opset, op=op: _form(op, opset))
        if form and used.isdisjoint(span := list(group))
    ]
    assert missing == []


def test_stored_dtypes_are_ones_that_the_schemas_allow():
    installed = schemas.installed()
    for op, (opset, dtypes) in schemas.stored().items():
        # A later onnx may add to its newest opset.
        assert opset > LAST_OPSET or installed[op] == (opset, dtypes), op


def test_typed_follows_the_schema():
    assert [(each["dtype"], each["values"]) for each in typed(["BitShift"])] == [
        (f"uint{bits}", "top_bit") for bits in (8, 16, 32, 64)
    ]
    assert {each["opset"] for each in typed(["Swish"])} == {24}


def test_in_turn_uses_each_value():
    assert [tuple(each.values()) for each in in_turn(a=[1, 2, 3], b="xy")] == [(1, "x"), (2, "y"), (3, "x")]


def test_the_first_case_of_an_operator_in_a_suite_has_elements(built):
    first = {}
    for case in built.values():
        first.setdefault((case.info.suite, case.info.ops), case)
    empty = {
        suite
        for (suite, _), case in first.items()
        if any(value.size == 0 for value in case.program.calls[0].inputs.values())
    }
    assert empty == {"onnx/matmul_empty"}


def test_an_unsigned_operand_reaches_each_operator_that_orders_or_divides_it(built):
    reached = {
        op
        for case in built.values()
        for value in case.program.calls[0].inputs.values()
        if value.dtype == np.uint8 and (value > 127).any()
        for op in case.info.ops
    }
    assert reached >= {
        "Abs",
        "ArgMax",
        "Cast",
        "Clip",
        "Div",
        "Less",
        "Max",
        "MaxPool",
        "Mod",
        "ReduceMin",
        "TopK",
    }


def test_a_sample_has_a_reference_answer_that_can_fail(cli, built):
    sample = np.random.default_rng(0).choice(sorted(built), 150, replace=False)
    outcome = cli("run", "onnx", "-t", "onnxruntime", *(word for name in sample for word in ("--case", name)))
    verdicts = collections.Counter(result["verdict"] for result in outcome.results)
    assert verdicts.total() == len(sample)
    assert verdicts["invalid"] == verdicts["internal"] == 0
    assert verdicts["inconclusive"] <= 1
    assert verdicts["pass"] > 0.8 * len(sample)


def test_listing_needs_no_onnx():
    script = """
import sys
sys.modules["onnx"] = None
from opdiff import catalog
print(sum(1 for name in catalog.names()["onnx"] for _ in catalog.load(catalog.source(name))))
"""
    assert int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) > 3000
