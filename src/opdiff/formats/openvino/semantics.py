"""What the common operators of OpenVINO's opsets mean."""

from opdiff.core.semantics import Function as F
from opdiff.core.semantics import Lookup, Open, Operand, Semantics
from opdiff.formats.operator_table import OperatorTable

OPERATORS = OperatorTable(
    {
        "Reshape Squeeze Unsqueeze": F.RESHAPE,
        """Transpose Concat Split VariadicSplit Slice StridedSlice Tile Broadcast Pad Select DepthToSpace
        SpaceToDepth GatherElements GatherND""": F.MOVE,
        "ShapeOf": F.SHAPE,
        "Gather": Semantics(F.MOVE, lookup=Lookup(axis=Operand(2))),
        "Maximum ReduceMax": Semantics(F.MIN_MAX, Open.NAN),
        "Minimum ReduceMin": Semantics(F.MIN_MAX, Open.NAN, smallest=True),
        "Relu": Semantics(F.RELU, Open.NAN),
        "If Loop TensorIterator": F.CONTROL_FLOW,
        "Abs": F.ABS,
        "Negative": F.NEGATE,
        "Add": F.ADD,
        "Subtract": F.SUBTRACT,
        "Multiply": F.MULTIPLY,
        "Divide": F.DIVIDE,
        "Power": F.POWER,
        "PRelu": F.AFFINE,
        "Sqrt": F.SQRT,
        "Exp": F.EXP,
        "Log": F.LOG,
        "Sin": F.SIN,
        "Cos": F.COS,
        "Tanh": F.TANH,
        "Erf": F.ERF,
        "Sigmoid": F.SIGMOID,
        "HSwish": F.HARD_SWISH,
        "SoftPlus": F.SOFTPLUS,
        "Gelu Swish Mish": F.SELF_GATED,
        "Floor Ceiling Round Sign Less LessEqual Greater GreaterEqual": F.STEP,
        "LogicalNot LogicalAnd LogicalOr": F.STEP,
        "Equal": F.EQUAL,
        "NotEqual": F.NOT_EQUAL,
        "Convert": Semantics(F.CAST, Open.CAST_OUT_OF_RANGE),
        "FakeQuantize": Semantics(F.FAKE_QUANTIZE, low=Operand(3), high=Operand(4)),
        "ReduceSum": Semantics(F.SUM, axis=Operand(1)),
        "MatMul": F.MATMUL,
        "Convolution GroupConvolution ConvolutionBackpropData GroupConvolutionBackpropData": F.CONVOLUTION,
        "AvgPool": F.AVERAGE_POOL,
        "ReduceMean CumSum Einsum": F.SUM_OF_PRODUCTS,
        "Softmax": F.SOFTMAX,
        "LogSoftmax": F.LOG_SOFTMAX,
        "MVN": F.LAYER_NORM,
        "Range": F.RANGE,
        "RandomUniform": Semantics(F.UNIFORM, low=Operand(1), high=Operand(2)),
    }
)
