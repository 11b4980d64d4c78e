"""The stages as a device runs them: frames are uint8 (H, W) or (H, W, 3), working planes are floats (1, C, H, W)."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from duolens.networks.color import mix, to_ycbcr
from duolens.networks.layers import blur, halve, take_rows
from duolens.networks.model import Model
from duolens.networks.mono_view.fusion import SURVEYED, Fusion
from duolens.networks.paper.prior import prior_violation
from duolens.networks.resample import shrink, spread_mosaic
from duolens.runtime.model.spec import SAMPLE_SIDE, SAMPLES
from duolens.runtime.plan.bands import UNIT

Outputs = tuple[Tensor, ...]


class Graph(nn.Module):
    """A function of tensors, the network that it uses if any, and the shape of each input.

    In a shape, a word is a size that a pipeline chooses. Where only an input's length matters, its values are unused.
    """

    def __init__(self, function: Callable[..., Tensor | Outputs], network: nn.Module | None, **inputs: str):
        super().__init__()
        self.function, self.network = function, network
        self.inputs = {name: [int(n) if n.isdigit() else n for n in shape.split()] for name, shape in inputs.items()}

    def forward(self, *inputs: Tensor) -> Outputs:
        outputs = self.function(*inputs) if self.network is None else self.function(self.network, *inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)


def _planes(frame: Tensor) -> Tensor:
    floats = frame.float()
    return (floats[None, None] if frame.ndim == 2 else floats.permute(2, 0, 1)[None]) * (1 / 255)


def _bytes(values: Tensor) -> Tensor:
    return (values + 0.5).clamp(0, 255).to(torch.uint8)


def _frame(rgb: Tensor) -> Tensor:
    return _bytes(rgb.squeeze(0).permute(1, 2, 0) * 255)


def _call(network: nn.Module, *inputs: Tensor) -> Tensor:
    return network(*inputs)


def _on_frame(network: nn.Module, frame: Tensor, *inputs: Tensor) -> Tensor:
    return _frame(network(_planes(frame), *inputs))


def _grade(rgb: Tensor, matrix: Tensor, curve: Tensor) -> Tensor:
    """A colour matrix, applied in linear light. Pow is slow on a CPU, so powers are exp and log."""
    toe_slope, knee, lift, exponent = curve.split(1)
    power = (((rgb + lift) / (1 + lift)).clamp_min(1e-6).log() / exponent).exp()
    light = mix(matrix, torch.where(rgb < knee * toe_slope, rgb / toe_slope, power)).clamp(1e-9, 1)
    return torch.where(light < knee, light * toe_slope, (1 + lift) * (light.log() * exponent).exp() - lift)


def _nv12(frame: Tensor, matrix: Tensor) -> Tensor:
    planes = mix(matrix[:, :3] * 255, _planes(frame)) + matrix[:, 3:, None]
    chroma = halve(planes[:, 1:]).permute(0, 2, 3, 1).reshape(-1, planes.shape[3])
    return _bytes(torch.cat([planes[0, 0], chroma]))


def _warp(planes: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)


def _resize(frame: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return _frame(F.interpolate(_planes(frame), [rows.shape[0], columns.shape[0]], mode="bilinear"))


def _prior(color: Tensor, reach: Tensor) -> Tensor:
    return prior_violation(blur(to_ycbcr(color)), reach.shape[0])


def _survey(fusion: Fusion, mono: Tensor, color: Tensor, valid: Tensor, reach: Tensor, rows: Tensor) -> Outputs:
    return fusion.survey(take_rows(mono, rows), take_rows(color, rows), take_rows(valid, rows), reach)[:3]


def _settle(fusion: Fusion, eighths: Tensor, color: Tensor, kept: Tensor) -> Tensor:
    stacked = eighths[:, : sum(SURVEYED)].transpose(0, 1).reshape(1, sum(SURVEYED), -1, eighths.shape[3])
    return fusion.settle(take_rows(stacked, kept[None]), color)


def _refine(fusion: Fusion, mono: Tensor, color: Tensor, *inputs: Tensor) -> Outputs:
    halves, quarters, eighths, guides, cell, rows = inputs
    guides = take_rows(guides, rows[:, ::UNIT] / UNIT)
    return fusion.refine(take_rows(mono, rows), take_rows(color, rows), halves, quarters, eighths, guides, cell)[:2]


def _fusion_graphs(fusion: nn.Module) -> dict[str, Graph]:
    one, three = "1 1 height width", "1 3 height width"
    if not isinstance(fusion, Fusion):
        return {"fusion": Graph(_call, fusion, mono=one, color=three, valid=one, reach="reach", cell="ratio")}
    planes, rows = fusion.banding, "bands band"
    found = {
        name: f"bands {getattr(planes, name)} band_{ratio} width_{ratio}"
        for name, ratio in (("halves", 2), ("quarters", 4), ("eighths", 8))
    }
    guides = f"1 {planes.guides} height_8 width_8"
    return {
        "survey": Graph(_survey, fusion, mono=one, color=three, valid=one, reach="reach", rows=rows),
        "settle": Graph(_settle, fusion, eighths=found["eighths"], color=three, kept="height_8"),
        "refine": Graph(_refine, fusion, mono=one, color=three, **found, guides=guides, cell="ratio", rows=rows),
    }


def graphs(model: Model) -> dict[str, Graph]:
    spec = model.spec
    gray, rgb, cell, working = "rows columns", "rows columns 3", "ratio", "height width"

    def reduce(planes: Tensor, cell: Tensor) -> Tensor:
        return shrink(planes, cell, spec.sizing.multiple)

    def shrink_gray(frame: Tensor, cell: Tensor) -> Tensor:
        return reduce(_planes(frame), cell)

    def shrink_rgb(frame: Tensor, cell: Tensor, mixing: Tensor) -> Tensor:
        return mix(mixing, reduce(_planes(frame), cell))

    def shrink_bayer(frame: Tensor, cell: Tensor, sites: Tensor) -> Tensor:
        return reduce(spread_mosaic(_planes(frame), sites), cell)

    def grade_frame(frame: Tensor, matrix: Tensor, curve: Tensor) -> Tensor:
        return _frame(_grade(_planes(frame), matrix, curve))

    three = f"1 3 {working}"
    samples = f"1 3 {SAMPLES * SAMPLE_SIDE} {SAMPLES * SAMPLE_SIDE}"
    coefficients = f"1 {spec.coefficient_planes} {working}"
    return {
        "demosaic": Graph(_on_frame, model.demosaic, frame=gray),
        **_fusion_graphs(model.fusion),
        spec.upsampler: Graph(_on_frame, model.upsample, frame=gray, coefficients=coefficients, cell=cell),
        "gate": Graph(_call, model.gate, evidence=f"1 {spec.evidence_planes} {working}", samples=samples, cell=cell),
        "restore_bayer": Graph(_on_frame, model.fallback.bayer, frame=gray),
        "restore_rgb": Graph(_on_frame, model.fallback.rgb, frame=rgb),
        "shrink_gray": Graph(shrink_gray, None, frame=gray, cell=cell),
        "shrink_rgb": Graph(shrink_rgb, None, frame=rgb, cell=cell, mixing="3 3"),
        "shrink_bayer": Graph(shrink_bayer, None, frame=gray, cell=cell, sites="3 2 2"),
        "warp": Graph(_warp, None, planes=f"1 planes {working}", grid="1 rows columns 2"),
        "grade": Graph(_grade, None, color=three, matrix="3 3", curve="4"),
        "grade_frame": Graph(grade_frame, None, frame=rgb, matrix="3 3", curve="4"),
        "resize": Graph(_resize, None, frame=rgb, rows="height", columns="width"),
        "swap": Graph(lambda frame: _bytes(torch.cat(frame.float().split(1, 2)[::-1], 2)), None, frame=rgb),
        "nv12": Graph(_nv12, None, frame=rgb, matrix="3 4"),
        "prior": Graph(_prior, None, color=three, reach="reach"),
    }
