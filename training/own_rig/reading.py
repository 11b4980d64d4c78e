"""Runs a rig's captures through its own pipeline, and keeps what training needs of each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from duolens.calibration.evaluation.captures import Capture
from duolens.networks.color_view import passes
from duolens.networks.color_view.sensing.meter import Metered
from duolens.networks.color_view.sensing.noise import Noise
from duolens.networks.layers import mosaic
from duolens.runtime.backends import Weights
from duolens.runtime.backends.pytorch import Torch
from duolens.runtime.backends.watching import watching
from duolens.runtime.errors import DuolensError, FrameError
from duolens.runtime.pipeline import Pipeline
from duolens.runtime.pixels.frames import Result
from duolens.runtime.plan.color_view.programs import MAPS
from duolens.runtime.plan.color_view.unpacking import has_curve
from duolens.runtime.rig.canvas import Canvas
from duolens.runtime.rig.rig import Rig
from duolens.training.color_view.optics import to_light

PLANES = (3, 1, 1)  # the picture, the colour camera's samples, and the mono camera's


class Reading(NamedTuple):
    """One capture, on the colour camera's padded plane. Light is linear and balanced, and white is one."""

    name: str
    rig: Rig
    refusal: str  # the gate's; empty if it fused the pair
    planes: Tensor  # (1, 5, H, W): PLANES. The mono frame is moved so that only its parallax is left.
    parallax: Tensor  # (1, 3, h, w): that in pixels to the right and down, and the trust in it
    pitch: int
    balance: Tensor
    ceiling: Tensor  # the share of its range at which the colour sensor saturates
    color_noise: Noise
    mono_noise: Noise


def read_captures(captures: Iterable[Capture], weights: Weights) -> Iterator[Reading]:
    """All are taken to have the first one's side, which is the rig's own if it was given."""
    buffers: dict[str, np.ndarray] = {}
    with ExitStack() as resources:
        pipeline, first = None, None
        for capture in captures:
            if pipeline is None or first is None:
                first, on_cpu = capture, partial(Torch, cuda=False)
                pipeline = resources.enter_context(Pipeline(_unstyled(first.rig), weights, on_cpu, view="color"))
            if (capture.rig.mono, capture.rig.color) != (first.rig.mono, first.rig.color):
                raise DuolensError(f"{first.name} and {capture.name} differ in size or format. Train on one rig.")
            try:
                with watching(lambda plan, step, arrays: buffers.update(arrays)):
                    result = pipeline.process(capture.mono, capture.color)
            except FrameError as error:
                raise FrameError(f"{capture.name}: {error}") from error
            yield _reading(capture.name, pipeline, result, buffers)


def _unstyled(rig: Rig) -> Rig:
    """The rig whose pictures are its sensor's own colours, in sRGB."""
    return replace(rig, color_matrix=None, color_transfer=rig.color_transfer if has_curve(rig.color) else "srgb")


def _reading(name: str, pipeline: Pipeline, result: Result, buffers: Mapping[str, np.ndarray]) -> Reading:
    def buffer(name: str) -> Tensor:
        return torch.tensor(buffers[name])

    rig, view = pipeline.rig, pipeline.spec.color_view
    assert view
    pitch, canvas = view.pitch(rig.color.height, rig.color.width), Canvas.of(rig.color, rig)
    metered = Metered.unpack(buffer("metered"))
    balance, ceiling = metered.balance, metered.ceiling
    padded = result.image[canvas.sources(0)][:, canvas.sources(1)]
    picture = to_light(torch.from_numpy(padded).permute(2, 0, 1)[None] / 255)
    if rig.color.format.kind == "bayer":
        samples = buffer("color plane") / ceiling * mosaic(balance.expand_as(picture))
    else:
        samples = mosaic(picture)
    far = buffer("far offsets")
    mono = passes.warp_by_quads(buffer("mono plane"), far, pitch, samples)
    parallax = torch.cat([(buffer("judged offsets") - far) * (2 * pitch), buffer(MAPS)[:, 1:]], 1)
    planes = F.pad(torch.cat([picture, samples, mono], 1), (0, 2, 0, 2), "reflect").half()
    noises = (Noise.unpack(buffer(f"{role} noise")) for role in ("color", "mono"))
    return Reading(name, rig, result.reason, planes, parallax, pitch, balance, ceiling, *noises)
