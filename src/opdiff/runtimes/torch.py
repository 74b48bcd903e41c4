"""Eager PyTorch, which is the reference, and `torch.compile`."""

from collections.abc import Mapping
from typing import Any

from opdiff.core.errors import Unsupported
from opdiff.core.model import Model, Signature
from opdiff.core.plugins import PYTHON, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.torch import pt2, script
from opdiff.formats.torch.values import settle, to_array, to_tensor
from opdiff.frameworks import lazy
from opdiff.runtimes.portable import PortableRuntime

torch = lazy("torch")


class Torch(PortableRuntime):
    packages = ("torch", "cloudpickle")
    extra = "torch"
    preload = ("torch", "torch._dynamo", "opdiff.formats.torch.program")
    formats = (Format.TORCH, Format.PT2, Format.PTE)
    options = (
        Option("compile", "run it through torch.compile, with Inductor (default: eager)", group="mode"),
        Option("decomposed", "run it exported, and decomposed to Core ATen", group="mode"),
        PYTHON,
    )
    declines = (r"NotImplementedError|(?i:\bnot (yet )?(supported|implemented))",)

    def open(self, model: Model, target: Target) -> Session:
        return _Session(model, target)

    def unoptimized(self, target: Target) -> Target | None:
        return target.without("compile") if "compile" in target.options else None

    def script(self, model: Model, target: Target) -> Lines | None:
        if model.format == Format.PTE:
            return None
        exported = "decomposed" in target.options and model.format == Format.TORCH
        steps = [script.MAKE if model.format == Format.TORCH else script.LOAD]
        steps += ["program = torch.export.export(module, example)"] * exported
        steps += ["program = program.run_decompositions()"] * ("decomposed" in target.options)
        steps += ["module = program.module()"] * (exported or model.format == Format.PT2)
        steps += ["module = torch.compile(module)"] * ("compile" in target.options)
        return [
            *steps,
            script.TENSORS,
            "with torch.no_grad():\n    values = module(*tensors)",
            script.RESULTS,
        ]


def _module(model: Model, decomposed: bool) -> Any:
    from opdiff.formats.torch import exporting, modules

    if model.format == Format.PTE:
        from opdiff.formats.executorch.interpreter import Interpreted

        return modules.Flat(model, Interpreted(model))
    if model.format == Format.TORCH and not decomposed:
        return modules.Flat(model)
    program = pt2.program_of(model) if model.format == Format.PT2 else exporting.export(model)
    return (program.run_decompositions() if decomposed else program).module(check_guards=False)


class _Session(Session):
    def __init__(self, model: Model, target: Target) -> None:
        settle()
        self._signature, self._module = model.signature(), _module(model, "decomposed" in target.options)
        self._graphs: list[Any] | None = None
        if "compile" in target.options:
            torch.compiler.reset()
            self._graphs = []
            self._module = torch.compile(self._module, backend=self._inductor)

    def _inductor(self, graph: Any, example: Any) -> Any:
        assert self._graphs is not None
        self._graphs.append(graph)
        return torch._dynamo.lookup_backend("inductor")(graph, example)

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            results = self._module(*(to_tensor(inputs[spec.name]) for spec in self._signature.inputs))
        if self._graphs == []:
            raise Unsupported("torch.compile left all of the model to eager PyTorch")
        return {
            spec.name: to_array(each) for spec, each in zip(self._signature.outputs, results, strict=True)
        }

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return {} if self._graphs is None else {"compiled graphs": str(len(self._graphs))}
