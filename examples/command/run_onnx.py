#!/usr/bin/env python3
"""A runner that needs only ONNX Runtime: `opdiff run -t "command:python examples/command/run_onnx.py"`."""

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

model, inputs, outputs = map(Path, sys.argv[1:])
call = json.loads((inputs / "call.json").read_text(encoding="utf-8"))
feeds = {each["tensor"]: np.load(inputs / f"{at}.npy") for at, each in enumerate(call["inputs"])}
session = onnxruntime.InferenceSession(str(model))
for at, value in enumerate(session.run([each["tensor"] for each in call["outputs"]], feeds)):
    np.save(outputs / f"{at}.npy", value)
