import re
from collections import Counter

from opdiff.core.result import Stage, Verdict
from opdiff.engine.failure import Failure
from opdiff.engine.first_pass import Ready
from opdiff.engine.packs import _after_failure

SUITE = """
import tensorflow as tf

MODES = grid(quantize=[None, "int8"])

@opdiff.tensorflow_suite(grid(op=["tanh", "square", "floor", "digamma"], size=[3, 4, 5]) * MODES)
def unary(case, op, size):
    return getattr(tf.math, op)(case.input("x", (size,), values=opdiff.uniform(1, 3 * size)))

@opdiff.tensorflow_suite(grid(size=[6, 7]))
def wrong_in_onnx(case, size):
    return case.input("a", (size,), "int32", opdiff.ascending(-20, 2)) // case.input("b", (), "int32", 7)

@opdiff.tensorflow_suite(grid(size=[2, 3]))
def same_constant(case, size):
    return case.input("x", (size,)) * case.constant(1.5)
"""


def run(cli, suite, *flags):
    """The results, the sizes of the packs that ran, and the number of conversions."""
    outcome = cli("run", suite, "-j", "1", "--no-cache", "-vv", *flags)
    told = ("case", "target", "verdict", "stage", "message", "ran", "suspect", "budget_used")
    packs = [int(size) for size in re.findall(r"a pack of (\d+) ran", outcome.err)]
    return (
        [{key: each[key] for key in told} for each in outcome.results],
        packs,
        outcome.err.count(": converting"),
    )


def test_packing_changes_nothing_but_the_number_of_conversions(cli, write_suite):
    words = write_suite(SUITE), "-t", "litert,onnxruntime"
    (packed, packs, few), (alone, none, many) = run(cli, *words), run(cli, *words, "--no-pack")
    assert packed == alone
    assert {"pass", "mismatch", "unsupported"} <= Counter(result["verdict"] for result in alone).keys()
    assert (bool(packs), none) == (True, [])
    assert few < many


def test_cases_with_an_equal_constant_stay_apart(cli, write_suite):
    results, packs, conversions = run(cli, write_suite(SUITE), "-k", "same_constant", "-t", "litert")
    assert ([each["verdict"] for each in results], packs, conversions) == (["pass"] * 2, [], 2)


def test_a_refused_member_costs_the_others_no_pack(cli, write_suite):
    suite = write_suite("""
        import tensorflow as tf

        @opdiff.tensorflow_suite(grid(op=["tanh", "sin", "cos", "exp", "digamma", "abs", "square", "floor"]))
        def unary(case, op):
            return getattr(tf.math, op)(case.input("x", (3,), values=opdiff.uniform(1, 3)))
    """)
    assert run(cli, suite, "-t", "litert")[1] == [7]


def test_an_operator_that_writes_by_index_stays_alone(cli, write_suite):
    suite = write_suite("""
        import tensorflow as tf

        @opdiff.tensorflow_suite(grid(size=[2, 3, 4]))
        def segments(case, size):
            ids = case.input("ids", None, "int32", [1, 0])
            return tf.math.unsorted_segment_sum(case.input("x", (2, size)), ids, 2)
    """)
    results, packs, _ = run(cli, suite, "-t", "litert")
    assert ([each["verdict"] for each in results], packs) == (["pass"] * 3, [])


def test_an_operator_is_blamed_by_the_end_of_its_dotted_name():
    members = [(op, Ready(0, False, None, (f"aten.{op}",), ["float32"])) for op in ("sin", "erfc", "cos")]
    failure = Failure(Verdict.UNSUPPORTED, Stage.CONVERT, "failed to legalize: torch.aten.erfc")
    assert _after_failure(members, failure) == [[members[0], members[2]]]
