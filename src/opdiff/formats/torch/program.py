"""An exported program as a module. It imports PyTorch."""

import re
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _get_current_dispatch_mode

from opdiff.core.errors import UsageError
from opdiff.core.model_format import Arguments
from opdiff.formats.eager.arguments import invocations, output_names
from opdiff.formats.torch import pt2, recording
from opdiff.formats.torch.modules import Module

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    origin = "", ""

    def run_node(self, node: Any) -> Any:
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        frames = [
            each for each in _FRAME.findall(node.meta.get("stack_trace") or "") if "/torch/" not in each[0]
        ]
        line = f"{Path(frames[-1][0]).name}:{frames[-1][1]}" if frames else ""
        self.origin = paths[-1] if paths else "", line
        return super().run_node(node)


class Program(Module):  # type: ignore[misc]
    """Takes its flat inputs by name and in order, and gives its results by name."""

    def __init__(self, data: bytes, outputs: Sequence[str], program: Any = None) -> None:
        super().__init__()
        inner = (program or pt2.load(data).program).module(check_guards=False)
        # Its layers and buffers keep their paths.
        shared = {key: vars(inner)[key] for key in ("_modules", "_parameters", "_buffers")}
        self.__dict__.update(shared, _non_persistent_buffers_set=inner._non_persistent_buffers_set)
        self.__dict__.update(inner=inner, data=data, outputs=list(outputs), training=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.data, self.outputs)

    def forward(self, **inputs: Any) -> dict[str, Any]:
        if isinstance(_get_current_dispatch_mode(), recording.Recorder):
            recording.interpreters.append(running := _Interpreter(self.inner))
            try:
                results = running.run(*inputs.values(), enable_io_processing=False)
            finally:
                recording.interpreters.pop()
        else:
            results = self.inner(*inputs.values())
        return dict(zip(self.outputs, pytree.tree_leaves(results), strict=True))


def from_file(data: bytes, name: str) -> tuple[Program, Arguments, bool]:
    """With its example, and whether that is made up."""
    archive = pt2.load(data, name)
    samples = archive.samples or pt2.stand_ins(archive.program)
    module = Program(data, archive.outputs, archive.program)
    return module, _arguments(archive.program, [samples]), archive.samples is None


def from_program(program: Any, example: Arguments) -> tuple[Program, Arguments, bool]:
    calls = [pytree.tree_leaves(program.example_inputs)] if program.example_inputs else []
    if example.calls or example.keywords:
        order = program.call_spec.in_spec.child(1).context
        given = invocations(lambda *_, **__: None, example)
        calls = [
            pytree.tree_leaves((args, [named[key] for key in order if key in named])) for args, named in given
        ]
    if any(len(call) != program.call_spec.in_spec.num_leaves for call in calls):
        raise UsageError(
            f"the program takes {', '.join(pt2.user_inputs(program))}, which the inputs do not fit"
        )
    structure = program.call_spec.out_spec
    paths = [
        path for path, _ in pytree.tree_flatten_with_path(structure.unflatten([0] * structure.num_leaves))[0]
    ]
    # Its weights are saved now, so the user's own are never touched.
    module = Program(pt2.save(program), output_names(paths, pt2.user_inputs(program)), program)
    return module, _arguments(program, calls or [pt2.stand_ins(program)]), not calls


def _arguments(program: Any, calls: Sequence[Sequence[Any]]) -> Arguments:
    inputs = pt2.user_inputs(program)

    def dim(size: Any) -> Any:
        if isinstance(size, int) or size.node.expr.is_number:
            return None
        bounds = program.range_constraints.get(size.node.expr)
        least, most = (
            (int(end) if end.is_Integer else None for end in (bounds.lower, bounds.upper))
            if bounds
            else (0, None)
        )
        return SimpleNamespace(__name__=str(size.node.expr), min=least, max=most)

    shapes = {
        name: list(map(dim, each.shape)) for name, each in inputs.items() if isinstance(each, torch.Tensor)
    }
    return Arguments([dict(zip(inputs, call, strict=True)) for call in calls], dynamic_shapes=shapes)
