"""tract as a target: `pip install ./examples/tract_plugin`, then `opdiff run -t tract`."""

import opdiff


class Tract(opdiff.Runtime):
    packages = ("tract",)  # Its version goes into the results.
    formats = ("onnx",)  # opdiff finds the converters that lead here.
    declines = (r"Unimplemented", r"[Uu]nsupported")  # These errors mean `unsupported`.

    def load(self, model, target):
        import tract  # Here, so that only workers import it.

        with model.file() as path:
            runnable = tract.onnx().load(path).into_model().into_runnable()
        return TractSession(runnable, model.signature())


class TractSession(opdiff.Session):
    def __init__(self, runnable, signature):
        self.runnable = runnable
        self.signature = signature

    def call(self, entry, inputs):
        outputs = self.runnable.run([inputs[spec.name] for spec in self.signature.inputs])
        return {
            spec.name: output.to_numpy().copy()
            for spec, output in zip(self.signature.outputs, outputs, strict=True)
        }
