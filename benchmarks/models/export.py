"""Writes the ONNX models that `measure.py` checks, from Hugging Face and with the tools that people use.

    python export.py DIR

It needs export-requirements.txt, and not opdiff. Models that are in the folder already are kept.
"""

import shutil
import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

DOWNLOADS = {
    "minilm.onnx": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8.onnx": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper.onnx": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTS = {
    "resnet50": ("microsoft/resnet-50", "image-classification"),
    "distilbert": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}


def in_float16(source):
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    return model


def in_four_bits(source):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    return quantizer.model


def fused(source):
    from onnxruntime.transformers.optimizer import optimize_model

    return optimize_model(str(source), "bert", num_heads=12, hidden_size=384, opt_level=0)


def main(folder):
    for name, place in DOWNLOADS.items():
        if not (folder / name).exists():
            shutil.copyfile(hf_hub_download(*place), folder / name)
    for name, (repository, task) in EXPORTS.items():
        if not (folder / name).exists():
            from optimum.exporters.onnx import main_export

            main_export(repository, folder / name, task)
    for name, make in {"float16": in_float16, "4-bit": in_four_bits, "fused": fused}.items():
        if not (target := folder / f"minilm-{name}.onnx").exists():
            make(folder / "minilm.onnx").save_model_to_file(str(target))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
