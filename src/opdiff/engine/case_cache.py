"""A built case with its answers and budgets, kept between runs. Runs in a worker.

The answers are sealed with the built case, so they outlast an edit of its suite that leaves it as it was.
"""

import pickle
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from opdiff.core import memo
from opdiff.core.case import CaseInfo, Program
from opdiff.core.model_format import model_format
from opdiff.core.result import Stage, Verdict
from opdiff.core.tensors import Array, Tensors
from opdiff.engine import (
    builds,
    cache,
    codec,
    steps,
    suite_cache,
    timing,
    worker,
)
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.steps import CaseRef
from opdiff.engine.trial import Trial, build_trial, prepare

# Above this, a case is most likely a model that someone ships.
_LARGEST_CASE = 8 << 20
# For each case, so many budgets for converted models are kept, and so many outcomes of its memo.
_MOST_KEPT = 8


class CachedCase:
    """A case's program and trial, from the cache as far as it has them. With `was_cached` it had both."""

    def __init__(self, executor: Executor, case: CaseRef) -> None:
        self._executor, self._case = executor, case
        self._key = ""
        # What the suite read, the sealed program, and the sealed answers.
        self._entry = self._as_stored = [b"", b"", b""]
        self._answers_key = ""
        self._memo = memo.Memo()
        self._trial: Trial | None = None
        self._saved: object = None
        self.was_cached = False
        if worker.caches() and suite_cache.may_keep(case.source, case.info.formats):
            worker.charge(timing.CACHE)
            self._key = cache.key_of(suite_cache.key_of_suite(case.source, case.info.formats), case.info.id)
            if len(parts := cache.read(cache.CASES, self._key) or []) == len(self._entry):
                self._entry = self._as_stored = parts

    def program(self) -> Program:
        """Raises Failure."""
        read, sealed, answers = self._entry
        content = cache.unsealed(self._key + suite_cache.state_in_this_run(read), sealed) if read else None
        self.was_cached = content is not None
        built: Program | Failure = self._built() if content is None else codec.decode(content)
        if content is None and self._lasts(built) and (content := self._encoded(built)):
            if found := suite_cache.read_by(self._case.source, self._case.info.formats):
                self._entry = [found[0], cache.sealed(self._key + found[1], content), answers]
            else:
                content = None
        if content and not self._executor.settings.reference:
            self._answers_key = cache.key_of(self._key, content, repr(self._case.info.rejected))
        if isinstance(built, Failure):
            raise built
        return built

    def _built(self) -> Program | Failure:
        source = self._case.source
        try:
            program = self._executor.call(steps.build, source, self._case.info.id, stage=Stage.BUILD)
        except Failure as failure:
            return failure
        # A suite may fill the same array again for its next case.
        return pickle.loads(pickle.dumps(program, 5)) if source.is_code else program

    def _lasts(self, outcome: Program | Failure) -> bool:
        """A failure that its suite did not foresee may be the machine's."""
        if not isinstance(outcome, Failure):
            return True
        foreseen = self._case.info.rejected and (outcome.rejected or outcome.stage is Stage.REFERENCE)
        return outcome.verdict is Verdict.INVALID and bool(outcome.declared or foreseen)

    def _encoded(self, value: Any, known: Sequence[Array] = ()) -> bytes | None:
        """None for what is not kept."""
        if not self._key:
            return None
        worker.charge(timing.CACHE)
        with suppress(TypeError):
            content = codec.encode(value, known)
            return content if len(content) <= _LARGEST_CASE else None
        return None

    @property
    def trial(self) -> Trial:
        """Raises Failure."""
        if self._trial is None:
            self._trial = build_trial(self._executor, self._case, self.program, self._answered)
        return self._trial

    def _answered(self, executor: Executor, info: CaseInfo, program: Program) -> Trial:
        content = cache.unsealed(self._answers_key, self._entry[2]) if self._answers_key else None
        if content and (
            trial := self._restored(info, program, *codec.decode(content, _stored_answers(program)))
        ):
            return trial
        self.was_cached = False
        try:
            with self.working():
                return replace(prepare(executor, info, program), roundings={} if self._answers_key else None)
        except Failure as failure:
            if self._lasts(failure):
                self._seal_answers(program, failure)
            raise

    def _restored(
        self, info: CaseInfo, program: Program, used: dict[str, str], answers: Any, rest: bytes
    ) -> Trial | None:
        if any(builds.of_package(name) != build for name, build in used.items()):
            return None
        self._memo.packages.update(used)
        if isinstance(answers, Failure):
            raise answers
        self._memo.outcomes, ran, notes, stand_in, *worked_out = codec.decode(rest, _arrays(answers))
        reference = model_format(program.model.format).reference if ran else None
        trial = Trial(info, program, answers, reference, notes, stand_in, {}, *worked_out)
        self._saved = self._extent(trial)
        return trial

    def working(self) -> AbstractContextManager[None]:
        """Around all that may add to its answers or budgets."""
        return memo.filling(self._memo if self._answers_key else None)

    def _seal_answers(self, program: Program, answers: list[Tensors] | Failure, rest: object = None) -> None:
        """Right values are held once, though the program and each budget may have them too."""
        encoded = self._encoded(rest, [] if isinstance(answers, Failure) else _arrays(answers))
        used = {name: builds.of_package(name) for name in self._memo.packages}
        content = encoded and self._encoded((used, answers, encoded), _stored_answers(program))
        if self._answers_key and content:
            self._entry = [*self._entry[:2], cache.sealed(self._answers_key, content)]

    def save(self) -> None:
        """Whatever is new since it was read or last saved."""
        trial = self._trial
        if trial and self._answers_key and self._saved != self._extent(trial):
            self._saved = self._extent(trial)
            rest = (
                _latest(self._memo.outcomes),
                trial.reference is not None,
                trial.notes,
                trial.stand_in,
                trial.budgets,
                _latest(trial.roundings or {}),
                trial.traits,
                trial.tails,
            )
            self._seal_answers(trial.program, trial.outputs, rest)
        if self._entry != self._as_stored:
            cache.write(cache.CASES, self._key, self._entry)
            self._as_stored = self._entry

    def _extent(self, trial: Trial) -> object:
        growing = trial.budgets, trial.roundings or (), self._memo.outcomes
        return *map(len, growing), trial.traits is None, trial.tails

    @property
    def digest(self) -> str:
        """Of its program, if that may be kept."""
        return self._answers_key


def _arrays(tensors: Iterable[Tensors]) -> list[Array]:
    return [array for each in tensors for array in each.values()]


def _stored_answers(program: Program) -> list[Array]:
    return _arrays(call.expected or {} for call in program.calls)


def _latest(values: dict[str, Any]) -> dict[str, Any]:
    return dict(list(values.items())[-_MOST_KEPT:])


def merged(members: Sequence[CachedCase]) -> str:
    """The key for a pack of these, or nothing if one of them may not be kept."""
    return cache.key_of(*(each.digest for each in members)) if all(each.digest for each in members) else ""
