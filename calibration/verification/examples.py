"""Example inputs for a model's graphs, from real runs of its plans on a small made scene."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import cv2
import numpy as np

from duolens.calibration.evaluation.simulate import mosaic
from duolens.runtime.backends import Backend
from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.backends.watching import watching
from duolens.runtime.demosaicker import run_demosaic
from duolens.runtime.errors import ModelError
from duolens.runtime.model.graph_spec import GraphSpec, Shape
from duolens.runtime.model.spec import Spec
from duolens.runtime.pipeline import Pipeline
from duolens.runtime.plan.plan import Plan, Run, Step
from duolens.runtime.rig.rig import Rig

Feed = dict[str, np.ndarray]


class Size(NamedTuple):
    height: int
    width: int
    ratio: int  # by which the model shrinks the frame


# A graph is traced at one size and checked at another, which catches a size frozen into it.
TRACE_SIZE = Size(272, 168, 2)
CHECK_SIZE = Size(132, 340, 3)
DISPARITY = 12
COLOR_MATRIX = ((1.3, -0.2, -0.1), (-0.1, 1.2, -0.1), (0.0, -0.3, 1.3))


def record_examples(spec: Spec, backend: Callable[[], Backend], size: Size) -> dict[str, list[Feed]]:
    """For each graph that a plan reaches, its inputs at each of the shapes that it ran at."""
    seen: dict[str, dict[tuple[Shape, ...], Feed]] = defaultdict(dict)

    def see(plan: Plan, step: Step, arrays: Mapping[str, np.ndarray]) -> None:
        if isinstance(step, Run) and plan.shapes(step) not in seen[step.graph]:
            seen[step.graph][plan.shapes(step)] = feed_of(spec.named(step.graph), step, arrays)

    def is_new(steps: list[Step]) -> bool:
        return any(isinstance(step, Run) and step.graph not in seen for step in steps)

    miniature: Any = SimpleNamespace(spec=spec.at_ratio(size.ratio))  # the backend brings the weights
    with watching(see):
        for rig, mono, color, output_format in _shots(size, has_rgba=spec.has_role("rgba")):
            for view in spec.views:
                with Pipeline(rig, miniature, lambda _: backend(), view=view, output_format=output_format) as pipeline:
                    # The usual picture costs the most, and the others may leave it nothing new to show.
                    for path, programs in reversed(pipeline.plan.paths.items()):
                        if any(is_new(pipeline.plan.programs[program]) for program in programs):
                            pipeline.examine(mono, color, [path])
            if rig.color.format.kind == "bayer" and "demosaic" in spec.paths:
                run_demosaic(color, rig, miniature, lambda _: backend())
    return {name: list(feeds.values()) for name, feeds in seen.items()}


def feed_of(graph: GraphSpec, run: Run, arrays: Mapping[str, np.ndarray]) -> Feed:
    return {tensor: arrays[buffer].copy() for tensor, buffer in zip(graph.inputs, run.inputs)}


def _shots(size: Size, *, has_rgba: bool) -> Iterator[tuple[Rig, np.ndarray, np.ndarray, str]]:
    """Rigs with their frames and an output format. Between them they take every branch of the planners."""
    height, width, _ = size
    scene = _scene(height, width + DISPARITY)
    left, right = scene[:, :width], scene[:, DISPARITY:]
    rig = Rig(width, height, "SRGGB8", mono_side="right", color_matrix=COLOR_MATRIX)
    yield rig, cv2.cvtColor(right, cv2.COLOR_RGB2GRAY), mosaic(left), "NV12"
    rig = Rig(width - 1, height - 1, "RGB24", color_width=width * 3 // 4, color_height=height * 3 // 4)
    color = cv2.resize(right, (rig.color.width, rig.color.height))
    yield rig, cv2.cvtColor(left[1:, 1:], cv2.COLOR_RGB2GRAY), color, "BGR24"
    luma, chroma = cv2.cvtColor(right, cv2.COLOR_RGB2GRAY), cv2.resize(right, (width // 2, height // 2))[..., ::2]
    words = cv2.cvtColor(left, cv2.COLOR_RGB2GRAY).astype(np.uint16) * 4
    nv12 = np.vstack([luma, chroma.reshape(-1, width)])
    yield Rig(width, height, "NV12", "Y10"), words, nv12, "RGBA32" if has_rgba else "RGB24"


def _scene(height: int, width: int) -> np.ndarray:
    """Texture to match, in broad colours. On mere noise, rounding would decide what a network finds."""
    random = np.random.default_rng(0)
    texture = cv2.resize(random.random((height // 8, width // 8)), (width, height))
    tints = cv2.resize(random.random((3, 4, 3)), (width, height))
    return (255 * (0.1 + 0.4 * texture[..., None] + 0.4 * tints)).astype(np.uint8)


def run_graph(graph: bytes, feeds: Iterable[Feed]) -> list[np.ndarray]:
    """Every output for every feed."""
    session = open_session(graph, {}, 1)
    try:
        return [output for feed in feeds for output in session.run(None, feed)]
    except Exception as error:  # its error types share no base class
        raise ModelError(f"ONNX Runtime cannot run a graph: {error}") from error


def check_outputs(name: str, found: Iterable[np.ndarray], expected: Iterable[np.ndarray], tolerance: float) -> None:
    """`tolerance` is the most mean error, as a share of the mean magnitude."""
    for output, truth in zip(found, expected):
        if truth.shape != output.shape:
            raise ModelError(f"the converted graph {name!r} gives shape {output.shape}, not {truth.shape}.")
        error = np.abs(output - truth.astype(float)).mean() / (np.abs(truth).mean() + 1e-6)
        if not error <= tolerance:
            raise ModelError(f"the converted graph {name!r} is off by {error:.2%}; the limit is {tolerance:.2%}.")
