"""`--max-failures`."""

import argparse
from collections.abc import Callable

from opdiff.core.errors import UsageError
from opdiff.core.result import Result
from opdiff.engine import registry
from opdiff.engine.options import count_of
from opdiff.engine.plan import Plan
from opdiff.report.gate import Gate


def _count(text: str) -> int:
    try:
        return count_of(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_failure_limit(add: Callable[..., object]) -> None:
    add("--max-failures", type=_count, metavar="N", help="stop after so many results that fail the run")


class FailureLimit:
    """Known failures do not count, nor those that `--fail-on` lets pass."""

    def __init__(self, args: argparse.Namespace, plan: Plan) -> None:
        self._left: int | None = args.max_failures
        self._gate = Gate(args.fail_on)
        self._review = None
        if self._left and args.known:
            from opdiff.cli import known
            from opdiff.report.known.review import Review

            self._review = Review(known.read(args), registry.versions(plan.routes))

    @property
    def reached(self) -> bool:
        return self._left == 0

    def is_reached_by(self, result: Result) -> bool:
        if self._left:
            self._left -= self._gate.fails(self._review.mark(result) if self._review else result)
        return self.reached
