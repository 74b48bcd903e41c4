"""From one target's answers to a verdict on a user's model, with its culprits and what to do about them."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from opdiff.core.case import Call
from opdiff.core.result import Difference, Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.diagnose import coarse, draws, entries, refused_calls
from opdiff.diagnose.culprits import Diagnosis
from opdiff.diagnose.faults import is_fault
from opdiff.diagnose.findings import Findings, as_alone, with_findings, with_model_shown
from opdiff.diagnose.models import spilled
from opdiff.diagnose.narrowed.cost import Cost
from opdiff.diagnose.passes import advice_on_passes
from opdiff.diagnose.probe import as_part
from opdiff.diagnose.reproducer import with_reproducers
from opdiff.diagnose.request import Caveats, Request
from opdiff.diagnose.search import Fault, each_alone
from opdiff.diagnose.trace import computing_nodes
from opdiff.engine.evaluation import Evaluation, evaluate
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.suspect import with_suspect
from opdiff.engine.trial import Trial, prepare, reference_for

MOST_RUNS = 2000
BY_OPERATOR = "by operator"
_UNFAULTED = (Verdict.PASS, Verdict.INCONCLUSIVE)


class Checker:
    def __init__(
        self, executor: Executor, request: Request, trial: Trial, caveats: Caveats, scratch: Path
    ) -> None:
        self._executor, self._request, self._trial = executor, request, trial
        self._caveats, self._scratch = caveats, scratch
        self._diagnosis = Diagnosis(executor, trial, scratch, MOST_RUNS)

    def result(self, target: Target) -> Result:
        def check(trial: Trial, variations: Mapping[int, str] | None = None) -> Result:
            scratch, caveats = Path(tempfile.mkdtemp(dir=self._scratch)), Caveats(variations=variations or {})
            return Checker(self._executor, self._request, trial, caveats, scratch).result(target)

        result = self._with_draws_given(target) or self._result(target)
        result = entries.with_the_others(self._executor, self._trial, target, result, check)
        result = refused_calls.with_the_others(
            self._executor, self._trial, target, result, self._caveats.variations, check
        )
        if self._caveats.doubt and result.verdict is Verdict.PASS:
            result = replace(result, verdict=Verdict.INCONCLUSIVE, message=self._caveats.doubt)
        if self._caveats.lacking:
            return _without_entry_points(result, self._caveats.what_is_lacking)
        return result

    def _result(self, target: Target) -> Result:
        executor, trial, found = self._executor, self._trial, Findings()
        evaluation = evaluate(executor, trial, target, settle=False)
        cost = Cost(executor, self._request, evaluation)
        try:
            evaluation = cost.without_saturation()
            result, found = self._diagnosed(evaluation, cost)
            if is_fault(result) and (result.suspect == "optimizer" or result.verdict is Verdict.CRASH):
                result = replace(
                    result, advice=advice_on_passes(executor, trial, evaluation.target, found.faults)
                )
            result = cost.judged(replace(result, target=str(target)))
        except Failure as failure:
            result = with_suspect(executor, _settled(executor, evaluation))
            notes = (*result.notes, f"diagnosis stopped: {failure.message}")
            result = replace(result, target=str(target), notes=notes)
        result = with_model_shown(executor, trial, result)
        if result.difference and (how := self._caveats.variations.get(result.difference.call)):
            only = "; the example itself passes" if evaluation.passes_first_call() else ""
            result = replace(result, message=f"{result.message}; that call has {how}{only}")
        if (folder := self._request.reproducer) and (is_fault(result) or found.faults):
            on = evaluation.target if found.faults else target
            result = with_reproducers(executor, cost.showing_the_loss(), on, result, found.faults, folder)
        return result

    def _diagnosed(self, evaluation: Evaluation, cost: Cost) -> tuple[Result, Findings]:
        found: Findings | None = None
        if evaluation.unsettled:
            # Operators are cheaper to judge than the whole of a costly model.
            result = replace(evaluation.result(), verdict=Verdict.INCONCLUSIVE)
            found = self._by_operator(evaluation, result, cost)
            quick = found or self._diagnosis.screen(evaluation.target, self._worst_call(result))
            if quick.culprits:
                return _by_its_culprits(evaluation.result(), quick, screened=found is None), quick
            if found and found.is_clear and (cost.is_lost() or cost.is_like_the_references()):
                return _by_its_operators(with_findings(result, found), cost.comparison), found
            evaluation = _settled(self._executor, evaluation)
        result = with_suspect(self._executor, evaluation)
        if found is None or (is_fault(result) and not cost.narrowing.copy):
            found = self._sought(evaluation, result, cost)
        result = with_findings(result, found)
        blind = result.verdict is Verdict.INCONCLUSIVE and result.sensitivity is not None
        if blind and (cost.narrowing.copy or found.coarse) and found.is_clear:
            # Rounding may add up to more than a deep model's outputs.
            result = _by_its_operators(result, f"end to end {result.message}")
        return result, found

    def _by_operator(self, evaluation: Evaluation, result: Result, cost: Cost) -> Findings | None:
        """Where each operator is judged whatever the outputs are."""
        target, calls = evaluation.target, self._calls_by_operator()
        answered = result.stage is Stage.COMPARE
        if (answered or is_fault(result)) and (copy := cost.narrowing.copy):
            return self._diagnosis.quantized(
                copy, target, result, calls, cost.samples_by_layer(), cost.unmet()
            )
        rounds_coarsely = answered and (cost.model_is_quantized or (evaluation.unsettled and cost.narrowing))
        return (
            self._diagnosis.locate(target, result, calls) if self._request.per_op or rounds_coarsely else None
        )

    def _sought(self, evaluation: Evaluation, result: Result, cost: Cost) -> Findings:
        target = evaluation.target
        if found := self._by_operator(evaluation, result, cost):
            return found
        if result.verdict is Verdict.INCONCLUSIVE and result.difference and self._trial.stand_in:
            # The difference may lie in an operator that needs no stand-in.
            return self._diagnosis.locate(target, result, self._calls_by_operator())
        if is_fault(result):
            return self._diagnosis.locate(target, result)
        if result.stage is Stage.COMPARE and (reason := self._why_look_closer(evaluation, result)):
            return self._closer(target, result, reason)
        return Findings()

    def _why_look_closer(self, evaluation: Evaluation, result: Result) -> str:
        reason = coarse.why_too_wide(result, evaluation.expected)
        if not reason and not coarse.has_no_floats(evaluation.expected):
            return ""
        program = self._trial.program
        nodes = self._executor.call(computing_nodes, program.model, program.calls[0].entry)
        return "" if len(nodes) == 1 else reason or coarse.why_ranks_hide(nodes)

    def _closer(self, target: Target, result: Result, reason: str) -> Findings:
        if self._request.expected and not self._reference_gives_the_expected():
            return Findings(
                notes=[f"{reason}, and the reference, which differs from --expected, cannot tell"]
            )
        found = self._diagnosis.look_closer(target, result, self._calls_by_operator())
        if found.layers:
            found.notes.insert(0, f"{reason}, so each operator was also judged alone")
        else:
            found.notes.insert(0, f"{reason}, and no operator could be judged alone")
        return found

    def _reference_gives_the_expected(self) -> bool:
        program = self._trial.program
        reference = reference_for(self._executor, program.model)
        trial = replace(self._trial, program=replace(program, against=()))
        return reference is not None and evaluate(self._executor, trial, reference).result().ok

    def _worst_call(self, result: Result) -> Call:
        return self._trial.program.calls[result.difference.call if result.difference else 0]

    def _calls_by_operator(self) -> list[Call]:
        """Every call that the user chose, or else the first for each entry point and each set of flags."""
        calls = self._trial.program.calls
        if self._request.inputs or self._request.dims:
            return list(calls)

        def way(call: Call) -> object:
            flags = (value for value in call.inputs.values() if value.size == 1 and value.dtype.kind == "b")
            return call.entry, *map(bool, flags)

        return list({way(call): call for call in reversed(calls)}.values())[::-1]

    def _with_draws_given(self, target: Target) -> Result | None:
        """Judges the random operators by their draws, and the rest on the reference's. None without any."""
        executor, program = self._executor, self._trial.program
        called = dict.fromkeys(call.entry for call in program.calls)
        try:
            if self._request.expected or not any(
                executor.call(draws.has_draws, program.model, e) for e in called
            ):
                return None
            executor.run(self._trial.start_for(target), target, program.calls, self._trial.calibration)
            results = (self._call_with_draws_given(target, call) for call in program.calls)
            result = next(results)
            while result and result.ok and (following := next(results, None)):
                result = following
        except Failure:  # The usual way says why.
            return None
        note = "random operators were judged by their draws, and all others on the reference's draws"
        return result and replace(
            result, notes=(*program.model.notes, note, *result.notes), target=str(target)
        )

    def _call_with_draws_given(self, target: Target, call: Call) -> Result | None:
        probe = self._diagnosis.probe(target, call)
        random, rest = ([part for part in probe.parts if part.random is kind] for kind in (True, False))
        found = Findings()
        for part, outcome in each_alone(probe, random).items():
            if outcome.is_fault:
                found.add_fault(Fault(probe, (part,), outcome))
            elif culprit := draws.wrong_distribution(probe, part):
                found.culprits.append(culprit)
        if any(part.names for part in rest):
            program, scratch = probe.program(rest), Path(tempfile.mkdtemp(dir=self._scratch))
            given = enumerate((program.model, *program.against))
            model, *against = (spilled(each, scratch / f"given-{at}") for at, each in given)
            program = replace(program, model=model, against=tuple(against))
            trial = prepare(self._executor, as_part(self._trial.info), program)
            result = Checker(self._executor, self._request, trial, Caveats(), scratch)._result(probe.target)
        else:
            result = self._result(target)
        return with_findings(result, found) if found.culprits and result.verdict in _UNFAULTED else result


def _settled(executor: Executor, evaluation: Evaluation) -> Evaluation:
    if not evaluation.unsettled or not isinstance(evaluation.outcome, Run):
        return evaluation
    return evaluate(executor, evaluation.trial, evaluation.target, ran=evaluation.outcome)


def _by_its_operators(result: Result, reason: str) -> Result:
    notes = (*result.notes, f"judged operator by operator, since {reason}")
    result = replace(result, verdict=Verdict.PASS, message="", rule=BY_OPERATOR, notes=notes)
    return (
        replace(result, difference=None, budget_used=None, sensitivity=None) if result.difference else result
    )


def _by_its_culprits(result: Result, found: Findings, screened: bool) -> Result:
    """For outputs that are known only to be beyond a lower bound of their budget."""
    assert result.difference
    notes = ["only the operators that stood out were judged alone; --per-op judges each"] if screened else []
    message = f"an operator fails alone, and {result.difference.output} differs"
    if worst := next(iter(result.difference.elements), None):
        message += f" at {list(worst.index)}: expected {worst.expected}, got {worst.actual}"
    result = replace(result, message=message, rule=BY_OPERATOR, budget_used=None, suspect="converter")
    result = with_findings(replace(result, notes=(*result.notes, *notes)), found)
    return as_alone(result, found.faults[0]) if found.faults else result


def _without_entry_points(result: Result, message: str) -> Result:
    if result.verdict not in _UNFAULTED:
        return replace(result, notes=(*result.notes, message))
    found = replace(
        result, verdict=Verdict.MISMATCH, stage=Stage.CONVERT, message=message, suspect="converter"
    )
    return replace(found, difference=Difference("structure"), rule="", budget_used=None, sensitivity=None)
