"""Generated graphs as cases."""

import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opdiff.core.case import Case, Program, Source
from opdiff.core.errors import UsageError
from opdiff.core.model_format import model_format
from opdiff.core.result import Stage
from opdiff.engine.worker import announce
from opdiff.fuzz import growth, like
from opdiff.fuzz.dialect import LIKE, Dialect, dialect_of
from opdiff.fuzz.ids import fields_of, info_of
from opdiff.fuzz.script import Script
from opdiff.fuzz.sketch import Sketch
from opdiff.fuzz.steering import Steering, joint_features, own_features
from opdiff.suites.grid import case_id

# Those of this worker's last batch, so that it draws each once.
_drawn: dict[str, Sketch] = {}


@dataclass(frozen=True)
class Generated:
    id: str
    features: list[int]


def load(source: Source) -> Iterator[Case]:
    models = source.arguments[1::2]
    if tuple(source.arguments[::2]) != (LIKE,) * len(models):
        raise UsageError(f"a generated case takes no flag but {LIKE} MODEL")
    for identity in source.location.split():
        if fields_of(identity)["like"] and not models:
            raise UsageError(f"{identity} was drawn like a model; name that after `-- {LIKE}`")
        yield Case(info_of(identity), functools.partial(_build, identity, models))


def dialect_for(identity: str, models: Sequence[str]) -> Dialect:
    fields = fields_of(identity)
    if not fields["like"]:
        return dialect_of(fields["framework"])
    return like.read_here(tuple(models))


def generate(
    dialect: Dialect, seed: int, numbers: Sequence[int], steering: Steering
) -> tuple[list[Generated], Any]:
    """With how much more often each feature has now been tried. Runs in a worker."""
    _drawn.clear()
    before, found = steering.tried.copy(), []
    for number in numbers:
        announce(Stage.BUILD, "generating the case")
        sketch, spelled = growth.grown(dialect, f"{seed}/{number}", steering)
        fields = {"seed": seed, "case": number, "like": dialect.like, "quantize": sketch.theme.quantize}
        named = {key: str(each) for key, each in fields.items() if each != ""}
        identity = case_id(f"fuzz/{dialect.name}", {**named, "graph": spelled})
        _drawn[identity] = sketch
        features = {*own_features(sketch, sketch.lines), *joint_features(sketch, sketch.lines, sketch.lines)}
        found.append(Generated(identity, sorted(features)))
    return found, steering.tried - before


def sketch_of(identity: str, dialect: Dialect) -> Sketch:
    fields = fields_of(identity)
    sketch = _drawn.get(identity) or growth.regrown(
        dialect, "{seed}/{case}".format(**fields), fields["graph"]
    )
    if sketch is None or (dialect.like, sketch.theme.quantize) != (fields["like"], fields["quantize"]):
        other = (
            "other models" if dialect.like != fields["like"] else "another release of opdiff, or is mistyped"
        )
        raise UsageError(f"this id was made with {other}")
    return sketch


def _build(identity: str, models: Sequence[str]) -> Program:
    sketch = _drawn.get(identity) or sketch_of(identity, dialect_for(identity, models))
    script = sketch.script()
    program = program_of(sketch.dialect, script, identity)
    if not sketch.dialect.has_answers:
        return program
    names = [spec.name for spec in program.model.signature().outputs]
    answers = (dict(zip(names, each, strict=True)) for each in script.answers)
    calls = (
        replace(call, expected=each, traced=True) for call, each in zip(program.calls, answers, strict=True)
    )
    return replace(program, calls=tuple(calls))


def program_of(dialect: Dialect, script: Script, identity: str) -> Program:
    arrays = script.arrays
    text = "\n    ".join(["def graph(case):", *dialect.opening, *script.body(list(arrays))])
    names = {"np": np, "opdiff": sys.modules["opdiff"], "arrays": arrays}
    exec(compile("\n".join([*dialect.imports, text]), "<generated>", "exec"), names)
    with model_format(dialect.format).builder(identity, script.params, 0) as case:
        program: Program = case.build(names.pop("graph"))
    return program
