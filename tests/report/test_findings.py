from dataclasses import replace

import pytest

from opdiff import grid
from opdiff.core.result import Culprit, Difference, Element, Severity
from opdiff.report.findings import group_findings

CASES = grid(dtype=["uint8", "int8", "int32", "float32"], rank=[1, 2, 3], constant=[False, True])


def headlines(results):
    return [finding.headline for finding in group_findings(results)]


def wrong_at(*operands, dtype="uint8", wrong=1, allowed="0"):
    elements = tuple(
        Element((0,), "1", "2", allowed, dict(zip("ab", each, strict=False))) for each in operands
    )
    return Difference("values", "y", shape=(8,), dtype=dtype, wrong=wrong, elements=elements)


def test_a_headline_names_the_parameters_and_operands_that_fail(result):
    results = [
        result("mismatch", each, difference=wrong_at(("200", "3"), ("7", "128")))
        if each["dtype"] == "uint8"
        else result("pass", each)
        for each in CASES
    ]
    assert headlines(results) == ["Div: wrong for uint8 when an operand is above 127; 6 of 24 cases"]


def test_two_parameters_together(result):
    results = [result("crash" if each["rank"] > 1 and each["constant"] else "pass", each) for each in CASES]
    assert headlines(results) == ["Div: crash at run for constant=True and rank=2 or 3; 8 of 24 cases"]


def test_nothing_is_claimed_without_a_case_to_compare_with(result):
    failing = [result("mismatch", {"dtype": "int8", "rank": rank}) for rank in (1, 2)]
    assert headlines([*failing, result("pass", {"dtype": "int32"}, suite="other")]) == [
        "Div: wrong; 2 of 3 cases"
    ]
    assert headlines([failing[0], result("pass", {"dtype": "int32", "rank": 2})]) == [
        "Div: wrong; 1 of 2 cases"
    ]


@pytest.mark.parametrize(
    ("difference", "trait"),
    [
        (wrong_at(("nan", "1"), dtype="float32"), " when an operand is NaN"),
        (wrong_at(("2.5",), ("-0.5",), dtype="float32"), " when an operand is halfway between two integers"),
        (wrong_at((str(2**53 + 1),), dtype="int64"), " when an operand is beyond 2^53"),
        (wrong_at((str(2**63),), dtype="uint64"), " when an operand has its top bit set"),
        (wrong_at(*[("-7", "2")] * 12, dtype="int32"), " when an operand is negative"),
        (wrong_at(("-7", "2"), dtype="int32"), ""),
        (wrong_at(*[("-7", "2")] * 12, dtype="float32", allowed="0.1"), ""),
        (wrong_at(("200", "3"), ("127", "3")), ""),
        (wrong_at(("200", "3"), wrong=8), ""),
        (wrong_at(()), ""),
    ],
)
def test_an_operand_is_blamed_only_if_every_wrong_element_shows_it(result, difference, trait):
    assert headlines([result("mismatch", difference=difference)]) == [f"Div: wrong{trait}"]


def test_causes_are_told_apart_and_the_gravest_come_first(result):
    results = [
        result("error", {"n": 1}, message="no tile for shape [2, 3] in /tmp/a1/model.mlir:12"),
        result("error", {"n": 2}, message="no tile for shape [7] in /tmp/b2/model.mlir:9"),
        result("error", {"n": 3}, message="out of registers"),
        result("mismatch", {"n": 4}),
        result("mismatch", {"n": 4}, target="litert"),
        result("mismatch", {"n": 5}, difference=Difference("shape")),
        result("mismatch", {"n": 6}, known="accepted"),
        result("invalid", {"n": 7}, declared=True),
    ]
    found = [(each.example.verdict, each.target, len(each.results)) for each in group_findings(results)]
    assert found == [
        *[("mismatch", "iree", 1)] * 2,
        ("mismatch", "litert", 1),
        ("error", "iree", 2),
        ("error", "iree", 1),
    ]


def test_a_refusal_of_many_operators_is_one_finding_but_a_crash_is_not(result):
    ops = ["Abs", "Cos", "Erf", "Sin", "Tan"]
    refusals = [result("unsupported", suite=op, ops=(op,), message=f"no kernel for {op}(13)") for op in ops]
    assert headlines(refusals) == ["Abs, Cos, Erf and 2 more: unsupported; 5 of 5 cases"]
    assert len(headlines([result("crash", suite=op, ops=(op,), message="SIGSEGV") for op in ops])) == 5


def test_a_pattern_joins_the_finding_of_its_culprit(result):
    pattern = result("mismatch", suite="chain", ops=("Add", "Div"), culprits=(Culprit(("div_1",), ("Div",)),))
    (finding,) = group_findings([result("mismatch"), pattern])
    assert (finding.ops, finding.example) == (("Div",), pattern)


@pytest.mark.parametrize(
    ("dtype", "expected", "actual", "cause"),
    [
        ("float64", "0.1", "0.10000000149011612", "float64 is rounded to float32"),
        ("int64", "4294967303", "7", "64-bit integers are truncated to 32 bits"),
        ("uint64", "4294967295", "18446744073709551615", "64-bit integers are truncated to 32 bits"),
    ],
)
def test_many_operators_that_lose_the_same_bits_are_one_finding(result, dtype, expected, actual, cause):
    def wrong(op, expected, actual):
        difference = Difference("values", dtype=dtype, elements=(Element((0,), expected, actual, "0"),))
        return result("mismatch", suite=op, ops=(op,), difference=difference)

    narrowed = [wrong(op, expected, actual) for op in "ABCDEFGH"]
    own_fault = wrong("Z", "16777219", "16777217")
    assert headlines([*narrowed, own_fault]) == [
        f"A, B, C and 5 more: {cause}; 8 of 8 cases",
        "Z: wrong",
    ]
    assert len(headlines(narrowed[:2])) == 2


def graded(result, op, params, severity="wrong", form="", **fields):
    difference = Difference(
        "values", elements=(Element((0,), "1", "2", "0"),), severity=Severity(severity), form=form
    )
    return result("mismatch", {"op": op, **params}, ops=(op,), difference=replace(difference, **fields))


def test_a_finding_goes_by_its_gravest_result(result):
    ops = ["Abs", "Div", "Mod"]
    results = [
        graded(result, op, {"dtype": dtype}, severity, only_with=("top bit",))
        for op in ops
        for dtype, severity in [("uint32", "edge"), ("uint8", "wrong" if op == "Mod" else "edge")]
    ]
    # One operator's own fault with another unsigned type is no part of it.
    alone = graded(result, "Shrink", {"dtype": "uint16"}, "edge", only_with=("top bit",))
    first, second = group_findings([alone, *results])
    assert (first.severity, first.example.case, first.ops) == ("wrong", "div[op=Mod,dtype=uint8]", tuple(ops))
    assert second.results == (alone,)


def test_two_attributes_of_one_operator_are_two_causes(result):
    plain = [
        result("pass", {"op": "LSTM", "direction": each}, ops=("LSTM",)) for each in ("forward", "reverse")
    ]
    failing = [graded(result, "LSTM", each) for each in ({"peepholes": 1}, {"lengths": 2}, {"lengths": 3})]
    assert [len(each.results) for each in group_findings([*plain, *failing])] == [2, 1]


def test_operators_that_fail_at_the_same_points_share_a_cause(result):
    def tried(op, failing, form=""):
        points = [
            {"dilation": dilation, "padding": padding} for dilation in (1, 2) for padding in ("same", "none")
        ]
        return [
            graded(result, op, each, form=form)
            if failing(each)
            else result("pass", {"op": op, **each}, ops=(op,))
            for each in points
        ]

    def dilated(point):
        return point == {"dilation": 2, "padding": "same"}

    results = [
        *tried("MaxPool", dilated),
        *tried("LpPool", dilated),
        *tried("AveragePool", lambda point: True),
    ]
    results += tried("MinPool", dilated, "all zeros")
    assert sorted(each.ops for each in group_findings(results)) == [
        ("AveragePool",),
        ("LpPool", "MaxPool"),
        ("MinPool",),
    ]


def test_a_refusal_is_named_after_the_operator_that_it_names(cli, write_suite):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(), ops=["Neg"])
        def around(case):
            return case.op.Neg(case.op.Erf(case.input("x", (3,))))
    """)
    out = cli("run", suite, "-t", "faulty:erf").out
    assert "faulty:erf, Erf: unsupported" in out


def test_a_plain_fault_takes_in_the_milder_results_that_it_explains(result):
    results = [
        result("pass", {"op": "Add", "values": "huge"}, ops=("Add",)),
        graded(result, "Add", {"values": "large"}, "precision", "offset by 0.01"),
        graded(result, "Add", {"values": "ordinary"}, "wrong", "offset by 0.01"),
        graded(result, "Add", {"values": "nan"}, "edge", "NaN lost", only_with=("NaN",)),
    ]
    assert [(each.severity, len(each.results)) for each in group_findings(results)] == [
        ("wrong", 2),
        ("edge", 1),
    ]


def test_one_form_in_every_case_of_a_dtype_is_one_cause(result):
    ops = ["Abs", "Neg", "Sign"]
    failing = [graded(result, op, {"dtype": "int16"}, form="sign flipped", dtype="int16") for op in ops]

    def passing(dtype):
        return [result("pass", {"op": op, "dtype": dtype, "size": 1}, ops=(op,)) for op in ops]

    assert headlines([*failing, *passing("int32")]) == ["Abs, Neg, Sign: sign flipped; 3 of 6 cases"]
    assert len(headlines([*failing, *passing("int16")])) == 3


def test_one_operators_top_bit_is_one_finding_in_every_width(result):
    widths = {"uint8": "wrong", "uint32": "edge"}
    results = [
        graded(result, "Div", {"dtype": d}, grade, only_with=("top bit",)) for d, grade in widths.items()
    ]
    assert [len(each.results) for each in group_findings(results)] == [2]
