"""Checks `opdiff check` on real models, clean and with planted faults, each beside its baseline.

    python benchmarks/models/measure.py DIR [speed] [mobilenet] [shipped]

DIR holds what export.py wrote. Exits with status 1 if a verdict, a culprit, a time or a memory is not met.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import mobilenet
import onnx_models
import psutil

from opdiff.frameworks import SCRIPT_ENVIRONMENT

HERE, OPDIFF = Path(__file__).resolve().parent, Path(sys.executable).with_name("opdiff")
MODES = ("float32", "float16", "dynamic-range", "int8", "int16x8")
# Runs of a few seconds are repeated, and the fastest counts.
REPEATS, SHORT = 3, 5


@dataclass(frozen=True)
class Measured:
    """`memory` is the peak of all its processes together, in GB, with shared pages counted once."""

    seconds: float
    memory: float
    result: dict | None = None


def once(command):
    start, peak = time.monotonic(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while True:
        with suppress(psutil.TimeoutExpired):
            process.wait(0.2)
            return Measured(time.monotonic() - start, peak / 1e9)
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))


def timed(*command):
    runs = [once(command)]
    runs += [once(command) for _ in range(REPEATS - 1 if runs[0].seconds < SHORT else 0)]
    return Measured(min(each.seconds for each in runs), max(each.memory for each in runs))


def check(*arguments):
    Path("results.json").unlink(missing_ok=True)
    measured = timed(OPDIFF, "check", *arguments, "--json", "results.json")
    (result,) = json.loads(Path("results.json").read_bytes())["results"]
    return replace(measured, result=result)


def line(title, measured, planted=None, most_seconds=None, most_memory=None, baseline=""):
    """Prints what came of a check, and returns whether that is as it should be."""
    result = measured.result
    culprits = [culprit["nodes"] for culprit in result["culprits"]]
    # A converter's name for a node is the original's with more after it.
    named = len(culprits) == 1 and planted and any(planted.startswith(node) for node in culprits[0])
    good = result["verdict"] == "mismatch" and named if planted else result["verdict"] == "pass"
    facts = [
        result["verdict"],
        *(f"{each[-1].partition(';')[0]} ({len(each)} nodes)" for each in culprits[:3]),
    ]
    facts += (
        [f"{min(each['sqnr'] for each in result['quantization']):.1f} dB"] if result["quantization"] else []
    )
    facts.append(
        f"{measured.seconds:.1f} s" + (f" of {most_seconds:.1f} ({baseline})" if most_seconds else "")
    )
    facts.append(f"{measured.memory:.2f} GB" + (f" of {most_memory:.2f}" if most_memory else ""))
    met = measured.seconds <= (most_seconds or measured.seconds) and measured.memory <= (most_memory or 1e9)
    print(
        f"{'ok   ' if good and met else 'OVER ' if good else 'WRONG'} {title}: {', '.join(facts)}", flush=True
    )
    return bool(good and met)


def speed():
    onnx_models.save_with_image_size("resnet50/model.onnx", "resnet50.onnx")
    onnx_models.save_convolutions(Path("convolutions.onnx"))
    for nodes in (500, 5000):
        onnx_models.save_chain(Path(f"chain{nodes}.onnx"), nodes)
    # With the bytes of the largest operator's input and output, for the largest of the generated calls.
    for title, model, op, live in (
        ("MiniLM", "minilm.onnx", "MatMul", 2 * 2 * 32 * 1536 * 4),
        ("ResNet-50", "resnet50.onnx", "Conv", 2 * 2 * 256 * 56 * 56 * 4),
        ("Ten convolutions", "convolutions.onnx", "Conv", 2 * 64 * 512 * 512 * 4),
        ("500 nodes", "chain500.onnx", "MatMul", 0),
        ("5,000 nodes", "chain5000.onnx", "MatMul", 0),
    ):
        plain, passing = (
            timed(sys.executable, HERE / "plain.py", model).seconds,
            check(model, "-t", "onnxruntime"),
        )
        memory = 1 + 3 * (Path(model).stat().st_size + live) / 1e9
        yield line(
            title, passing, None, 4 * plain if live else None, memory, f"4 x {plain:.2f} s of plain.py"
        )
        planted = onnx_models.plant(model, "planted.onnx", op, 1.02)
        faulty = check(model, "--against", "planted.onnx", "-t", "onnxruntime")
        yield line(
            f"{title}, one weight 2 % off", faulty, planted, 3 * passing.seconds, memory, "3 x the pass"
        )


def mobile():
    subprocess.run([sys.executable, HERE / "mobilenet.py", "."], check=True, capture_output=True)
    for mode in MODES:
        converting = timed(sys.executable, HERE / "mobilenet.py", ".", mode).seconds
        measured = check("mobilenet.keras", "-t", f"litert:{mode}".removesuffix(":float32"))
        baseline = f"2 x {converting:.1f} s of converting + 10"
        yield line(f"MobileNetV2 in {mode}", measured, None, 2 * converting + 10, None, baseline)
    yield line("MobileNetV2's int8 file", check("int8.tflite", "-t", "litert"))
    for side, model in (("output", "int8.tflite"), ("weight", "mobilenet.keras")):
        planted = mobilenet.with_wrong_scale(Path("int8.tflite"), Path("planted.tflite"), side)
        measured = check(model, "--against", "planted.tflite", "-t", "litert")
        yield line(f"{model} against one {side} scale 5 % off", measured, planted)


def shipped():
    for title, model, form, *fault in (
        ("DistilBERT", "distilbert/model.onnx", None, "MatMul", 1.02),
        ("DistilGPT-2 with its cache", "distilgpt2/model.onnx", None, "Gemm", 1.02),
        ("Whisper tiny's encoder", "whisper/encoder_model.onnx", None, "MatMul", 1.02),
        ("Whisper tiny's merged decoder", "whisper/decoder_model_merged.onnx", None, "MatMul", 1.02),
        ("Piper", "piper.onnx", None, "Conv", 1.02),
        ("MiniLM in float16", "minilm.onnx", "minilm-float16.onnx", "MatMul", 1.05),
        ("MiniLM in int8", "minilm.onnx", "minilm-int8.onnx", "Mul", 1.1),
        ("MiniLM in 4 bits", "minilm.onnx", "minilm-4-bit.onnx", "MatMulNBits", 1.25, 2),
        ("MiniLM, fused", "minilm.onnx", "minilm-fused.onnx", "MatMul", 1.02),
    ):
        yield line(title, check(model, *(("--against", form) if form else ()), "-t", "onnxruntime"))
        planted = onnx_models.plant(form or model, "planted.onnx", *fault)
        measured = check(model, "--against", "planted.onnx", "-t", "onnxruntime")
        yield line(f"  with {planted} {fault[1] - 1:.0%} off", measured, planted)
    onnx_models.save_with_image_size("resnet50/model.onnx", model := "resnet50.onnx")
    planted = onnx_models.plant(model, "planted.onnx", "Conv", 1.05)
    for title, source, fault in (
        ("ResNet-50 as IR", model, None),
        (f"  with {planted} 5% off", "planted.onnx", planted),
    ):
        yield line(
            title,
            check(model, "--against", onnx_models.save_as_ir(source, "ir.xml"), "-t", "openvino"),
            fault,
        )


def main():
    known = {"speed": speed, "mobilenet": mobile, "shipped": shipped}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    args = parser.parse_args()
    if set(args.parts) - known.keys():
        parser.error(f"choose from {', '.join(known)}")
    os.environ.update(SCRIPT_ENVIRONMENT)
    os.chdir(args.folder)
    outcomes = [each for name in args.parts or known for each in known[name]()]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
