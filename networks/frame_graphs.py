"""The graphs without weights that any view may use: warping, grading, resizing and the output formats."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.networks.color import mix
from duolens.networks.graph import RGB_FRAME, Graph, to_bytes, to_frame, to_planes, working
from duolens.networks.layers import halve


def frame_graphs() -> list[Graph]:
    frame, grading = {"frame": RGB_FRAME}, {"matrix": "3 3", "curve": "4"}
    return [
        Graph(
            "warp",
            _warp,
            inputs={"planes": "1 planes height width", "grid": "1 rows columns 2"},
            outputs={"planes": "1 planes rows columns"},
            stage="rectify",
        ),
        Graph("grade", _grade, inputs={"color": working(3), **grading}, outputs={"color": working(3)}, stage="shrink"),
        Graph("grade_frame", _grade_frame, inputs=frame | grading, outputs=frame, stage="grade"),
        Graph(
            "resize",
            _resize,
            inputs={**frame, "rows": "height", "columns": "width"},  # two numbers, as lengths
            outputs={"frame": "uint8 height width 3"},
        ),
        Graph("rgba", _rgba, inputs=frame, outputs={"frame": "uint8 rows columns 4"}, stage="encode"),
        Graph("swap", _swap, inputs=frame, outputs=frame, stage="encode"),
        Graph(
            "nv12", _nv12, inputs={**frame, "matrix": "3 4"}, outputs={"frame": "uint8 lines columns"}, stage="encode"
        ),
    ]


def _warp(planes: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)


def _grade(rgb: Tensor, matrix: Tensor, curve: Tensor) -> Tensor:
    """A colour matrix, applied in linear light. Pow is slow on a CPU, so powers are exp and log."""
    toe_slope, knee, lift, exponent = curve.split(1)
    power = (((rgb + lift) / (1 + lift)).clamp_min(1e-6).log() / exponent).exp()
    light = mix(matrix, torch.where(rgb < knee * toe_slope, rgb / toe_slope, power)).clamp(1e-9, 1)
    return torch.where(light < knee, light * toe_slope, (1 + lift) * (light.log() * exponent).exp() - lift)


def _grade_frame(frame: Tensor, matrix: Tensor, curve: Tensor) -> Tensor:
    return to_frame(_grade(to_planes(frame), matrix, curve))


def _resize(frame: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return to_frame(F.interpolate(to_planes(frame), [rows.shape[0], columns.shape[0]], mode="bilinear"))


def _rgba(frame: Tensor) -> Tensor:
    return to_bytes(F.pad(frame.float(), (0, 1), value=255.0))


def _swap(frame: Tensor) -> Tensor:
    """In floats, because TensorRT allows bytes only at a graph's ends."""
    red, green, blue = frame.float().split(1, 2)
    return to_bytes(torch.cat([blue, green, red], 2))


def _nv12(frame: Tensor, matrix: Tensor) -> Tensor:
    planes = mix(matrix[:, :3] * 255, to_planes(frame)) + matrix[:, 3:, None]
    chroma = halve(planes[:, 1:]).permute(0, 2, 3, 1).reshape(-1, planes.shape[3])
    return to_bytes(torch.cat([planes[0, 0], chroma]))
