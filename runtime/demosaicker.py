"""The demosaicking network on its own."""

from __future__ import annotations

from contextlib import closing
from typing import Any

import numpy as np

from duolens.runtime.backends import Weights
from duolens.runtime.errors import RigError
from duolens.runtime.pipeline import BackendChoice, make_backend, thread_count
from duolens.runtime.pixels.unpack import Unpacker
from duolens.runtime.plan.planner import plan_demosaic
from duolens.runtime.rig.rig import Rig
from duolens.runtime.workers import Workers


def run_demosaic(
    raw: Any, rig: Rig, weights: Weights, backend: BackendChoice = "auto", threads: int | None = None
) -> np.ndarray:
    """RGB from a frame of the rig's colour camera."""
    if rig.color.format.kind != "bayer":
        raise RigError(f"demosaicking needs a Bayer format, such as SRGGB8, not {rig.color_format}.")
    mosaic = Unpacker(rig, rig.color, Workers(1))(raw)
    with closing(make_backend(backend, weights)) as runner:
        plan = plan_demosaic(rig, weights.spec, runner.target)
        with closing(runner.open(plan, thread_count(threads))) as slot:
            image = np.empty(*plan.buffers["image"])
            slot.run("demosaic", {"color": mosaic}, {"image": image})
    return image
