"""Converts many independent cases as one model. Only a pass is taken from a pack; all else reruns alone."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opdiff.core.case import Call
from opdiff.core.model import Model
from opdiff.core.model_format import PackTraits
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.engine import packing, registry, steps
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial

_log = logging.getLogger(__name__)

_LARGEST = 32
_SMALLEST = 2
# Each failed pack costs about two conversions, so only a few are worth another try. A failure that names
# no member uses up most of them.
_TRIES, _UNNAMED = 6, 5
_PARTS = 4


class Packer:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._traits: dict[str, PackTraits | None] = {}

    def passes(self, trials: Sequence[Trial], target: Target) -> dict[str, Result]:
        """The results, by case, of those that passed in a pack."""
        if not self._executor.settings.pack:
            return {}
        return {
            result.case: result
            for pack in self._form_packs([trial for trial in trials if _may_pack(trial, target)], target)
            for result in self._attempt(pack, target, _TRIES)
            if result.verdict is Verdict.PASS
        }

    def _form_packs(self, trials: Sequence[Trial], target: Target) -> list[list[Trial]]:
        if len(trials) < _SMALLEST:
            return []
        if unseen := [trial for trial in trials if trial.info.id not in self._traits]:
            found = self._executor.call(packing.traits_of, [trial.program.model for trial in unseen])
            self._traits.update(zip((trial.info.id for trial in unseen), found, strict=True))
        packs: dict[object, list[tuple[list[Trial], set[bytes]]]] = defaultdict(list)
        for trial in trials:
            if (traits := self._traits[trial.info.id]) is None:
                continue
            alike = packs[traits.kind, registry.for_case(target, trial.info)]
            # A converter merges equal constants, and then declines to fuse what has a second user.
            fitting = (
                pack for pack in alike if len(pack[0]) < _LARGEST and pack[1].isdisjoint(traits.constants)
            )
            if (chosen := next(fitting, None)) is None:
                alike.append(chosen := ([], set()))
            chosen[0].append(trial)
            chosen[1].update(traits.constants)
        return [members for alike in packs.values() for members, _ in alike]

    def _attempt(self, members: Sequence[Trial], target: Target, tries: int) -> Iterator[Result]:
        if len(members) < _SMALLEST or tries <= 0:
            return
        effective = registry.for_case(target, members[0].info)
        try:
            runs = self._run(members, effective)
        except Failure as failure:
            _log.info("a pack of %d failed on %s: %s", len(members), target, failure)
            if failure.verdict is not Verdict.TIMEOUT:
                for smaller, cost in _after_failure(members, failure):
                    yield from self._attempt(smaller, target, tries - cost)
            return
        for trial, run in zip(members, runs, strict=True):
            yield evaluate(self._executor, trial, target, ran=run).result()

    def _run(self, members: Sequence[Trial], target: Target) -> list[Run]:
        pack = self._executor.call(packing.pack, [trial.program.model for trial in members])
        converted = self._executor.convert(
            pack, target, functools.partial(_calibration, members), is_pack=True
        )
        views: list[Model] = [
            packing.member(converted, index, trial.program.calls[0].entry)
            for index, trial in enumerate(members)
        ]
        call = Call(packing.merge([trial.program.calls[0].inputs for trial in members]))
        described = [replace(view.signature(), name=call.entry) for view in views]
        (outputs,), applied = self._executor.call(
            steps.execute,
            converted,
            target,
            [call],
            described,
            self._executor.route(pack, target).converters,
            stage=Stage.RUN,
        )
        parts = packing.split(outputs, len(members))
        return [
            Run([part], each.facts, (view,), {view.signature().name: each})
            for part, each, view in zip(parts, applied, views, strict=True)
        ]


def _may_pack(trial: Trial, target: Target) -> bool:
    program = trial.program
    route = registry.route(program.model.format, target)
    if program.against or len(program.calls) > 1 or route is None or not route.packs:
        return False
    # Compilers treat empty tensors as dead code, in ways that depend on the rest of the graph.
    return all(
        array.size for tensors in (program.calls[0].inputs, trial.outputs[0]) for array in tensors.values()
    )


def _calibration(members: Sequence[Trial]) -> list[Tensors]:
    """Repeating a sample changes no range, so each member is calibrated as it would be alone."""
    samples = [trial.calibration() for trial in members]
    return [packing.merge([own[at % len(own)] for own in samples]) for at in range(max(map(len, samples)))]


def _after_failure(members: Sequence[Trial], failure: Failure) -> list[tuple[Sequence[Trial], int]]:
    """Smaller packs that may work, and how many tries each uses up."""

    def kind(trial: Trial) -> object:
        return trial.program.model.ops, [spec.dtype for spec in trial.program.model.signature().inputs]

    named = {int(index) for index in re.findall(packing.PREFIX_PATTERN, f"{failure.message}\n{failure.log}")}
    blamed = [kind(members[index]) for index in named if index < len(members)]
    words = {
        word
        for pattern in (r"\w+", r"\w+\.\w+")
        for word in re.findall(pattern, failure.message.replace("::", "."))
    }
    blamed = blamed or [kind(trial) for trial in members if words.intersection(trial.program.model.ops)]
    if blamed:
        return [([trial for trial in members if kind(trial) not in blamed], 1)]
    size = -(-len(members) // _PARTS)
    return (
        [(members[at : at + size], _UNNAMED) for at in range(0, len(members), size)]
        if size > _SMALLEST
        else []
    )
