"""Counts a graph's multiply-adds and memory traffic."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from duolens.runtime.backends import ort


@dataclass(frozen=True)
class Cost:
    convolutions: dict[str, int]  # multiply-adds, by node
    products: int  # multiply-adds of matrix products
    bytes_moved: int  # if every node wrote its output and that was read once; a compiler that fuses moves less

    @property
    def multiply_adds(self) -> int:
        return sum(self.convolutions.values()) + self.products


def count_cost(graph: bytes, feed: Mapping[str, np.ndarray]) -> Cost:
    """From the shapes that ONNX Runtime's profiler sees in one unoptimized run."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder) / "profile")
        options.log_severity_level = 3
        options.add_session_config_entry("session.disable_prepacking", "1")  # or weights' shapes are not logged
        session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
        session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    convolutions, products, moved = {}, 0, 0
    for event in (event for event in events if event["name"].endswith("_kernel_time")):
        kind = event["args"]["op_name"]
        inputs, outputs = (
            [next(iter(tensor.values())) for tensor in event["args"][f"{side}_type_shape"]]
            for side in ("input", "output")
        )
        if kind == "Conv":
            convolutions[event["name"].removesuffix("_kernel_time")] = math.prod(outputs[0] + inputs[1][1:])
        elif kind in ("MatMul", "Gemm"):
            products += math.prod(outputs[0]) * inputs[0][-1]
        if kind not in ("Reshape", "Squeeze", "Unsqueeze"):
            moved += 2 * int(event["args"]["output_size"])
    return Cost(convolutions, products, moved)
