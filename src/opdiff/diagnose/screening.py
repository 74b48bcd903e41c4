"""Finding a costly model's culprits without a budget for each operator. Only the judge accuses one."""

import logging
from collections.abc import Iterator, Sequence

from opdiff.core.result import Verdict
from opdiff.diagnose.probe import Probe
from opdiff.diagnose.search import Fault, each_alone, smallest_failing
from opdiff.diagnose.trace import Part
from opdiff.engine.failure import Failure

_log = logging.getLogger(__name__)

# A stretch of the model runs at once with all its results as outputs.
STRETCH_BYTES = 256 << 20
# As shares of a tensor's largest element: what rounding may leave, and what it adds up to in no group.
ROUNDING, BEYOND_ROUNDING = 2e-6, 1e-4
# A part stands out if its error is so many times that of its inputs.
JUMP = 4
MOST_JUDGED = 16
# Where rounding alone adds up over many nodes, no small group exists. The whole budget then decides.
MOST_RUNS_FOR_A_GROUP = 48


def faults(probe: Probe) -> list[Fault]:
    """From the first that finds any: the parts where two graphs differ, jumps in the error, and groups."""
    probe.tell("seeking the operators that stand out")
    try:
        changed = [part for part in probe.parts if not part.twin and part.names]
        differing = _judged(probe, changed) if probe.trace.against and len(changed) <= MOST_JUDGED else []
        return differing or list(_at_jumps(probe)) or list(_in_a_group(probe))
    except Failure as failure:
        _log.info("the operators are not screened: %s", failure)
        return []


def _judged(probe: Probe, parts: Sequence[Part]) -> list[Fault]:
    outcomes = each_alone(probe, parts)
    return [
        Fault(probe, (part,), each) for part, each in outcomes.items() if each.verdict is Verdict.MISMATCH
    ]


def _at_jumps(probe: Probe) -> Iterator[Fault]:
    rest = list(probe.parts)
    while rest and probe.runs_left > 0:
        count, size = 1, rest[0].size
        while count < len(rest) and (size := size + rest[count].size) <= STRETCH_BYTES:
            count += 1
        stretch = rest[:count]
        errors = probe.errors(stretch, every_result=True)

        def jump(part: Part, errors: dict[str, float] = errors) -> float:
            own, inherited = (
                max((errors.get(n, 0.0) for n in side), default=0) for side in (part.writes, part.reads)
            )
            return own / max(inherited, ROUNDING) if own > inherited else 0

        suspects = set(sorted((p for p in stretch if p.names and jump(p) > JUMP), key=jump)[-MOST_JUDGED:])
        found = _judged(probe, [part for part in stretch if part in suspects])
        yield from found
        # A fault's error hides those of the parts after it, which therefore start anew.
        cleared = {part for fault in found for part in fault.group}
        first = next((at for at, part in enumerate(stretch) if part in cleared), count - 1)
        rest = [part for part in rest[first + 1 :] if part not in cleared]


def _in_a_group(probe: Probe) -> Iterator[Fault]:
    spare = max(probe.runs_left - MOST_RUNS_FOR_A_GROUP, 0)

    def is_off(group: Sequence[Part]) -> bool:
        return probe.runs_left > spare and max(probe.errors(group).values(), default=0) > BEYOND_ROUNDING

    if is_off(probe.parts):
        group = smallest_failing(probe.parts, is_off)
        if len(group) <= MOST_JUDGED and (outcome := probe.together(group)).verdict is Verdict.MISMATCH:
            yield Fault(probe, tuple(group), outcome)
