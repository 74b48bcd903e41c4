"""A built case with its right answers, and its result on one target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opdiff.core import edges
from opdiff.core.case import Call, CaseInfo, Program
from opdiff.core.errors import UsageError
from opdiff.core.expectation import Expectations, Tolerance
from opdiff.core.model import Model
from opdiff.core.model_format import PackTraits, model_format
from opdiff.core.plugins import STAND_IN
from opdiff.core.result import Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors, is_float, same_bits
from opdiff.engine import builds, cache, codec, expect, preconverted, registry, steps, worker
from opdiff.engine.applied import Applied
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure, raised
from opdiff.judge.compare import BUDGET, if_identical, with_nan_declared
from opdiff.judge.high_precision import WideRun
from opdiff.judge.tolerance import fixed
from opdiff.suites.values import Uniform, generator

_CALIBRATION_DRAWS = 8
# New data exceeds the ranges of a few samples, and percentile calibration clips on purpose.
_RARELY = 0.05


@dataclass
class Trial:
    """`outputs` are each call's right values, and `reference` gave them unless they were stored.

    `stand_in` has the facts of the reference's session, if another runtime stood in for part of it.
    The rest is worked out when it is first needed. `roundings` are budgets for converted models, which only
    the cache has a use for, and `traits` are empty for a case that must stay out of packs.
    """

    info: CaseInfo
    program: Program
    outputs: list[Tensors]
    reference: Target | None = None
    notes: tuple[str, ...] = ()
    stand_in: Mapping[str, str] = field(default_factory=dict)
    wide_runs: dict[int, WideRun | None] = field(default_factory=dict)  # by call
    budgets: dict[tuple[str | None, str, int | None], list[Expectations]] = field(default_factory=dict)
    roundings: dict[str, list[Expectations]] | None = None
    traits: tuple[PackTraits, ...] | None = None
    tails: int | None = None  # how many its graph has

    @property
    def is_test_data(self) -> bool:
        """Another harness's answers pass if they are repeated, and so they do within a lower bound too."""
        return self.info.has_answers and self.info.upstream is not None

    def calibration(self) -> Sequence[Tensors]:
        """The samples given, or else the calls' inputs and draws that span each input's range."""
        program = self.program
        if program.calibration:
            return program.calibration
        samples = [call.inputs for call in program.calls]
        rng = generator(self.info.id, "calibration")
        for index in range(_CALIBRATION_DRAWS if program.ranges else 0):
            sample = dict(program.calls[index % len(program.calls)].inputs)
            for name, array in sample.items():
                if name in program.ranges and is_float(array.dtype) and array.size:
                    sample[name] = Uniform(*program.ranges[name])(rng, array.shape, array.dtype)
                    if index < 2:
                        sample[name].flat[rng.integers(array.size)] = program.ranges[name][index]
            samples.append(sample)
        return samples

    def start_for(self, target: Target) -> Model:
        """The model that the target's route starts from."""
        if not self.program.against:
            return self.program.model
        candidates = {model.format: model for model in self.program.against}
        best = registry.best_route(candidates, target)
        return candidates[best[0]] if best else next(iter(candidates.values()))


def reference_for(executor: Executor, model: Model) -> Target | None:
    """None if it is not installed."""
    reference = executor.settings.reference or model_format(model.format).reference
    route = registry.route(model.format, reference) if reference else None
    return reference if route and not route.missing else None


def prepare(executor: Executor, info: CaseInfo, program: Program) -> Trial:
    """Runs the reference, unless every answer is stored. Raises Failure, `invalid` if it rejects the case."""
    stored = [
        {name: each.value for name, each in call.expectations.items()} if call.expectations else call.expected
        for call in program.calls
    ]
    if all(each is not None for each in stored):
        return Trial(info, program, [each for each in stored if each is not None])
    reference = executor.settings.reference or model_format(program.model.format).reference
    if reference is None:
        raise Failure(Verdict.INVALID, Stage.REFERENCE, f"{program.model.format} has no reference")
    own = model_format(program.model.format)
    strict = own.strict_reference if info.rejected and reference == own.reference else None
    try:
        with worker.throughout(Stage.REFERENCE):
            run = executor.run(program.model, strict or reference, program.calls)
    except Failure as failure:
        rejects = failure.verdict in (Verdict.ERROR, Verdict.UNSUPPORTED)
        verdict = Verdict.INVALID if rejects else failure.verdict
        raise replace(failure, verdict=verdict, stage=Stage.REFERENCE) from None
    outputs = [ran if given is None else given for given, ran in zip(stored, run.outputs, strict=True)]
    notes = [f"reference: {run.facts['fallback']}"] if run.facts.get("fallback") else []
    stand_in = run.applied[program.calls[0].entry].facts if STAND_IN in run.facts else {}
    return Trial(info, program, outputs, reference, tuple(notes), stand_in)


def build_trial(
    executor: Executor,
    case: steps.CaseRef,
    build: Callable[[], Program] | None = None,
    answer: Callable[[Executor, CaseInfo, Program], Trial] = prepare,
) -> Trial:
    """Raises only Failure. The cache has its own ways to `build` and to `answer`."""
    try:
        program = (
            build() if build else executor.call(steps.build, case.source, case.info.id, stage=Stage.BUILD)
        )
        info = replace(case.info, ops=case.info.ops or program.model.ops)
        if executor.settings.reference and all(call.traced for call in program.calls):
            # They are only what the usual reference gave.
            program = replace(program, calls=tuple(Call(call.inputs, call.entry) for call in program.calls))
            info = replace(info, has_answers=False)
        trial = answer(executor, info, program)
    except Failure:
        raise
    except UsageError as error:
        raise Failure(Verdict.INVALID, Stage.BUILD, str(error)) from error
    except Exception as error:
        raise raised(Verdict.INTERNAL, Stage.BUILD, error) from error
    if trial.info.rejected is True:
        message = "the suite declares that the reference rejects this case, but it ran"
        raise Failure(Verdict.MISMATCH, Stage.REFERENCE, message)
    return trial


def _tolerances(executor: Executor, trial: Trial) -> list[tuple[Tolerance, str] | None]:
    """The fixed rule that overrides the budget for each call, if there is one."""
    upstream = trial.info.upstream if executor.settings.upstream_tolerance else None
    chosen = []
    for call in trial.program.calls:
        rules = (
            (executor.settings.tolerance, "--rtol/--atol"),
            (call.tolerance, "suite tolerance"),
            (upstream, "upstream tolerance"),
            (trial.info.tolerance, "suite tolerance"),
        )
        chosen.append(next(((tolerance, rule) for tolerance, rule in rules if tolerance), None))
    return chosen


def _stored(trial: Trial, call: Call, applied: Applied | None) -> Expectations | None:
    """The call's own expectations, unless they are budgets for a narrower type than the target ran in."""
    stored = call.expectations
    if stored and applied and "precision" in applied.facts:
        narrow = preconverted.precision_of(trial.info.made_for)
        widened = (name for name, each in stored.items() if narrow and each.rule.startswith(BUDGET))
        if any(applied.precisions.get(name) != narrow for name in widened):
            return None
    return stored


def _may_saturate(trial: Trial) -> float:
    """The share of a quantized tensor that may exceed its range. None if the calls calibrated it."""
    program = trial.program
    if not (program.against or program.calibration) or trial.info.made_for:
        return 0
    # Inputs that are drawn from ranges are like no real data.
    return 1 if program.ranges and program.against else _RARELY


def _budgets(
    executor: Executor, trial: Trial, precision: str | None, quantizes: str, tail: int | None
) -> list[Expectations]:
    if (precision, quantizes, tail) not in trial.budgets:
        model = trial.program.model
        arguments = (model, trial.program.calls, trial.outputs, precision, reference_for(executor, model))
        budgets = executor.call(
            steps.budget, *arguments, quantizes, tail, trial.is_test_data, stage=Stage.BUDGET
        )
        trial.budgets[precision, quantizes, tail] = [
            # The right values are held once.
            {
                name: replace(e, value=own[name]) if same_bits(e.value, own[name]) else e
                for name, e in each.items()
            }
            for each, own in zip(budgets, trial.outputs, strict=True)
        ]
    return trial.budgets[precision, quantizes, tail]


def _with_rounding(
    executor: Executor,
    trial: Trial,
    converted: Model,
    calls: Sequence[Call],
    budgets: list[Expectations],
    quantizes: str,
) -> list[Expectations]:
    models, known, key = (trial.program.model, converted), {}, ""
    if trial.roundings is not None:
        build = builds.of_tool(model_format(converted.format))
        known = trial.roundings
        key = cache.key_of(build, converted.description, converted.read(), codec.encode(budgets), quantizes)
    if key not in known:
        if not executor.call(expect.may_add_rounding, *models, stage=Stage.BUDGET):
            return budgets
        arguments = (*models, calls, budgets, quantizes, _may_saturate(trial))
        known[key] = executor.call(expect.for_converted, *arguments, stage=Stage.BUDGET)
    return known[key]


def expected_for(
    executor: Executor,
    trial: Trial,
    target: Target,
    loaded: Sequence[Model] = (),
    actual: Sequence[Tensors] = (),
    applied: Mapping[str, Applied] | None = None,
    tail: int | None = None,
) -> list[Expectations]:
    """What each call must return on the target. `loaded` are the converted models, whose scales count.

    Without `applied`, as before any run, the precision is the one that the target asks for. No budget is
    built if the `actual` outputs repeat stored answers bit for bit. `tail` is as for `expectations`.
    """
    expected = _expected(executor, trial, target, loaded, actual, applied or {}, tail)
    return [with_nan_declared(each) for each in expected] if trial.info.all_nan else expected


def _expected(
    executor: Executor,
    trial: Trial,
    target: Target,
    loaded: Sequence[Model],
    actual: Sequence[Tensors],
    applied: Mapping[str, Applied],
    tail: int | None,
) -> list[Expectations]:
    program = trial.program
    overrides = [
        fixed(outputs, *tolerance) if tolerance else _stored(trial, call, applied.get(call.entry))
        for call, outputs, tolerance in zip(
            program.calls, trial.outputs, _tolerances(executor, trial), strict=True
        )
    ]
    if all(each is not None for each in overrides):
        return [each for each in overrides if each is not None]
    if trial.info.has_answers and not any(overrides) and (same := if_identical(trial.outputs, actual)):
        return same
    runtime, start = registry.runtime(target), trial.start_for(target)
    asked, quantizes = runtime.precision(target), runtime.quantizes_activations(start, target)
    budgets: list[Expectations] = []
    for at, (call, outputs) in enumerate(zip(program.calls, trial.outputs, strict=True)):
        ran_in = applied[call.entry].precisions if call.entry in applied else {}
        budgets.append(
            {
                name: _budgets(executor, trial, ran_in.get(name, asked), quantizes, tail)[at][name]
                for name in outputs
            }
        )
    if any(each.lower_bound for outputs in budgets for each in outputs.values()):
        # It is one for a converted model too, whose own rounding would cost as much as the whole budget.
        loaded, program = (), replace(program, against=())
    for converted in [start] if program.against and not target.quantized_mode else loaded:
        if target.quantized_mode or program.against:
            entries = {signature.name for signature in converted.signatures}
            own = [at for at, call in enumerate(program.calls) if call.entry in entries]
            calls, narrow = [program.calls[at] for at in own], [budgets[at] for at in own]
            widened = _with_rounding(executor, trial, converted, calls, narrow, quantizes)
            for at, each in zip(own, widened, strict=True):
                budgets[at] = edges.with_rounding(converted.signature(program.calls[at].entry), each)
    return [
        budget if override is None else override for override, budget in zip(overrides, budgets, strict=True)
    ]
