import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import load_file, save_file

import duolens
from duolens import ModelError, Rig
from duolens.calibration import verify
from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.verification.examples import CHECK_SIZE, record_examples
from duolens.calibration.verification.layers import int8_layers
from duolens.calibration.verification.sensitivity import record_inputs
from duolens.convert import convert
from duolens.convert.engines import add_engines
from duolens.convert.export import weights_digest
from duolens.convert.half import halve_bundle
from duolens.convert.quantize import graphs_with_layers, quantize_graphs
from duolens.networks.color_view.fusion import ColorArchitecture
from duolens.networks.model import ARCHITECTURES, Model
from duolens.runtime.backends.engines import EngineBuilder
from duolens.runtime.backends.onnx_runtime import OnnxRuntime
from duolens.runtime.io.images import write_image
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.graph_rules import check_graph
from duolens.sample import raw_sample, sample_capture
from duolens.weights import MODELS, SHIPPED, find_weights

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def int8(stereo_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "fast.duolens"
    convert("fast", path, precision="int8", captures=stereo_folder)
    return path


def all_in_int8(bundle, *captures):
    feeds = record_inputs(bundle, captures)
    rounded = quantize_graphs(bundle.spec, graphs_with_layers(bundle, feeds), feeds)
    graphs = {name: model.SerializeToString() for name, model in rounded.items()}
    return replace(bundle, graphs=bundle.graphs | graphs)


def edited(bundle, graph, edit):
    model = onnx.load_from_string(bundle.graphs[graph])
    edit(model.graph)
    return replace(bundle, graphs=bundle.graphs | {graph: model.SerializeToString()})


@pytest.mark.parametrize("model", SHIPPED)
def test_shipped_bundles_hold_their_checkpoints_weights(model, shot):
    weights = find_weights(model)
    assert weights.bundle().manifest.weights == weights_digest(weights.load())
    images = [duolens.fuse(shot.mono, shot.color, model, backend=name, gate=False).image for name in ("cpu", "torch")]
    assert psnr(*images) > 48


@pytest.mark.parametrize("version", [1, 2, 3])
def test_files_of_every_version_give_the_picture_that_they_gave(version, tmp_path):
    """A stored bundle's graphs cannot drift, so it is the witness for the checkpoint that it was made from."""
    shot = sample_capture((480, 400), bayer=False)  # the versions shrink this size differently
    checkpoint = FIXTURES / f"checkpoint-v{version}.safetensors"
    torch.save(load_file(checkpoint), tmp_path / "plain.pt")
    expected = duolens.fuse(shot.mono, shot.color, FIXTURES / f"bundle-v{version}.duolens")
    assert expected.fused and psnr(expected.image, shot.truth) > 30
    for model in (checkpoint, tmp_path / "plain.pt", convert(checkpoint, tmp_path / "again.duolens")):
        found = duolens.fuse(shot.mono, shot.color, model)
        assert psnr(found.image, expected.image) > 55 and found.score == pytest.approx(expected.score, abs=0.05)


@pytest.mark.parametrize("version", [4, 5, 6])
def test_stored_colour_views_give_the_picture_that_they_gave_and_stream(version):
    """These models are tiny, and have trained weights only in the noise meter and the bands."""
    shots = [raw_sample((256, 192), "dusk", frame) for frame in range(4)]
    singles = []
    for name in (f"bundle-v{version}.duolens", f"checkpoint-v{version}.safetensors"):
        with duolens.Pipeline(shots[0].rig, FIXTURES / name, "torch" if singles else "cpu", gate=False) as pipeline:
            singles.append(pipeline.process(shots[-1].mono, shots[-1].color).image)
            *_, last = pipeline.stream([shot.mono for shot in shots], [shot.color for shot in shots])
        assert psnr(singles[-1], shots[-1].color_truth) > 18 and 25 < psnr(last.image, singles[-1]) < 55
    assert psnr(*singles) > 50


@pytest.mark.parametrize(
    ("model", "color_view"),
    [
        ("fast", ColorArchitecture(45_000, 16, 16, 1, 16, 32, is_deep=False)),
        ("fast", ColorArchitecture(45_000, 16, 16, 1, 16, 32, is_deep=False, bands_overlap=True, bounds_lag=True)),
        ("quality", ColorArchitecture(125_000, 32, 48, 2, 32, 64, is_deep=True)),
    ],
)
def test_a_state_dict_of_an_earlier_colour_view_opens_as_that(model, color_view, tmp_path):
    released = replace(ARCHITECTURES[model], color_view=color_view)
    torch.save(Model(released).state_dict(), tmp_path / "plain.pt")
    assert find_weights(tmp_path / "plain.pt").load().architecture == released


def test_a_paper_checkpoint_of_format_1_opens(shot, tmp_path):
    """Its gate had no network for fine detail, and its header does not mention one."""
    weights = {name: value for name, value in find_weights("paper").load().state_dict().items() if "grain" not in name}
    architecture = {"family": "paper", "sizing": {"pixels": 100_000, "least_ratio": 5, "multiple": 16}}
    header = json.dumps({"format_version": 1, "architecture": architecture})
    save_file(weights, tmp_path / "old.safetensors", {"duolens": header})
    torch.save(weights, tmp_path / "old.pt")
    mono, color = shot.mono[:80, :160], shot.color[:80, :160]
    expected = duolens.fuse(mono, color, "paper", backend="torch", gate=False).image
    for name in ("old.safetensors", "old.pt"):
        assert psnr(duolens.fuse(mono, color, tmp_path / name, backend="torch", gate=False).image, expected) > 55


def test_a_wrapped_state_dict_converts(cli, shot, tmp_path):
    weights = {f"module.{name}": value for name, value in find_weights("fast").load().state_dict().items()}
    torch.save({"state_dict": weights, "epoch": 3}, tmp_path / "ddp.pt")
    assert cli("convert", tmp_path / "ddp.pt", "-o", tmp_path / "bundle", "--precision", "FP16").status == 0
    images = [duolens.fuse(shot.mono, shot.color, model).image for model in ("fast", tmp_path / "bundle")]
    assert psnr(*images) > 48 and Bundle.load(tmp_path / "bundle").manifest.precision == "fp16"


def test_a_checkpoint_cannot_run_code(cli, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    torch.save({"state_dict": Trap()}, tmp_path / "trap.pt")
    assert "run code" in cli("convert", tmp_path / "trap.pt", "-o", tmp_path / "out").err
    assert [path.name for path in tmp_path.iterdir()] == ["trap.pt"]


def test_unusable_checkpoints_are_named(cli, tmp_path):
    weights = find_weights("fast").load().state_dict()
    torch.save(weights | {"gate.error.bias": torch.full((2,), np.nan)}, tmp_path / "nan.pt")
    torch.save(weights | {"gate.error.bias": torch.zeros(5)}, tmp_path / "other.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "nan.pt").read_bytes()[:9999])
    (tmp_path / "cut.safetensors").write_bytes((MODELS / "fast.safetensors").read_bytes()[:99999])
    for name, message in {"nan.pt": "NaN", "other.pt": "(5,)", "cut.pt": "cut", "cut.safetensors": "cut"}.items():
        assert message in cli("convert", tmp_path / name, "-o", tmp_path / "out").err


def test_damaged_and_newer_bundles_are_named(tmp_path):
    def rewritten(name, change):
        with zipfile.ZipFile(MODELS / "fast.duolens") as old, zipfile.ZipFile(tmp_path / "bad", "w") as new:
            for entry in old.namelist():
                new.writestr(entry, change(old.read(entry)) if entry == name else old.read(entry))
        return (tmp_path / "bad").read_bytes()

    for content, message in [
        ((MODELS / "fast.duolens").read_bytes()[:-500], "cut off"),
        (rewritten("graphs/gate.onnx", lambda data: data[:-1] + b"!"), "checksum"),
        (rewritten("manifest.json", lambda data: data.replace(b'"format_version": ', b'"format_version": 9')), "newer"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ModelError, match=message):
            duolens.Pipeline(Rig(64, 64), tmp_path / "bad")


def test_int8_passes_and_reports(cli, int8, stereo_folder, tmp_path):
    done = cli("verify", int8, "--captures", stereo_folder, "--json", "--report", tmp_path / "report.html")
    found = json.loads(done.out)
    assert done.status == 0 and found["passed"] and {"fused", "fallback", "fusion alone"} <= found["results"].keys()
    assert {"color", "color at day", "color at night", "video", "denoise alone"} <= found["results"].keys()
    assert found["results"]["color at day"]["psnr"]["mean"] > found["results"]["color at night"]["psnr"]["mean"] + 3
    assert int8_layers(onnx.load_from_string(Bundle.load(int8).graphs["denoise"]))
    assert 40 < found["results"]["fused"]["psnr_to_float"]["mean"] < 100
    assert found["layers"][0]["psnr_to_float"] < found["layers"][-1]["psnr_to_float"]
    rounded = int8_layers(onnx.load_from_string(Bundle.load(int8).graphs["survey"]))
    assert len(rounded) > 10 and not any("matcher" in layer for layer in rounded)
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 12


def test_a_tighter_limit_leaves_more_in_float(int8, stereo_folder, tmp_path):
    tight = convert("fast", tmp_path / "tight", precision="int8", captures=stereo_folder, max_loss=0.003)
    assert len(tight.manifest.float_layers) > len(Bundle.load(int8).manifest.float_layers)
    assert verify(tight, stereo_folder, max_loss=0.003, rank_layers=False).passed


def test_verify_fails_wrong_scales_and_blames_the_layer(cli, int8, stereo_folder, tmp_path):
    layer = "layer:refiners.2.body.1.0"

    def shrink_scale(graph):
        for weight in graph.initializer:
            if weight.name.startswith(layer) and weight.data_type == TensorProto.FLOAT and not weight.dims:
                weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(300), weight.name))

    edited(Bundle.load(int8), "refine", shrink_scale).save(tmp_path / "bad")
    done = cli("verify", tmp_path / "bad", "--captures", stereo_folder, "--json")
    assert done.status == 1 and json.loads(done.out)["layers"][0]["layer"] == "refine/refiners.2.body.1.0"


def test_verify_fails_a_calibration_on_black_frames(shot, raw_shot, stereo_folder):
    black = [Capture("black", one.rig, one.mono * 0, one.color * 0) for one in (shot, raw_shot)]
    assert not verify(all_in_int8(find_weights("fast").bundle(), *black), stereo_folder, rank_layers=False).passed


def test_convert_refuses_black_frames_and_no_frames(cli, shot, tmp_path):
    write_image(tmp_path / "black/scene/mono.png", shot.mono * 0)
    write_image(tmp_path / "black/scene/color.png", shot.color * 0)
    command = ("convert", "fast", "-o", tmp_path / "out", "--precision", "int8")
    assert "blank" in cli(*command, "--captures", tmp_path / "black").err
    assert "--captures" in cli(*command).err and not (tmp_path / "out").exists()


def test_verify_fails_swapped_channels_without_truth_and_escapes_names(cli, shot, tmp_path):
    def swap(graph):
        next(node for node in graph.node if "output0" in node.output).output[0] = "rgb"
        graph.initializer.append(numpy_helper.from_array(np.array([2, 1, 0]), "order"))
        graph.node.append(helper.make_node("Gather", ["rgb", "order"], ["output0"], axis=2))

    scene = tmp_path / "captures" / "<img src=x onerror=alert(1)>"
    write_image(scene / "mono.png", shot.mono)
    write_image(scene / "color.png", shot.color)
    edited(find_weights("fast").bundle(), "restore_rgb", swap).save(tmp_path / "bad")
    done = cli("verify", tmp_path / "bad", "--captures", scene.parent, "--no-layers", "--report", tmp_path / "r.html")
    assert done.status == 1 and "FAILED: the fallback path" in done.out and "FAILED: the fused" not in done.out
    assert "<img src=x" not in (page := (tmp_path / "r.html").read_text()) and "&lt;img src=x" in page


def test_verify_notices_values_that_are_not_finite(stereo_folder):
    def poison(graph):
        weight = next(weight for weight in graph.initializer if weight.name.endswith("lines.sharpen"))
        weight.CopyFrom(numpy_helper.from_array(np.float32("nan"), weight.name))

    found = verify(edited(find_weights("fast").bundle(), "refine", poison), stereo_folder, rank_layers=False)
    assert len(found.non_finite) == 4 and not found.passed


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("u = Cast<to=4>(x) y = Cast<to=1>(u)", "UINT16"),
        ("u = Cast<to=2>(x) y = Cast<to=1>(u)", "UINT8 may only"),
        ("u = Cast<to=6>(x) v = BitwiseAnd(u, u) y = Cast<to=1>(v)", "no such operator"),
        ("k = Constant<value=int64[1] {4000}>() y, i = TopK(x, k)", "3840"),
        (
            "s = Constant<value=float {1}>() z = Constant<value=int8 {3}>() "
            "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
            "zero point",
        ),
        ("s = Constant<value=float[2] {1, 1}>() y = Resize<antialias=1>(x, , s)", "antialias"),
    ],
)
def test_graphs_that_tensorrt_10_3_cannot_run_are_refused_by_node(body, message):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g (float[1,5000] x) => (float[1,n] y) {{ {body} }}'
    )
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    with pytest.raises(ModelError, match=rf"'node\d'.*{message}"):
        check_graph(model, "test")
    model.opset_import[0].version = 20
    with pytest.raises(ModelError, match="opset 20"):
        check_graph(model, "test")


def test_engines_build_on_a_board_without_torch(tmp_path):
    Rig(128, 96).save(tmp_path / "rig.yaml")
    script = (
        "import sys, pytest, fake_cuda; sys.modules['torch'] = None; fake_cuda.install(pytest.MonkeyPatch());"
        "from duolens.cli import main; main()"
    )
    command = ["convert", MODELS / "fast.duolens", "--to", "tensorrt", "--rig", tmp_path / "rig.yaml"]
    subprocess.run([sys.executable, "-c", script, *command, "-o", tmp_path / "out"], cwd=FIXTURES.parent, check=True)
    assert Bundle.load(tmp_path / "out").engines


def test_engines_are_built_for_the_chosen_view(cli, gpu, tmp_path):
    Rig(128, 96).save(tmp_path / "rig.yaml")
    command = "convert", "fast", "--to", "tensorrt", "--rig", tmp_path / "rig.yaml", "-o", tmp_path / "out"
    for view, options in (("color", []), ("mono", ["--view", "mono"])):
        assert cli(*command, *options).status == 0
        shutil.rmtree(tmp_path / "cache")
        gpu.builds = 0
        duolens.Pipeline(Rig(128, 96), tmp_path / "out", "tensorrt", view=view).close()
        assert gpu.builds == 0


@pytest.fixture
def rtx_builder(tmp_path_factory, monkeypatch):
    trt = pytest.importorskip(
        "tensorrt_rtx_bindings", reason="TensorRT-RTX is not installed; it exists for x86-64 only"
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "engines"))  # models share many graphs
    return EngineBuilder(trt, "any RTX", timing_cache=False)


def in_precision(model, precision, *captures):
    bundle = find_weights(model).bundle()
    if precision == "fp32":
        return bundle
    return halve_bundle(bundle) if precision == "fp16" else all_in_int8(bundle, *captures)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("model", SHIPPED)
def test_the_mono_views_engines_build_with_tensorrt_rtx(model, precision, raw_shot, shot, rtx_builder):
    bundle, builder = in_precision(model, precision, shot, raw_shot), rtx_builder
    built = add_engines(bundle, raw_shot.rig, builder, view="mono")
    assert len(built.engines) >= 8 and min(map(len, built.engines.values())) > 1000
    assert builder.engine(bundle, "demosaic", ((128, 128),)) and builder.engine(bundle, "restore_rgb", ((128, 128, 3),))
    if (model, precision) == ("fast", "fp32"):
        unusual = Rig(296, 200, "BGR24", color_width=592, color_height=400, color_matrix=np.eye(3).tolist())
        assert add_engines(bundle, unusual, builder, "NV12", "mono").engines


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("model", ["fast", "quality"])
def test_every_graph_of_the_colour_view_builds_with_tensorrt_rtx(model, precision, raw_shot, rtx_builder):
    bundle = in_precision(model, precision, raw_shot)
    feeds = record_examples(bundle.spec, partial(OnnxRuntime, bundle), CHECK_SIZE)
    graphs = [graph.spec.name for graph in find_weights(model).load().color_view.graphs()]
    assert len(graphs) > 20
    for name in graphs:
        assert len(rtx_builder.engine(bundle, name, tuple(array.shape for array in feeds[name][0].values()))) > 1000
