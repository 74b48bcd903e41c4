"""Several runs' results as one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from opdiff.core.result import Result, Verdict
from opdiff.report.known.rules import canonical_target
from opdiff.report.messages import listed, signature
from opdiff.report.results_file import Results, RunPart
from opdiff.report.subjects import blamed_ops


def identity(result: Result) -> tuple[str, str]:
    """Equal for the same case on the same target, in any run."""
    return result.case, canonical_target(result.target)


def merged(runs: Sequence[Results]) -> Results:
    """The verdicts do not depend on the order. A package that ran in several versions lists them all."""
    versions: dict[str, dict[str, None]] = defaultdict(dict)
    alike: dict[tuple[str, str], list[tuple[Result, str, str]]] = defaultdict(list)
    for run in runs:
        for result, digest in run.with_digests():
            alike[identity(result)].append((result, digest, run.processor))
        for name, version in run.versions.items():
            versions[name][version] = None
    parts = tuple(dict.fromkeys(part for run in runs for part in run.parts))
    # Another run may fill in a shard, but nothing tells what else an incomplete run lacks.
    explained = all(run.complete or missing_parts(run.parts) for run in runs)
    processors = {run.processor for run in runs}
    return Results(
        [result for group in alike.values() for result in _standing(group)],
        {name: ", ".join(each) for name, each in versions.items()},
        explained and not missing_parts(parts),
        parts,
        {reason: number for run in runs for reason, number in run.left_out.items()},
        processors.pop() if len(processors) == 1 else "",
    )


def _standing(group: Sequence[tuple[Result, str, str]]) -> Iterable[Result]:
    """Of one case on one target: each way in which it failed and was not mended, or else its last result."""
    if len(group) == 1:
        return [group[0][0]]
    replaced = {
        (result.replaces, processor) for result, _, processor in group if result.replaces and processor
    }
    left = [result for result, digest, processor in group if (digest, processor) not in replaced]
    failing = [result for result in left if result.verdict is not Verdict.PASS and not result.declared]
    # Of equal failures, one that no rule covered comes last, and so counts.
    failing.sort(key=lambda result: not result.ok)
    ways = {(result.verdict, signature(result), blamed_ops(result)): result for result in failing}
    return ways.values() or left[-1:]


def missing_parts(parts: Iterable[RunPart]) -> list[str]:
    """A line for each selection of cases that no runs together have finished."""
    finished: dict[tuple[str, str], dict[int, set[int]]] = defaultdict(dict)
    for part in parts:
        shards = finished[canonical_target(part.target), part.selection].setdefault(part.shards, set())
        shards.update([part.shard] if part.finished else [])
    targets: dict[str, dict[str, None]] = defaultdict(dict)
    for (target, _), splits in finished.items():
        if all(len(done) < shards for shards, done in splits.items()):
            for line in _gaps(splits):
                targets[line][target] = None
    return [f"{line}, on {listed(list(names))}" for line, names in targets.items()]


def _gaps(splits: dict[int, set[int]]) -> Iterator[str]:
    for shards, done in splits.items():
        first = next(shard for shard in range(1, shards + 1) if shard not in done)
        more = shards - len(done) - 1
        if shards == 1:
            yield "A run was cut short"
        else:
            yield f"Shard {first}/{shards} is missing or was cut short" + f", like {more} more" * (more > 0)
