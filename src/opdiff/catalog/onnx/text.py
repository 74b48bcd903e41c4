"""Strings."""

from collections.abc import Mapping
from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import table
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

_LINES = ("The cat", "a  b c ", "größe", "the", "x,y,,z")


@onnx_suite(grid(broadcast=["same", "both_ways", "scalars"]), ops=["StringConcat"])
def string_concat(case: OnnxCase, broadcast: str) -> Any:
    return case.op.StringConcat(*depth.operands(case, broadcast, "string"))


@onnx_suite(
    table(
        "op attributes",
        ("StringSplit", {"delimiter": ","}),
        ("StringSplit", {}),
        ("StringSplit", {"delimiter": " ", "maxsplit": 1}),
        ("RegexFullMatch", {"pattern": "[Tt]he.*"}),
        ("RegexFullMatch", {"pattern": ".{5}"}),
    )
)
def string_search(case: OnnxCase, op: str, attributes: Mapping[str, Any]) -> Any:
    return case.node(
        op, case.input("x", None, "string", _LINES), outputs=1 + (op == "StringSplit"), **attributes
    )


@onnx_suite(table("action sensitive", ("UPPER", 1), ("LOWER", 1), ("NONE", 0)), ops=["StringNormalizer"])
def string_normalizer(case: OnnxCase, action: str, sensitive: int) -> Any:
    x = case.input("x", None, "string", ["The", "Cat", "the", "dog"])
    return case.op.StringNormalizer(
        x, case_change_action=action, is_case_sensitive=sensitive, stopwords=["the"], locale="C"
    )


@onnx_suite(grid(mode=["TF", "IDF", "TFIDF"], skip=[0, 2]), ops=["TfIdfVectorizer"])
def tf_idf(case: OnnxCase, mode: str, skip: int) -> Any:
    return case.op.TfIdfVectorizer(
        case.input("x", (2, 12), "int32", uniform(1, 3)),
        mode=mode,
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=skip,
        pool_int64s=[1, 3, 1, 2, 3, 3],
        ngram_counts=[0, 2],
        ngram_indexes=[0, 1, 2, 3],
        weights=[0.5, 2.0, 1.5, 3.0],
    )
