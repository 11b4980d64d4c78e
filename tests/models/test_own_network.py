"""A network that the package has never seen goes through every tool, on what its graphs declare."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import duolens
from duolens import ModelError
from duolens.bench import bench
from duolens.calibration import verify
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.verification.layers import int8_layers
from duolens.convert import convert
from duolens.networks.graph import Graph, call, on_frame
from duolens.networks.layers import Conv, Head, blur
from duolens.networks.mono_view.graphs import gate_graph
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.model.spec import MonoView, Sizing, Spec
from duolens.weights import find_weights


class Glance(nn.Module):
    def __init__(self):
        super().__init__()
        self.delicate, self.sturdy = Conv(4, 6), Conv(6, 6)

    def forward(self, color, mono):
        features = self.sturdy(self.delicate(torch.cat([mono, color], 1)).relu())
        return features.float().permute(0, 2, 3, 1), mono[:, :, ::2, ::2]


class Tint(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = Head(6, 3, 1, gain=0.02)

    def forward(self, cells, color, mono):
        return blur(color - mono) + self.head(cells.permute(0, 3, 1, 2))


class Wash(nn.Module):
    def forward(self, mono, tint, cell):
        size = [tint.shape[2] * cell.shape[0], tint.shape[3] * cell.shape[0]]
        return mono + nn.functional.interpolate(tint, size, mode="bilinear")[:, :, : mono.shape[2], : mono.shape[3]]


class Darkness(nn.Module):
    def forward(self, evidence, samples, cell):
        brightness = evidence.mean((2, 3))
        return torch.cat([30 + brightness, 0.05 - brightness], 1)


class Tiny(nn.Module):
    """Its own fusion in two graphs, its own upsampler and gate, and `fast`'s fallback. It has no demosaicker."""

    def __init__(self, **changes):
        super().__init__()
        torch.manual_seed(0)
        self.glance, self.tint, self.changes = Glance(), Tint(), changes
        self.borrowed = find_weights("fast").load()
        self.borrowed.color_view = None

    def graphs(self):
        views, cells = {"color": "1 3 height width", "mono": "1 1 height width"}, {"cells": "1 height width 6"}
        fusion = {"role": "fusion", "stage": "tinting", "path": "fused"}
        glance = {"inputs": views, "outputs": {**cells, "evidence": "1 1 height/2 width/2"}, **fusion, **self.changes}
        tint = {"coefficients": "1 3 height width"}
        wash = {"frame": "uint8 rows columns", **tint, "cell": "ratio"}
        left_out = ("fusion", "upsample", "gate", "demosaic")
        return [
            Graph("glance", call, self.glance, always_float=("delicate",), **glance),
            Graph("tint", call, self.tint, inputs=cells | views, outputs=tint, **fusion),
            Graph("wash", on_frame, Wash(), inputs=wash, outputs={"frame": "uint8 rows columns 3"}, role="upsample"),
            gate_graph(Darkness(), evidence_planes=1, reasons=1),
            *(graph for graph in self.borrowed.graphs() if graph.spec.role not in left_out),
        ]

    @property
    def spec(self):
        return Spec(tuple(graph.spec for graph in self.graphs()), MonoView(Sizing(10_000, 1, 8), ("it is night",)))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.duolens"
    convert(Tiny(), path)
    return path


def test_it_converts_and_streams(tiny, shot):
    """It does no matching, so it gets two frames of one viewpoint."""
    expected = duolens.fuse(shot.mono, shot.truth, Tiny(), mono_side="left")
    assert expected.fused and psnr(expected.image, shot.truth) > 28
    with duolens.Pipeline(shot.rig, tiny) as pipeline:
        day, night = pipeline.stream([shot.mono, shot.mono // 32], [shot.truth] * 2)
    assert day.fused and psnr(day.image, expected.image) > 55 and night.reason == "it is night"


def test_it_runs_on_tensorrt(tiny, shot, gpu):
    found, expected = (duolens.fuse(shot.mono, shot.color, tiny, backend=name).image for name in ("tensorrt", "cpu"))
    assert psnr(found, expected) > 55


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_it_is_rounded_and_verified(tiny, precision, stereo_folder, tmp_path):
    convert(tiny, tmp_path / "rounded", precision=precision, captures=stereo_folder)
    found = verify(tmp_path / "rounded", stereo_folder, against=tiny)
    assert found.passed and found.rows.keys() == {"fused", "fallback", "tinting alone"}
    assert dict(found.layers)["glance/sturdy"] < 100
    if precision == "int8":
        graphs = Bundle.load(tmp_path / "rounded").graphs
        assert int8_layers(onnx.load_from_string(graphs["glance"])) == {"layer:sturdy"}


def test_bench_times_its_stages(tiny, shot):
    rows = {row["stage"]: row for row in bench(shot.rig, shot.mono, shot.color, tiny, 0)["stages"]}
    working_pixels = 152 * 104
    assert rows["tinting"]["multiply_adds_G"] * 1e9 == pytest.approx(working_pixels * (4 * 6 * 9 + 6 * 6 * 9 + 6 * 3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": {"color": "1 3 height width", "gray": "1 1 height width"}}, "takes 'gray', which is none of"),
        ({"inputs": {"color": "1 4 height width", "mono": "1 1 height width"}}, "would get float32 1 3"),
        ({"outputs": {"cells": "1 height width 6", "evidence": "1 1 height width"}}, "gives shape .* but declares"),
        ({"outputs": {"cells": "1 height depth 6", "evidence": "1 1 height width"}}, "the size 'depth'"),
        ({"outputs": {"cells": "1 height width 6", "proof": "1 1 height/2 width/2"}}, "the output 'evidence'"),
    ],
)
def test_a_wrong_declaration_is_named(changes, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        convert(Tiny(**changes), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_role_that_it_lacks_is_named(tiny):
    with pytest.raises(ModelError, match="no graph with the role 'demosaic'"):
        duolens.demosaic(np.zeros((64, 64), np.uint8), model=tiny)


def test_the_manuals_example_runs(shot, tmp_path, monkeypatch):
    (code,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/networks.md").read_text(), re.DOTALL
    )
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    with duolens.Pipeline(shot.rig, "mine.duolens", view="mono") as pipeline:
        assert "my_rgb" in {run.graph for run in pipeline.plan.runs()}
        assert psnr(pipeline.examine(shot.mono, shot.color, ["fallback"])[1]["fallback"], shot.color_truth) > 28
