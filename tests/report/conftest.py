import pytest

from opdiff.core.result import Difference, Result, Stage, Verdict
from opdiff.suites.grid import case_id


def _result(verdict="pass", params=None, *, suite="div", target="iree", **fields):
    params = {name: str(value) for name, value in (params or {}).items()}
    defaults = {"case": case_id(suite, params), "ops": ("Div",), "stage": Stage.RUN}
    if verdict == "mismatch":
        defaults |= {"difference": Difference("values"), "stage": Stage.COMPARE}
    return Result(suite=suite, target=target, verdict=Verdict(verdict), params=params, **defaults | fields)


@pytest.fixture(scope="session")
def result():
    """Makes a result as the engine would, for tests of what is done with results."""
    return _result
