"""ExecuTorch's lowering, with PT2E quantization for XNNPACK."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.converters.by_position import named_as
from opdiff.converters.diagnostics import briefly
from opdiff.core.model import Model, Signature
from opdiff.core.plugins import Converter, Lines
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.executorch import pte
from opdiff.formats.names import Format
from opdiff.formats.torch import pt2, script
from opdiff.formats.torch.values import settle, to_tensor
from opdiff.frameworks import lazy

torch = lazy("torch")
exir = lazy("executorch.exir")
_PARTITIONER = "executorch.backends.xnnpack.partition.xnnpack_partitioner"
_QUANTIZER = "executorch.backends.xnnpack.quantizer.xnnpack_quantizer"
_PT2E = "torchao.quantization.pt2e.quantize_pt2e"
partitioning, quantizing, pt2e = map(lazy, (_PARTITIONER, _QUANTIZER, _PT2E))

# The arguments of XNNPACK's quantization config.
_MODES = {"int8": {"is_per_channel": True}, "dynamic-range": {"is_per_channel": True, "is_dynamic": True}}


class ExecuTorchLowering(Converter):
    packages = ("executorch", "torch", "torchao")
    extra = "executorch"
    preload = ("torch", "executorch.exir", _PARTITIONER)
    cost = 1.1
    packs = True
    sources = (Format.PT2,)
    produces = Format.PTE
    declines = (
        r"is not in Core ATen opset|is not Aten Canonical|Missing out variants|GuardOnDataDependentSymNode",
        r"NotImplementedError|(?i:\bnot (yet |currently )?(supported|implemented)|\bunsupported\b)",
    )

    def settings(self, target: Target) -> Mapping[str, str]:
        chosen = {"portable": ""} if "portable" in target.options else {}
        return {**chosen, "mode": target.quantized_mode} if target.quantized_mode else chosen

    def calibrates(self, settings: Mapping[str, str]) -> bool:
        return "mode" in settings

    def lacking(self, model: Model, signature: Signature, target: Target) -> Mapping[str, str]:
        lacks = {"portable": "the file has a delegate"} if pte.delegates(model) else {}
        if target.quantized_mode and not pte.quantized_tensors(model):
            lacks[target.quantized_mode] = "the file is not quantized"
        return lacks

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        quantize = f"""
            from {_QUANTIZER} import XNNPACKQuantizer, get_symmetric_quantization_config
            from {_PT2E} import convert_pt2e, prepare_pt2e
            config = get_symmetric_quantization_config(**{_MODES.get(settings.get("mode", ""))!r})
            module = prepare_pt2e(program.module(), XNNPACKQuantizer().set_global(config))
            for sample in calibration():
                module(*(torch.from_numpy(sample[name]) for name in inputs))
            program = torch.export.export(convert_pt2e(module), program.example_inputs[0])
        """
        partitioner = "None" if "portable" in settings else "[XnnpackPartitioner()]"
        lower = f"""
            import {", ".join(pte.KERNELS)}
            from {_PARTITIONER} import XnnpackPartitioner
            from executorch.exir import to_edge_transform_and_lower
            lowered = to_edge_transform_and_lower(program, partitioner={partitioner})
            Path(result).write_bytes(lowered.to_executorch().buffer)
        """
        return [script.LOAD, quantize if "mode" in settings else "", lower]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        settle()
        pte.load_kernels()
        program = pt2.program_of(model)
        if "mode" in settings:
            program = _quantized(program, model.signature(), settings["mode"], calibration)
        partitioner = None if "portable" in settings else [partitioning.XnnpackPartitioner()]
        content = exir.to_edge_transform_and_lower(program, partitioner=partitioner).to_executorch().buffer
        converted = pte.from_bytes(bytes(content))
        own = converted.signature()
        inputs, outputs = ([spec.tensor for spec in side] for side in (own.inputs, own.outputs))
        return replace(named_as(model, converted, inputs, outputs), ops=model.ops)


def _quantized(program: Any, signature: Signature, mode: str, calibration: Sequence[Tensors]) -> Any:
    from opdiff.formats.torch.exporting import exported

    quantizer = quantizing.XNNPACKQuantizer().set_global(
        quantizing.get_symmetric_quantization_config(**_MODES[mode])
    )
    module = pt2e.prepare_pt2e(program.module(check_guards=False), quantizer)
    with torch.no_grad():
        for sample in calibration:
            module(*(to_tensor(np.array(sample[spec.name])) for spec in signature.inputs))
    return exported(pt2e.convert_pt2e(module), tuple(pt2.stand_ins(program)), signature)
