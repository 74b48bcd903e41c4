"""A results file and a known-failure file with a rule for every thirtieth result, by suite and parameters."""

from opdiff.core.result import Result, Stage, Verdict
from opdiff.report.results_file import Results, write_results

RULE = """
[[known]]
reason = "cause {number}"
target = "iree"
suite = "{suite}"
params = {{ size = {size}, dtype = ["int8", "uint8"] }}
verdict = "error"
"""
DTYPES = ["int8", "uint8", *(f"other{number}" for number in range(28))]


def write(folder, count):
    """All are of three suites, so each result's suite has a third of the rules."""
    groups = [(f"suite{number % 3}", number // 3) for number in range(count // len(DTYPES))]
    results = [
        Result(
            f"{suite}[size={size},dtype={dtype}]",
            suite,
            "iree",
            *((Verdict.ERROR, Stage.RUN, "no kernel") if "int" in dtype else (Verdict.PASS, Stage.COMPARE)),
            params={"size": str(size), "dtype": dtype},
        )
        for suite, size in groups
        for dtype in DTYPES
    ]
    paths = folder / f"results{count}.json", folder / f"known{count}.toml"
    write_results(paths[0], Results(results, {}, True))
    rules = (
        RULE.format(number=number, suite=suite, size=size) for number, (suite, size) in enumerate(groups)
    )
    paths[1].write_text("format = 1\n" + "".join(rules))
    return paths
