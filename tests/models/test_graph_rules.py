from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from duolens import ModelError, Pipeline
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.model.branches import without_squeeze_branches
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.graph_rules import check_graph
from duolens.runtime.model.operators import OPERATORS
from duolens.weights import MODELS

STORED = sorted((Path(__file__).parents[1] / "fixtures").glob("*.duolens"))
SQUEEZE_IF = """
    zero = Constant<value=int64[1] {0}>() one = Constant<value=int64[1] {1}>()
    shape = Shape(x) batch = Gather(shape, zero) single = Equal(batch, one)
    y = If(single) <
        then_branch = squeezing () => (float[] a) { axes = Constant<value=int64[1] {0}>() a = Squeeze(x, axes) },
        else_branch = other () => (float[] b) { b = Identity(x) }
    >
"""


def parse(body):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 19]> g (float[n,2,8,8] x) => (float[] y) {{ {body} }}'
    )


@pytest.mark.parametrize("path", [*sorted(MODELS.glob("*.duolens")), *STORED], ids=lambda path: path.stem)
def test_every_shipped_and_stored_graph_passes(path):
    for name, graph in Bundle.load(path).graphs.items():
        check_graph(onnx.load_from_string(graph), name)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_stored_bundles_give_the_same_picture_on_tensorrt(path, raw_shot, gpu):
    images = []
    for backend in ("cpu", "tensorrt"):
        with Pipeline(raw_shot.rig, path, backend) as pipeline:
            images.append(pipeline.examine(raw_shot.mono, raw_shot.color, pipeline.plan.paths)[1])
    assert min(psnr(images[1][name], image) for name, image in images[0].items()) > 45


def test_a_squeeze_branch_becomes_a_squeeze():
    plain = without_squeeze_branches(parse(SQUEEZE_IF))
    assert [node.op_type for node in plain.graph.node] == ["Constant", "Squeeze"]
    values = np.random.default_rng(0).random((1, 2, 8, 8), np.float32)
    (squeezed,) = onnxruntime.InferenceSession(plain.SerializeToString()).run(None, {"x": values})
    assert np.array_equal(squeezed, values[0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (SQUEEZE_IF.replace("Identity", "Relu"), r"\(If\).*no such operator"),
        ("i = NonZero(x) y = Cast<to=1>(i)", "no such operator"),
        ("b = Cast<to=9>(x) e = Equal(b, b) y = Cast<to=1>(e)", "takes no BOOL"),
        ("i = Cast<to=7>(x) m = MatMul(i, i) y = Cast<to=1>(m)", "takes no INT64"),
        ("y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", "dilation"),
        ("y, i = MaxPool<kernel_shape=[2,2]>(x)", "first output"),
        ("axes = Shape<end=1>(x) y = ReduceSum(x, axes)", "axes must be constant"),
        ("axes = Constant<value=int64[5] {0,1,2,3,4}>() y = Unsqueeze(x, axes)", "at most 8 axes"),
        ('s = Shape(x) y = Resize<coordinate_transformation_mode="half_pixel_symmetric">(x, , , s)', "half_pixel or"),
    ],
)
def test_what_tensorrt_10_3_is_not_known_to_take_is_refused(body, message):
    with pytest.raises(ModelError, match=message):
        check_graph(parse(body), "test")


def test_operators_that_no_shipped_model_uses_pass():
    body = """
        grid = Transpose<perm=[0,2,3,1]>(x) sampled = GridSample<mode="bicubic">(x, grid)
        rest = Mod<fmod=1>(sampled, x) gate = HardSigmoid(rest) y = ReduceMin(gate)
    """
    check_graph(parse(body), "test")
    assert [name for name in OPERATORS if not onnx.defs.has(name)] == []
