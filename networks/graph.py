"""A stage as a device runs it. Frames are uint8 (H, W) or (H, W, 3), and working planes are floats (1, C, H, W)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from duolens.runtime.model.graph_spec import GraphSpec, TensorSpec

Outputs = tuple[Tensor, ...]

GRAY_FRAME = "uint8 rows columns"
RGB_FRAME = "uint8 rows columns 3"
CELL = "ratio"  # the box filter between full size and working size; its length is their ratio


def working(planes: int) -> str:
    return f"1 {planes} height width"


class Graph(nn.Module):
    """A function of tensors, with all that a bundle says about it.

    `function` takes `network` first, if there is one. `inputs` and `outputs` are in order, in the words of
    `TensorSpec.parse`. `role` and `stage` default to `name`, and `facts` are the other fields of `GraphSpec`.
    Export takes its example inputs from real runs of the model's plans. For a graph that those do not reach,
    `example` makes them, for a frame of the given height and width.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Tensor | Outputs],
        network: nn.Module | None = None,
        *,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        role: str | None = None,
        stage: str | None = None,
        example: Callable[[int, int], Sequence[np.ndarray]] | None = None,
        **facts: Any,
    ) -> None:
        super().__init__()
        self.function, self.network, self.example = function, network, example
        self.spec = GraphSpec(
            name,
            role or name,
            {tensor: TensorSpec.parse(text) for tensor, text in inputs.items()},
            {tensor: TensorSpec.parse(text) for tensor, text in outputs.items()},
            stage or role or name,
            learned=bool(list(self.parameters())),
            **facts,
        )

    def forward(self, *inputs: Tensor) -> Outputs:
        outputs = self.function(*inputs) if self.network is None else self.function(self.network, *inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)


def call(network: nn.Module, *inputs: Tensor) -> Tensor | Outputs:
    """The function of a graph that is just its network."""
    return network(*inputs)


def on_frame(network: nn.Module, frame: Tensor, *inputs: Tensor) -> Tensor:
    """The function of a graph from a frame to an RGB frame, by a network on planes in 0..1."""
    return to_frame(network(to_planes(frame), *inputs))


def frame_graph(name: str, network: nn.Module, frame: str, **facts: Any) -> Graph:
    """A full-size network from a mosaic or an RGB frame to an RGB frame."""
    return Graph(name, on_frame, network, inputs={"frame": frame}, outputs={"frame": RGB_FRAME}, **facts)


def to_planes(frame: Tensor) -> Tensor:
    floats = frame.float()
    return (floats[None, None] if frame.ndim == 2 else floats.permute(2, 0, 1)[None]) * (1 / 255)


def to_bytes(values: Tensor) -> Tensor:
    return (values + 0.5).clamp(0, 255).to(torch.uint8)


def to_frame(rgb: Tensor) -> Tensor:
    # `squeeze` would export as an If whose branches differ in rank, which TensorRT 10.3 cannot parse.
    return to_bytes(rgb.reshape(3, rgb.shape[2], rgb.shape[3]).permute(1, 2, 0) * 255)
