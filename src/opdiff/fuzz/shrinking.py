"""Makes a failing graph smaller while it fails in the same way."""

import hashlib
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from opdiff.core.case import CaseInfo, Program
from opdiff.core.graph import culprit_of
from opdiff.core.result import Culprit, Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import add_tensors
from opdiff.diagnose.search import smallest_failing
from opdiff.diagnose.trace import computing_nodes
from opdiff.engine.evaluation import Evaluation, evaluate
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import prepare
from opdiff.engine.worker import announce
from opdiff.fuzz import cases, simpler
from opdiff.fuzz.dialect import Dialect
from opdiff.fuzz.draw import drawn_again
from opdiff.fuzz.script import Line, Script
from opdiff.fuzz.sketch import Recipe, Rejected, Sketch
from opdiff.report.messages import way_of

# For one failure: the seconds that its route is said to cost, and the runs whatever it costs.
_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 6, 24, 240
_RUNS_FOR_A_HANG = 3
_DETAILS = (simpler.in_rank, simpler.in_size, simpler.in_attributes, simpler.in_values)


@dataclass(frozen=True)
class Variant:
    sketch: Sketch
    script: Script
    program: Program

    @property
    def digest(self) -> bytes:
        digest = hashlib.sha256(repr((self.script.params, *self.script.body(self.script.arrays))).encode())
        add_tensors(digest, self.script.arrays)
        return digest.digest()


def _variant(dialect: Dialect, identity: str, recipe: Recipe | None) -> Variant | None:
    announce(Stage.BUILD, "building the case")
    try:
        sketch = cases.sketch_of(identity, dialect) if recipe is None else drawn_again(dialect, recipe)
        script = sketch.script()
        return Variant(sketch, script, cases.program_of(dialect, script, identity))
    except Rejected:
        return None
    except Exception as error:  # The framework refuses the graph.
        raise Failure(Verdict.INVALID, Stage.BUILD, str(error)) from error


class Shrinker:
    """`best` is the smallest variant so far, and `result` how that fails. Making one may raise Failure."""

    def __init__(
        self, executor: Executor, dialect: Dialect, info: CaseInfo, target: Target, result: Result
    ) -> None:
        self._executor, self._dialect, self._info, self._target = executor, dialect, info, target
        self._way, self.result = way_of(result), result
        whole = executor.call(_variant, dialect, info.id, None, stage=Stage.BUILD)
        assert whole is not None
        self.best = whole
        self._evaluation: Evaluation | None = None
        self._tried = {whole.digest}
        cost = executor.route(whole.program.model, target).cost
        affordable = min(max(int(_SECONDS / max(cost, 1e-3)), _FEWEST_RUNS), _MOST_RUNS)
        self.runs_left = _RUNS_FOR_A_HANG if result.verdict is Verdict.TIMEOUT else affordable

    def _evaluated(self, variant: Variant) -> Evaluation:
        options = tuple(filter(None, [variant.sketch.theme.quantize]))
        info = replace(self._info, ops=variant.program.model.ops, options=options, has_answers=False)
        return evaluate(self._executor, prepare(self._executor, info, variant.program), self._target)

    def evaluation(self) -> Evaluation:
        return self._evaluation or self._evaluated(self.best)

    def _take(self, recipe: Recipe) -> bool:
        """Makes it the best if it fails in the same way."""
        if self.runs_left <= 0:
            return False
        try:
            variant = self._executor.call(_variant, self._dialect, self._info.id, recipe, stage=Stage.BUILD)
            if variant is None or variant.digest in self._tried:
                return False
            self._tried.add(variant.digest)
            self.runs_left -= 1
            evaluation = self._evaluated(variant)
        except Failure:
            return False
        if way_of(result := evaluation.result()) != self._way:
            return False
        self.best, self.result, self._evaluation = variant, result, evaluation
        return True

    def to_fewest_lines(self, known: Collection[Sequence[str]]) -> None:
        """`known` are the operators of earlier causes. They, and those that a message names, come first."""
        sketch = self.best.sketch
        answers: dict[tuple[Line, ...], bool] = {tuple(sketch.kept): True}

        def fails(lines: Sequence[Line]) -> bool:
            if tuple(lines) not in answers:
                answers[tuple(lines)] = self._take(sketch.keeping(lines))
            return answers[tuple(lines)]

        named = [[line] for line in named_in(self.result, sketch.kept)]
        present = [lines for ops in known for lines in _occurrences(sketch.kept, ops)]
        guesses = itertools.islice([*sorted(present, key=len), *named], 6)
        smallest_failing(next(filter(fails, guesses), sketch.kept), fails)

    def in_structure(self) -> None:
        self._repeat(simpler.in_structure)

    def in_detail(self) -> None:
        for phase in (*_DETAILS[:3], *_DETAILS):
            self._repeat(phase)

    def _repeat(self, phase: Callable[[Sketch], Iterator[Recipe]]) -> None:
        while any(map(self._take, phase(self.best.sketch))):
            pass

    def culprit(self) -> Culprit:
        model, script = self.best.program.model, self.best.script
        nodes = self._executor.call(computing_nodes, model, model.signature().name, stage=Stage.BUILD)
        found = culprit_of(nodes, self.result.message)
        own = tuple(line.op for line in script.lines)
        return replace(found, nodes=found.nodes or own, ops=found.ops or own, modules=(), lines=())


def named_in(result: Result, lines: Sequence[Line]) -> list[Line]:
    words = set(re.findall(r"[a-z\d]+", result.message.lower().replace("_", "")))
    return [line for line in lines if line.op.lower().replace("_", "") in words]


def _occurrences(lines: Sequence[Line], ops: Sequence[str]) -> Iterator[list[Line]]:
    if len(ops) == 1:
        yield from ([line] for line in lines if line.op == ops[0])
    elif set(ops) <= {line.op for line in lines}:
        yield [line for line in lines if line.op in ops]
