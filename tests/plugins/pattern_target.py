"""ONNX Runtime behind an optimizer that spoils chains of operators whose inner tensors nothing else reads.

`patterns:chains=Relu-Clip+Add-Mul-Tanh` reverses the sign of the last one's result. With `abort`, it dies.
"""

import os
from collections import Counter
from dataclasses import replace

import onnx

import opdiff
from opdiff.formats.onnx import onnx_model
from opdiff.runtimes.onnxruntime import OnnxRuntime


class Patterns(opdiff.Runtime):
    formats = ("onnx",)
    preload = OnnxRuntime.preload
    declines = OnnxRuntime.declines
    options = (
        opdiff.Option("chains", "the chains that it spoils", "NAME"),
        opdiff.Option("abort", "die of them"),
    )

    def load(self, model, target):
        proto = onnx_model.parse(model)
        graph = proto.graph
        readers = Counter(
            [*(name for node in graph.node for name in node.input), *(o.name for o in graph.output)]
        )
        hidden = {node.output[0]: node for node in graph.node if readers[node.output[0]] == 1}

        def ends(node, chain):
            before = (hidden[name] for name in node.input if name in hidden)
            return node.op_type == chain[-1] and (len(chain) == 1 or any(ends(n, chain[:-1]) for n in before))

        chains = [each.split("-") for each in target.options["chains"].split("+")]
        nodes = []
        for node in graph.node:
            nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
            if any(ends(node, chain) for chain in chains):
                if "abort" in target.options:
                    os.abort()
                nodes[-1].output[0] += " as it should be"
                nodes.append(onnx.helper.make_node("Neg", nodes[-1].output[:1], node.output[:1]))
        del graph.node[:]
        graph.node.extend(nodes)
        spoiled = replace(model, content=proto.SerializeToString())
        return OnnxRuntime().load(spoiled, opdiff.Target("onnxruntime"))
