"""Checks hub models from Python on each target, and then files exported from a copy with one layer changed.

python benchmarks/models/torch_models.py FOLDER [MODEL ...] [--targets NAMES] [--only pass|planted]
"""

import argparse
import copy
import subprocess
import sys
import time
from pathlib import Path

import torch
import transformers

import opdiff
from opdiff.converters.environments import LITERT_TORCH
from opdiff.frameworks import disable_telemetry

TARGETS = "onnxruntime,openvino,iree,litert,executorch,torch:compile"
TEXT = ["The runtime and the framework agree on this sentence.", "A shorter one."]
_LITERT = """
import sys, litert_torch, torch
program = torch.export.load(sys.argv[1])
litert_torch.convert(program.module(), program.example_inputs[0]).export(sys.argv[2])
"""


def resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return model, {"pixel_values": image}, "resnet.encoder.stages.2.layers.1.layer.0.convolution"


def distilbert():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, padding=True, return_tensors="pt")
    inputs = {key: tokens[key] for key in ("input_ids", "attention_mask")}
    return model, inputs, "distilbert.transformer.layer.3.attention.v_lin"


def distilgpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokens = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")(TEXT[0], return_tensors="pt")
    return model, {"input_ids": tokens["input_ids"]}, "transformer.h.3.mlp.c_fc"


MODELS = {each.__name__: each for each in (resnet, distilbert, distilgpt2)}


class Logits(torch.nn.Module):
    """What people wrap such a model in for an exporter."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True))).logits


def exported(program, target, stem):
    """The file that a user would make for the target, with its own exporter."""
    if target in ("onnxruntime", "iree"):
        torch.onnx.export(program, f=(path := stem.with_suffix(".onnx")), dynamo=True, verbose=False)
    elif target == "openvino":
        import openvino

        openvino.save_model(openvino.convert_model(program), path := stem.with_suffix(".xml"), False)
    elif target == "executorch":
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower

        lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        (path := stem.with_suffix(".pte")).write_bytes(lowered.to_executorch().buffer)
    else:
        torch.export.save(program, path := stem.with_suffix(".pt2"))
        if target == "litert":
            command = [LITERT_TORCH.python, "-c", _LITERT, path, path := stem.with_suffix(".tflite")]
            subprocess.run(command, check=True, capture_output=True)
    return path


def timed(model, inputs, target, against=None):
    started = time.monotonic()
    (result,) = opdiff.check(model, inputs=inputs, targets=target, against=against)
    return result, f"{result.verdict} in {time.monotonic() - started:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--targets", default=TARGETS)
    parser.add_argument("--only", choices=["pass", "planted"])
    args = parser.parse_args()
    disable_telemetry()
    args.folder.mkdir(parents=True, exist_ok=True)
    missed = 0
    for name in args.models:
        model, inputs, layer = MODELS[name]()
        for target in args.targets.split(",") if args.only != "planted" else ():
            result, said = timed(model, inputs, target)
            print(name, target, said, result.message, *map(str, result.culprits), flush=True)
            missed += result.verdict not in ("pass", "unsupported")
        if args.only == "pass":
            continue
        changed = copy.deepcopy(model)
        changed.get_submodule(layer).weight.data *= 1.02
        program = torch.export.export(Logits(changed, list(inputs)).eval(), tuple(inputs.values()))
        for target in args.targets.split(","):
            result, said = timed(model, inputs, target, exported(program, target, args.folder / name))
            named = len(result.culprits) == 1 and layer in result.culprits[0].modules
            print(
                name,
                target,
                "planted:",
                said,
                "named" if named else "NOT NAMED",
                *map(str, result.culprits[:4]),
                flush=True,
            )
            missed += not named
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
