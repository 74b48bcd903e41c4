"""The formats on the way into IREE, which are only passed on."""

from opdiff.core.model_format import ModelFormat


class MlirText(ModelFormat):
    suffix = ".mlir"


class MlirBytecode(ModelFormat):
    suffix = ".mlirbc"
