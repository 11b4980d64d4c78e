"""The ONNX operators that TensorRT 10.3 is known to take, and the types of each one's first input.

The sources are onnx-tensorrt's operator tables for 8.4 and 10.15, its checkers for 10.6, and its changelog, which
dates each addition. Control flow, recurrent layers, random numbers, and outputs whose size depends on the data are left
out: a plan needs fixed buffers.
"""

from __future__ import annotations

from onnx import TensorProto

FLOATS = frozenset({TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE})  # the parser narrows a double
NUMBERS = FLOATS | {TensorProto.INT32, TensorProto.INT64}
BOOLEANS = frozenset({TensorProto.BOOL})
PLAIN = NUMBERS | BOOLEANS
QUANTIZED = frozenset({TensorProto.INT8})
ALL_TYPES = PLAIN | QUANTIZED | {TensorProto.UINT8}

_NAMES_BY_TYPES = {
    FLOATS: """
        Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh
        Ceil Erf Exp Floor IsInf Log Reciprocal Round Sqrt
        Celu Elu HardSigmoid HardSwish Hardmax LeakyRelu LogSoftmax PRelu Relu Selu Sigmoid Softmax Softplus Softsign
        Mish ThresholdedRelu
        Conv ConvTranspose CumSum Einsum Gemm MatMul
        AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool
        BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LpNormalization LRN
        MeanVarianceNormalization
        GridSample Resize RoiAlign QuantizeLinear
    """,
    NUMBERS: """
        Abs Add Clip Div Max Mean Min Mod Mul Neg Pow Shrink Sign Sub Sum
        Equal Greater GreaterOrEqual IsNaN Less LessOrEqual
        ArgMax ArgMin TopK
        ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ReduceSumSquare
        DepthToSpace SpaceToDepth Pad Range ScatterElements ScatterND
    """,
    BOOLEANS: "And Not Or Where Xor",
    PLAIN: """
        Concat ConstantOfShape Expand EyeLike Flatten Gather GatherElements GatherND Reshape ReverseSequence Slice Split
        Squeeze Tile Transpose Trilu Unsqueeze
    """,
    QUANTIZED: "DequantizeLinear",
    ALL_TYPES: "Cast Constant Identity Shape Size",
}
OPERATORS = {name: types for types, names in _NAMES_BY_TYPES.items() for name in names.split()}

# The values that an attribute may have, where TensorRT takes fewer than ONNX.
ATTRIBUTE_CHOICES: dict[str, dict[str, tuple[str | int, ...]]] = {
    "Resize": {
        "coordinate_transformation_mode": ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"),
        "keep_aspect_ratio_policy": ("stretch",),
        "antialias": (0,),
    },
    "ScatterND": {"reduction": ("none",)},
}
POOLS = ("AveragePool", "LpPool", "MaxPool")
ONE_OUTPUT_ONLY = ("BatchNormalization", "LayerNormalization", "MaxPool")
# Which input holds the axes, where they must be known before the build.
AXES_INPUT = {"CumSum": 1, "Pad": 3, "Squeeze": 1, "Unsqueeze": 1}
AXES_INPUT |= {name: 1 for name in OPERATORS if name.startswith("Reduce")}
