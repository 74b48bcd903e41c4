"""The one line for a user's own tests."""

from collections.abc import Sequence
from typing import Any

from opdiff.diagnose.check import check
from opdiff.report.describe import describe


def assert_same(
    model: Any, inputs: Any = None, *, targets: str | Sequence[str] | None = None, **options: Any
) -> None:
    """Raises AssertionError, with the evidence, unless the model passes on each target.

    The arguments are those of `opdiff.check`. A target that declines the model does not pass.
    """
    __tracebackhide__ = True
    results = check(model, inputs=inputs, targets=targets, **options)
    if failures := [describe(result) for result in results if not result.ok]:
        raise AssertionError("\n\n".join(failures))
