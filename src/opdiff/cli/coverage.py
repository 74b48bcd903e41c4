"""`opdiff list --coverage`: the operators that cases really reach, beside all that there are."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import closing

from opdiff.cli import progress
from opdiff.core.target import Target
from opdiff.engine.executor import Executor
from opdiff.engine.plan import make_plan, with_ops
from opdiff.engine.run import preload, run_plan
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef
from opdiff.formats.names import Format
from opdiff.frameworks import lazy


def onnx_operators() -> set[str]:
    schemas = lazy("onnx.defs").get_all_schemas()
    return {schema.name for schema in schemas if not schema.domain and not schema.deprecated}


def litert_builtins() -> set[str]:
    names = vars(lazy("ai_edge_litert.schema_py_generated").BuiltinOperator)
    return {name for name in names if name.isupper()} - {
        "CUSTOM",
        "DELEGATE",
        "PLACEHOLDER_FOR_GREATER_OP_CODES",
    }


def print_coverage(cases: Sequence[CaseRef], settings: Settings) -> None:
    cases = with_ops(cases, settings)
    onnx_cases = [case for case in cases if case.info.formats[0] == Format.ONNX]
    tensorflow_cases = [
        case for case in cases if case.info.formats[0] in (Format.GRAPHDEF, Format.SAVED_MODEL)
    ]
    with Executor(settings) as executor:
        if onnx_cases:
            _print("ONNX operator types", _ops(onnx_cases), executor.call(onnx_operators))
        if tensorflow_cases:
            _print("TensorFlow operator types", _ops(tensorflow_cases), None)
            if reached := set(_builtins_reached(tensorflow_cases, settings)):
                _print("LiteRT builtin operators", reached, executor.call(litert_builtins))


def _ops(cases: Sequence[CaseRef]) -> set[str]:
    return {op for case in cases for op in case.info.ops}


def _builtins_reached(cases: Sequence[CaseRef], settings: Settings) -> Iterator[str]:
    """Only the converter knows which builtins a graph becomes, so the cases are run."""
    plan = make_plan(cases, [Target("litert")], settings)
    for reason in plan.left_out:
        print(f"LiteRT builtin operators are not counted: {reason}")
    preload(plan, settings)
    with progress.of_results(plan.size) as advance, closing(run_plan(plan, settings)) as results:
        for result in results:
            advance(result)
            yield from result.ran.get("builtins", "").replace(",", " ").split()


def _print(title: str, covered: set[str], every: set[str] | None) -> None:
    covered = covered if every is None else covered & every
    print(f"{title}: {len(covered)}" + (f" of {len(every)}" if every else ""))
    for label, names in (("covered", covered), ("not covered", (every or covered) - covered)):
        if names:
            line = f"{label}: {', '.join(sorted(names))}"
            print(textwrap.fill(line, 110, initial_indent="  ", subsequent_indent="    "))
