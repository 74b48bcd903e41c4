"""Converts and runs any model on any target, in a worker that may die."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from opdiff.core import edges
from opdiff.core.case import Call, Source
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.plugins import IN_PACK, Tool
from opdiff.core.result import Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors, add_tensors
from opdiff.engine import builds, cache, forkserver, registry, steps
from opdiff.engine.applied import Applied, merged_facts
from opdiff.engine.failure import Failure
from opdiff.engine.registry import Route
from opdiff.engine.sandbox import Sandbox
from opdiff.engine.settings import Settings

_log = logging.getLogger(__name__)

Calibration = Callable[[], Sequence[Tensors]]

_REMEMBERED_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class Run:
    """`outputs` are for each call. The runtime `loaded` one model, or one for each entry point."""

    outputs: list[Tensors]
    facts: Mapping[str, str]
    loaded: tuple[Model, ...]
    applied: Mapping[str, Applied] = field(default_factory=dict)  # by entry point

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(note for model in self.loaded for note in model.notes))


def preload(
    tools: Collection[Tool], also: Collection[str | Source] = (), later: Collection[Tool | Source] = ()
) -> None:
    """Starts importing, once, what workers would each import. That for `later` waits until one needs it."""
    server = forkserver.shared()
    server.preload([*(module for tool in tools for module in (*own_modules(tool), *tool.preload)), *also])
    waiting = [each for each in later if isinstance(each, Tool)]
    server.defer(item for each in later for item in (each.preload if isinstance(each, Tool) else [each]))
    server.defer(name for tool in (*tools, *waiting) for name in tool.preload_on_demand)
    # The server holds the code that it imported, which may have been edited since an earlier run.
    current = {tool: builds.of_tool(tool) for tool in (*tools, *waiting) if tool.preload}
    if any(server.builds.setdefault(tool, build) != build for tool, build in current.items()):
        forkserver.shut_down()
        preload(tools, also, later)


def own_modules(tool: Tool) -> list[str]:
    """None of a plug-in, which may do anything on import, so that only workers import it."""
    own = type(tool).__module__
    return [own] if own.startswith("opdiff.") else []


def tools_of(routes: Iterable[Route]) -> list[Tool]:
    return list(dict.fromkeys(tool for route in routes for tool in route.tools))


def _key(
    name: str, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors], python: str | None
) -> str | None:
    """None for a model that lives in a user's files, which may refer to others that we do not see."""
    if isinstance(model.content, Path):
        return None
    build = builds.of_tool(registry.converter(name), python)
    described = model.description + repr(sorted(settings.items()))
    digest = hashlib.sha256()
    for sample in calibration:
        add_tensors(digest, sample)
    return cache.key_of(name, build, described, model.content, digest.digest())


class Executor:
    """One worker, for one thread. Every method raises Failure, after which the executor is ready for more.

    `executor.call(function, *arguments)` runs any module-level function in the worker.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sandbox = Sandbox(settings)
        self.call = self.sandbox.call
        # Targets that share a route convert once, also with the cache off.
        self._recent: dict[str, Model | Failure] = {}
        self._recent_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.sandbox.close()

    def route(self, model: Model, target: Target) -> Route:
        route = registry.route(model.format, target)
        if route is None:
            raise Failure(Verdict.UNSUPPORTED, Stage.CONVERT, registry.why_no_route(model.format, target))
        if route.missing:
            message = f"the route from {model.format} to {target} needs: {'; '.join(route.missing)}"
            raise Failure(Verdict.UNSUPPORTED, Stage.CONVERT, message)
        return route

    def convert(
        self, model: Model, target: Target, calibration: Calibration = tuple, *, is_pack: bool = False
    ) -> Model:
        """The model as the target's runtime loads it. `calibration` is called only if it is needed."""
        return self.stages(model, target, calibration, is_pack=is_pack)[-1]

    def stages(
        self, model: Model, target: Target, calibration: Calibration = tuple, *, is_pack: bool = False
    ) -> list[Model]:
        """The model, and what each converter on the route makes of it."""
        made = [model]
        # What is made from a user's own file is the user's too.
        stored = self.settings.cache and isinstance(model.content, bytes)
        for name in self.route(model, target).converters:
            converter = registry.converter(name)
            settings = {**converter.settings(target), **({IN_PACK: ""} if is_pack else {})}
            samples = calibration() if converter.calibrates(settings) else ()
            # An object's content names code that it does not hold.
            lasts = stored and not model_format(model.format).is_live
            outcome = self._convert_once(name, model, settings, samples, converter.python(target), lasts)
            if isinstance(outcome, Failure):
                raise replace(outcome)
            made.append(model := outcome)
        return made

    def _convert_once(
        self,
        name: str,
        model: Model,
        settings: Mapping[str, str],
        samples: Sequence[Tensors],
        python: str | None,
        stored: bool,
    ) -> Model | Failure:
        key = _key(name, model, settings, samples, python)
        if key in self._recent:
            return self._recent[key]
        outcome = cache.get(cache.CONVERSIONS, key) if key and stored else None
        _log.debug("%s: %s", name, "converting" if outcome is None else "found in the cache")
        if outcome is None:
            try:
                outcome = self.call(
                    steps.convert, name, model, settings, samples, python, stage=Stage.CONVERT
                )
            except Failure as failure:
                outcome = replace(failure)
            # An error may be the machine's, such as a full disk. That of a pack decides no verdict.
            lasting = (
                isinstance(outcome, Model) or outcome.verdict is Verdict.UNSUPPORTED or IN_PACK in settings
            )
            if key and stored and lasting:
                cache.put(cache.CONVERSIONS, key, outcome)
        if key:
            self._remember(key, outcome)
        return outcome

    def _remember(self, key: str, outcome: Model | Failure) -> None:
        if self._recent_bytes > _REMEMBERED_BYTES or len(self._recent) > 500:
            self._recent, self._recent_bytes = {}, 0
        self._recent[key] = outcome
        self._recent_bytes += len(outcome.read()) if isinstance(outcome, Model) else 0

    def pieces(self, model: Model, target: Target) -> list[Model]:
        """The model, or each of its entry points alone if a tool on the route takes only one."""
        if len(model.signatures) == 1 or all(
            tool.several_entries for tool in self.route(model, target).tools
        ):
            return [model]
        if model.stateful:
            message = f"{target}: the model's entry points share state, which this route cannot carry"
            raise Failure(Verdict.UNSUPPORTED, Stage.CONVERT, message)
        return [replace(model, signatures=(signature,)) for signature in model.signatures]

    def run(
        self, model: Model, target: Target, calls: Sequence[Call], calibration: Calibration | None = None
    ) -> Run:
        """Converts the model and makes the calls on a fresh session. It calibrates on them by default."""
        outputs: dict[int, Tensors] = {}
        applied: dict[str, Applied] = {}
        loaded = []
        for piece in self.pieces(model, target):
            entries = {signature.name for signature in piece.signatures}
            own = {
                at: Call(edges.fed(piece.signature(call.entry), call.inputs), call.entry)
                for at, call in enumerate(calls)
                if call.entry in entries
            }
            if not own:
                continue
            samples = [call.inputs for call in own.values()]
            converted = self.convert(piece, target, calibration or samples.copy)
            arguments = (
                converted,
                target,
                list(own.values()),
                converted.signatures,
                self.route(piece, target).converters,
            )
            answers, described = self.call(steps.execute, *arguments, stage=Stage.RUN)
            for (at, call), answer in zip(own.items(), answers, strict=True):
                outputs[at] = edges.returned(piece.signature(call.entry), answer)
            applied.update(zip((each.name for each in converted.signatures), described, strict=True))
            loaded.append(converted)
        return Run(
            [outputs[at] for at in range(len(calls))], merged_facts(applied.values()), tuple(loaded), applied
        )
