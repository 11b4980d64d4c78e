"""What the runtime must know about a model, apart from its graphs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from duolens.runtime.plan.bands import STAGES, Banding

# The gate also sees the colour frame at full size, through a square of SAMPLES × SAMPLES patches spread over it.
SAMPLES = 4
SAMPLE_SIDE = 24
NOISE_CEILING = 4  # of 255: mono detail above this is never taken for noise


def sample_starts(length: int) -> list[int]:
    """Where the gate's patches begin along one side; even, to keep a mosaic's pattern."""
    return [(length - SAMPLE_SIDE) * (2 * index + 1) // (4 * SAMPLES) * 2 for index in range(SAMPLES)]


@dataclass(frozen=True)
class Sizing:
    """A model works on the frame shrunk by a whole ratio: the largest that leaves it `pixels`."""

    pixels: Annotated[int, Field(ge=1000)]
    least_ratio: Annotated[int, Field(ge=1, le=16)]
    multiple: Annotated[int, Field(ge=1, le=64)]  # the working size is padded until its sides divide by this

    def ratio(self, height: int, width: int) -> int:
        # Matching grows with the square of a row or column, so a very long frame counts as a larger one.
        area = max(height * width, max(height, width) ** 2 / 5)
        return max(self.least_ratio, math.floor(math.sqrt(area / self.pixels)))

    def padded(self, length: float) -> int:
        return math.ceil(length / self.multiple) * self.multiple

    def reach(self, working_width: float, search_range: float) -> int:
        """The search range in working pixels."""
        return max(8, 4 * math.ceil(working_width * search_range / 4))


@dataclass(frozen=True)
class Spec:
    sizing: Sizing
    upsampler: str  # the graph that turns the mono frame and the fusion's coefficients into RGB
    coefficient_planes: int
    evidence_planes: int
    evidence_ratio: int  # the evidence is this many times smaller than the working size
    halos: dict[str, int]  # how far around a pixel each full-size graph looks; in working pixels for the upsampler
    reasons: tuple[str, ...]  # what each of the gate's checks finds, in words
    demosaic_first: bool = False  # whether fusion reads a mosaic only after the full-size demosaicker
    banding: Banding | None = None  # without it, fusion is one graph

    @property
    def fusion_graphs(self) -> tuple[str, ...]:
        return tuple(STAGES) if self.banding else ("fusion",)
