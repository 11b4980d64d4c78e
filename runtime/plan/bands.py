"""Fusion in bands of rows. Its nodes are too small to share among a CPU's cores, but two bands run side by side.

A frame is cut the same way on every backend and with any number of threads, so that the picture is the same.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from duolens.runtime.plan.plan import Copy, Plan, Run, Step

UNIT = 8  # working rows to a row of the coarsest planes
OVERLAP = 16
LEAST_HEIGHT = 128  # a lower frame is one band
# The graphs, in order, and the names under which later ones take their outputs.
STAGES = {"survey": ("halves", "quarters", "eighths"), "settle": ("guides",), "refine": ("coefficients", "evidence")}


@dataclass(frozen=True)
class Banding:
    """The number of planes in each tensor that the stages pass on."""

    halves: int
    quarters: int
    eighths: int
    guides: int


def fuse_in_bands(plan: Plan, run: Run, banding: Banding) -> list[Step]:
    """The steps that stand for `run`, a run of the graph `fusion`."""
    mono, color, valid, reach, cell = run.inputs
    height, width = plan.buffers[mono].shape[2:]
    if height < LEAST_HEIGHT:
        tall, starts, cuts = height, [0], [0, height]
    else:
        tall = math.ceil((height + OVERLAP) / 2 / UNIT) * UNIT
        starts, cuts = [0, height - tall], [0, height // 2, height]

    def banded(name: str, planes: int, ratio: int) -> str:
        plan.banded.add(name)
        return plan.buffer(name, (len(starts), planes, tall // ratio, width // ratio))

    rows = plan.constant("band rows", np.add.outer(starts, np.arange(tall)))
    plan.banded.add(rows)
    coarse = np.arange(height // UNIT)
    kept = coarse + (coarse >= cuts[1] // UNIT) * ((tall - starts[-1]) // UNIT)  # among the bands' rows, stacked
    found = tuple(banded(name, getattr(banding, name), ratio) for name, ratio in zip(STAGES["survey"], (2, 4, 8)))
    guides = plan.buffer("guides", (1, banding.guides, height // UNIT, width // UNIT))
    results, copies = [], []
    for name, whole in zip(STAGES["refine"], run.outputs):
        _, planes, _, columns = plan.buffers[whole].shape
        ratio = width // columns
        results.append(banded(f"band {name}", planes, ratio))
        for band, start in enumerate(starts):
            top, bottom, start = (row // ratio * columns for row in (cuts[band], cuts[band + 1], start))
            size = planes, bottom - top
            copies.append(Copy(results[-1], whole, (band * planes, top - start), (0, top), size, by_plane=True))
    return [
        Run("survey", (mono, color, valid, reach, rows), found),
        Run("settle", (found[-1], color, plan.constant("kept rows", kept)), (guides,)),
        Run("refine", (mono, color, *found, guides, cell, rows), tuple(results)),
        *copies,
    ]
