"""The colour view below FP32, from day to night and in video."""

import json
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from duolens import fuse
from duolens.calibration import verify
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.sensors import shoot
from duolens.calibration.verification.examples import CHECK_SIZE, record_examples, run_graph
from duolens.calibration.verification.layers import int8_layers, transplant
from duolens.convert import convert
from duolens.convert.half import to_half
from duolens.convert.quantize import quantize_graph
from duolens.runtime.backends.onnx_runtime import OnnxRuntime
from duolens.runtime.io.images import write_image
from duolens.sample import raw_sample
from duolens.weights import find_weights


def captures_folder(folder, light):
    """The four quarters of the sample, as a rig would record them."""
    whole = raw_sample((592, 400), light)
    for index, (top, left) in enumerate([(0, 0), (200, 0), (0, 272), (200, 272)]):
        for role in ("mono", "color"):
            write_image(folder / f"{index}" / f"{role}.png", getattr(whole, role)[top:, left:][:200, :320].copy())
    replace(whole.rig, width=320, height=200).save(folder / "rig.yaml")
    return folder


@pytest.fixture(scope="module")
def bright(tmp_path_factory):
    return captures_folder(tmp_path_factory.mktemp("bright"), "day")


@pytest.mark.parametrize("light", ["day", "night"])
def test_int8_holds_in_every_light_whatever_the_captures_light(light, cli, bright, tmp_path):
    folder = captures_folder(tmp_path / "captures", light)
    bundle = convert("fast", tmp_path / "int8", precision="int8", captures=folder, rig=folder / "rig.yaml")
    assert bundle.manifest.int8_shares["denoise"] > {"day": 0.4, "night": 0.2}[light]
    options = "--rig", bright / "rig.yaml", "--view", "color", "--no-layers", "--json"
    done = cli("verify", tmp_path / "int8", "--captures", bright, *options)
    found = json.loads(done.out)["results"]
    assert done.status == 0 and "fused" not in found
    assert found["color at day"]["psnr"]["mean"] > found["color at night"]["psnr"]["mean"] + 3
    assert found["video"]["psnr"]["mean"] > found["color at night"]["psnr"]["worst"]
    sample = raw_sample()
    plain = shoot(*(cv2.medianBlur(view[::-1], 41) for view in (sample.truth, sample.color_truth)), "dusk")
    exact, rounded = (fuse(plain.mono, plain.color, model, rig=plain.rig).image for model in ("fast", bundle))
    assert psnr(rounded, plain.color_truth) > psnr(exact, plain.color_truth) - 0.3


def test_verify_fails_a_fault_that_only_a_run_of_frames_shows(bright):
    bundle = find_weights("fast").bundle()
    model = onnx.load_from_string(bundle.graphs["recall"])
    next(node for node in model.graph.node if "output0" in node.output).output[0] = "motion"
    model.graph.initializer.append(numpy_helper.from_array(np.float32(0.5), "half"))
    model.graph.node.append(helper.make_node("Mul", ["motion", "half"], ["output0"]))
    forgetful = replace(bundle, graphs=bundle.graphs | {"recall": model.SerializeToString()})
    found = verify(forgetful, bright, rig=bright / "rig.yaml", view="color", rank_layers=False)
    assert any("video" in failure for failure in found.failures) and not found.path_failures("color")


@pytest.mark.filterwarnings("ignore::RuntimeWarning:onnx.reference.ops.op_sigmoid")  # from a branch that it drops
@pytest.mark.parametrize("model", ["fast", "quality"])
def test_fp16_does_not_overflow_around_lamps(model):
    """ONNX Runtime would compute in FP32 on a CPU, so ONNX's own evaluator runs the graph."""
    exact = find_weights(model).bundle()
    feed = record_examples(exact.spec, partial(OnnxRuntime, exact), CHECK_SIZE)["denoise"][0]
    feed = {
        name: array[:, :, : 8 + array.shape[2] % 2, : 8 + array.shape[3] % 2].copy() for name, array in feed.items()
    }
    feed["maps"] = feed["maps"][:, :, :4, :4]
    for camera in ("color", "mono"):
        feed[camera][:, ::3, 4, 4] = 1000  # white, in a clean frame whose mean is a thousandth of that
    graph = to_half(onnx.load_from_string(exact.graphs["denoise"]))
    assert any(weight.data_type == TensorProto.FLOAT16 for weight in graph.graph.initializer)
    assert all(np.isfinite(output).all() for output in ReferenceEvaluator(graph).run(None, feed))


def in_float_and_int8(weight, planes):
    """What a model of one layer gives."""
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, f"{name}s", 32, 32])] for name in "xy")
    layer = helper.make_node("Conv", ["x", "w", "b"], ["y"], "layer:one")
    stored = [numpy_helper.from_array(np.float32(values), name) for name, values in (("w", weight), ("b", [1] * 8))]
    graph = helper.make_graph([layer], "one", *ports, stored)
    exact = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    feeds = [{"x": np.float32(planes)}]
    rounded = transplant(exact, quantize_graph(exact, feeds, equalizes=True), ["layer:one"])
    assert int8_layers(rounded)
    return [run_graph(model.SerializeToString(), feeds)[0] for model in (exact, rounded)]


def test_int8_keeps_quiet_channels_beside_a_loud_one():
    random, loudness = np.random.default_rng(0), np.reshape([40] + [1] * 15, (16, 1, 1))
    weight, planes = random.normal(size=(8, 16, 1, 1)), random.normal(size=(1, 16, 32, 32))
    expected, found = in_float_and_int8(weight / loudness, planes * loudness)
    assert (found - expected).std() < 0.05 * expected.std()  # one range for all would lose 0.37


def test_int8_spends_all_its_codes_on_light_that_is_never_negative():
    random = np.random.default_rng(0)
    weight, planes = np.eye(8, 16)[..., None, None], random.uniform(0, 254, (1, 16, 32, 32))
    expected, found = in_float_and_int8(weight, planes)
    assert np.abs(found - expected).max() < 0.6  # half a step; a range around zero has steps of 2


def test_in_int8_a_filter_that_ignores_the_level_still_does():
    random = np.random.default_rng(0)
    weight, planes = random.normal(size=(8, 16, 1, 1)), 100 + random.normal(size=(1, 16, 32, 32))
    expected, found = in_float_and_int8(weight - weight.mean(1, keepdims=True), planes)
    assert np.abs((found - expected).mean((2, 3))).mean() < 0.7
