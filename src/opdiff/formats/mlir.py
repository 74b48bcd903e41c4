"""The formats on the way into IREE, which are only passed on."""

from opdiff.core.model_format import ModelFormat
from opdiff.core.target import Target


class MlirText(ModelFormat):
    suffix = ".mlir"


class StableHlo(MlirText):
    cross_checks = (Target("tensorflow", {"xla": ""}),)


class MlirBytecode(ModelFormat):
    suffix = ".mlirbc"
