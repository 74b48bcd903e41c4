"""The `case` argument of suites in a framework that computes as it goes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opdiff.core.case import Program
from opdiff.core.model import Model, Shape
from opdiff.core.model_format import Arguments, ModelFormat
from opdiff.core.tensors import Array, DType
from opdiff.suites.builder import GraphBuilder


@dataclass(frozen=True)
class _Input:
    position: int


class _Again:
    """Answers a suite's function as its case did the first time, with other tensors for the inputs."""

    def __init__(self, case_id: str, answers: Sequence[Any], tensors: Sequence[Any]) -> None:
        self.id, self._answers, self._tensors, self._next = case_id, answers, tensors, 0

    def input(self, *arguments: Any, **keywords: Any) -> Any:
        answer = self._answers[self._next]
        self._next += 1
        return self._tensors[answer.position] if isinstance(answer, _Input) else answer

    array = constant = input


@dataclass(frozen=True)
class _Replayed:
    """A suite's function as a function of its inputs."""

    function: Callable[[Any], Any]
    case_id: str
    answers: tuple[Any, ...]
    random_state: Any

    def __call__(self, *tensors: Any) -> Any:
        if self.random_state:
            np.random.set_state(self.random_state)
        return self.function(_Again(self.case_id, self.answers, tensors))


class EagerCase(GraphBuilder):
    """Its inputs and constants are the framework's tensors.

    The suite's function returns what it computes from them, or a callable that takes the inputs in order.
    """

    def __init__(self, case_id: str, owner: ModelFormat) -> None:
        super().__init__(case_id)
        self._owner = owner
        self._shapes: dict[str, Shape] = {}
        self._answers: list[Any] = []

    @staticmethod
    @abstractmethod
    def seeded(seed: int) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _tensor(self, array: Array) -> Any: ...

    @contextmanager
    def _watching(self) -> Iterator[list[str]]:
        """Gives a list that gets what the block makes that could not be made again while it is traced."""
        yield []

    def array(self, *arguments: Any, **keywords: Any) -> Array:
        self._answers.append(array := super().array(*arguments, **keywords))
        return array.copy()

    def _placeholder(self, name: str, shape: Shape, dtype: DType) -> Any:
        if shape is None:
            raise TypeError(f"input {name!r} needs a shape, since a tracer fixes its rank")
        self._answers.append(_Input(len(self._shapes)))
        self._shapes[name] = shape
        return self._tensor(self._inputs[name][0].copy())

    def _constant(self, array: Array) -> Any:
        self._answers.append(self._tensor(array))
        return self._tensor(array.copy())

    def build(self, function: Callable[[Any], Any]) -> Program:
        before: Any = np.random.get_state()
        with self._watching() as made:
            returned = function(self)
        if returned is not None and not callable(returned):
            if made:
                raise TypeError(f"a suite's function that makes a {made[0]} must return it, and not call it")
            after: Any = np.random.get_state()
            drew = before[2] != after[2] or not np.array_equal(before[1], after[1])
            returned = _Replayed(function, self.id, tuple(self._answers), before if drew else None)
        return self.finish(returned)

    def _model(self, returned: Any) -> Model:
        example = Arguments([tuple(self._tensor(arrays[0]) for arrays in self._inputs.values())])
        model = self._live(returned, example)
        inputs = []
        for spec, (name, shape) in zip(model.signature().inputs, self._shapes.items(), strict=True):
            shapes = zip(*(array.shape for array in self._inputs[name]), strict=True)
            # Some targets plan their memory for the largest size.
            limits = (
                () if all(isinstance(each, int) for each in shape or ()) else [(0, max(s)) for s in shapes]
            )
            inputs.append(replace(spec, name=name, shape=shape, limits=tuple(limits)))
        signature = replace(model.signature(), inputs=tuple(inputs))
        return self._owner.completed(replace(model, signatures=(signature,)))

    @abstractmethod
    def _live(self, function: Any, example: Arguments) -> Model: ...

    def finish(self, returned: Any) -> Program:
        program = super().finish(returned)
        first = program.model.examples[0].inputs
        state = {spec.name: first[spec.tensor] for spec in program.model.signature().inputs if spec.is_state}
        return replace(program, calls=tuple(replace(c, inputs={**c.inputs, **state}) for c in program.calls))
