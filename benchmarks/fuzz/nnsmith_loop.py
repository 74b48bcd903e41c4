"""Runs NNSmith's own loop, under the Python that has it, and writes a line for each graph that it judges.

python nnsmith_loop.py onnxruntime|litert SECONDS NODES FOLDER
"""

import functools
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def main():
    target, seconds, nodes, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
    if target == "onnxruntime":
        import onnx
        import torch

        # NNSmith 0.1.0 was written for earlier releases of both.
        torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
        onnx._serialize = lambda model: model.SerializeToString()
    import nnsmith
    from nnsmith.cli.fuzz import FuzzingLoop
    from omegaconf import OmegaConf

    config = OmegaConf.load(Path(nnsmith.__file__).parent / "config" / "main.yaml")
    config.model.type, config.backend.type = (
        ("onnx", target) if target != "litert" else ("tensorflow", "tflite")
    )
    config.mgen.max_nodes, config.fuzz.time = nodes, seconds
    config.fuzz.root = str(folder / f"reports-{time.time_ns()}")

    class Counted(FuzzingLoop):
        def validate_and_report(self, testcase):
            place, number = self.status.get_next_bug_path(), self.status.n_bugs
            passed = super().validate_and_report(testcase)
            if target == "onnxruntime":
                ops = [node.op_type for node in testcase.model.native_model.graph.node]
            else:
                graph = testcase.model.concrete_net().graph.as_graph_def()
                bodies = [graph.node, *(each.node_def for each in graph.library.function)]
                ops = [node.op for body in bodies for node in body]
            inputs = None if passed else str(place.with_name(f"inputs-{number}.npz"))
            if inputs:
                np.savez(inputs, **testcase.oracle.input)
            with (folder / "graphs.jsonl").open("a") as log:
                print(json.dumps({"ops": sorted(set(ops)), "inputs": inputs}), file=log)
            return passed

    loop = Counted(config)
    (folder / "started").touch()
    loop.run()


if __name__ == "__main__":
    main()
