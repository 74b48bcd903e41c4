"""Drawing a whole graph, and drawing it again from the few characters that say how it was steered."""

import itertools
import random
import string
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from opdiff.fuzz.dialect import Dialect
from opdiff.fuzz.draw import Draw, pick
from opdiff.fuzz.sketch import Recipe, Rejected, Sketch, Step, Theme
from opdiff.fuzz.steering import Steering, feature, joint_features, own_features

FEWEST_LINES, MOST_LINES = 2, 30
# Most faults need three operators or fewer, and a small graph's fault is seldom hidden by what follows it.
_LENGTHS = (*[2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 6] * 6, 8, 8, 10, 12, 15, 20, MOST_LINES)
_SPANS = ((-2, 2), (-2, 2), (-2, 2), (-2, 2), (-1, 1), (0.1, 0.9), (0.2, 3), (-8, 8))
_DIGITS = string.digits + string.ascii_letters
_VARIANTS = 8
MOST_RULES = len(_DIGITS) ** 2 // _VARIANTS
_ATTEMPTS, _CANDIDATES = 40, 12


@dataclass(frozen=True)
class _Plan:
    """`rules` are those to choose from, and `memory` how many operators before one make it a new use."""

    theme: Theme
    length: int
    rules: Sequence[str]
    memory: int


def _plan(dialect: Dialect, name: str) -> _Plan:
    rng = random.Random(name)
    dtype = pick(rng, [each for each, weight in dialect.dtypes.items() for _ in range(weight)])
    theme = Theme(dtype, pick(rng, _SPANS), pick(rng, (0, 0, 0, 0.5)), pick(rng, dialect.opsets or [0]))
    length, style = pick(rng, _LENGTHS), rng.random()
    if style < 0.06 and (rules := [each for each in dialect.quantizable if each in dialect.rules]):
        return _Plan(Theme(quantize=pick(rng, dialect.modes)), min(length, 4), rules, 1)
    # Most rewritings need the tensors between their operators to have no other reader.
    chain = replace(theme, dtype=dtype if rng.random() < 0.2 else "float32", branching=0.03)
    if style < 0.42:
        # Few operators, so that every three of them meet.
        return _Plan(chain, min(length + 3, MOST_LINES), dialect.common, 2)
    merged = sorted({*dialect.followers, *itertools.chain(*dialect.followers.values())})
    return _Plan(
        chain if rng.random() < 0.45 else theme,
        length,
        merged if style < 0.74 and merged else list(dialect.rules),
        1,
    )


def _step(dialect: Dialect, name: str, number: int, code: int) -> Step:
    return Step(number, list(dialect.rules)[code // _VARIANTS], f"{name}/{number}/{code}")


def _finished(sketch: Sketch, name: str) -> Sketch:
    rng = random.Random(f"{name}/edges")
    written = [each for line in sketch.lines for each in line.writes]
    exposed = frozenset(each for each in written if rng.random() < sketch.theme.branching / 3)
    sizes = [size for each in sketch.tensors.values() if not each.path for size in each.shape if size > 1]
    dynamic = pick(rng, [sizes[0], *sizes[:4]]) if sizes and rng.random() < 0.12 else 0
    sketch.recipe = replace(sketch.recipe, exposed=exposed, dynamic=0 if sketch.theme.quantize else dynamic)
    return sketch


def _check(sketch: Sketch, name: str) -> str:
    return f"{zlib.crc32(''.join([name, *map(str, sketch.lines)]).encode()) & 0xFFF:03x}"


def grown(dialect: Dialect, name: str, steering: Steering) -> tuple[Sketch, str]:
    """With its spelling: two characters for each step, and three that check the whole."""
    plan, rng = _plan(dialect, name), random.Random(f"{name}/steering")
    sketch, places = Sketch(dialect, Recipe(plan.theme)), {rule: at for at, rule in enumerate(dialect.rules)}
    codes: list[int] = []
    failures = 0
    while len(sketch.lines) < (plan.length if failures < _ATTEMPTS else FEWEST_LINES):
        if failures > 20 * _ATTEMPTS:
            raise Rejected("no two of the operators can be drawn")
        if failures and not failures % (2 * _ATTEMPTS):
            # Nothing can follow its first step.
            sketch, codes, failures = Sketch(dialect, sketch.recipe), [], failures + 1
        rule, novelty = _next_rule(sketch, plan, steering, rng)
        code = places[rule] * _VARIANTS + int(rng.random() * _VARIANTS)
        before = len(sketch.lines)
        # A target that refuses nearly everything must still get a graph.
        insisting = failures > 4 * _ATTEMPTS
        if _extend(
            sketch, _step(dialect, name, len(codes), code), steering, 0 if insisting else rng.random()
        ):
            codes.append(code)
            failures = failures if len(sketch.lines) < FEWEST_LINES else 0
            _count_meetings(sketch, before, steering, novelty)
        else:
            # It may suit the next tensor, or never.
            steering.tried[novelty] += 0.15
            failures += 1
    spelled = "".join(_DIGITS[digit] for code in codes for digit in divmod(code, len(_DIGITS)))
    return _finished(sketch, name), spelled + _check(sketch, name)


def _count_meetings(sketch: Sketch, before: int, steering: Steering, novelty: int) -> None:
    """The step was chosen for following the last one, which it may not have read, or not alone."""
    first = sketch.lines[before]
    follows = before and sketch.lines[before - 1].writes[0] in first.reads
    steering.tried[novelty] += 1 - sketch.theme.branching if follows or not before else 0.3


def _next_rule(sketch: Sketch, plan: _Plan, steering: Steering, rng: random.Random) -> tuple[str, int]:
    """Of a few, the one that has least often followed the operators before it."""
    path = sketch.tensors[sketch.lines[-1].writes[0]].path[-plan.memory :] if sketch.lines else ()
    followers = sketch.dialect.followers.get(path[-1], ()) if path and not plan.theme.quantize else ()
    rules = followers if followers and rng.random() < 0.2 else plan.rules
    drawn = [pick(rng, rules) for _ in range(_CANDIDATES)]
    # What is avoided would otherwise always be the newest.
    promising = [rule for rule in drawn if rng.random() < steering.chance([feature(rule)])]
    candidates = {rule: feature(*path, rule) for rule in promising or drawn}
    return min(candidates.items(), key=lambda pair: steering.tried[pair[1]])


def _extend(sketch: Sketch, step: Step, steering: Steering, luck: float) -> bool:
    before = len(sketch.tensors), len(sketch.lines)
    try:
        sketch.steps.append(Draw(sketch, step).take())
    except Rejected:
        return False
    lines = sketch.lines[before[1] :]
    own = list(own_features(sketch, lines))
    # One that brings no new attribute or dtype gives way now and then.
    appeal = 0.85 if all(steering.tried[each] for each in own) else 1
    chance = appeal * steering.chance([*own, *joint_features(sketch, lines, sketch.lines)])
    if len(sketch.lines) <= MOST_LINES and luck < chance:
        steering.tried[own] += 1
        return True
    sketch.steps.pop()
    sketch.undo(*before)
    return False


def regrown(dialect: Dialect, name: str, spelled: str) -> Sketch | None:
    """None if these rules give another graph than the one that was spelled."""
    sketch = Sketch(dialect, Recipe(_plan(dialect, name).theme))
    with suppress(Rejected, IndexError, ValueError):
        digits = map(_DIGITS.index, spelled[:-3])
        for number, (high, low) in zip(itertools.count(), zip(digits, digits, strict=True)):
            sketch.steps.append(Draw(sketch, _step(dialect, name, number, high * len(_DIGITS) + low)).take())
        if sketch.lines and _check(sketch, name) == spelled[-3:]:
            return _finished(sketch, name)
    return None
