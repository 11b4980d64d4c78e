"""Work in bands of rows. Where nodes are too small to share among a CPU's cores, two bands run side by side.

A graph works in bands if its outputs' first size is "bands". A frame is cut the same way on every backend and with
any number of threads, so that the picture is the same.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from duolens.runtime.model.graph_spec import TensorSpec
from duolens.runtime.plan.plan import Copy, Plan

UNIT = 8  # working rows to a row of the coarsest planes
OVERLAP = 16
LEAST_HEIGHT = 128  # a lower frame is one band


def is_banded(tensor: TensorSpec) -> bool:
    return tensor.shape[0] == "bands"


@dataclass(frozen=True)
class Bands:
    height: int  # of each band
    starts: tuple[int, ...]
    cuts: tuple[int, ...]  # band k supplies the frame's rows from cuts[k] to cuts[k + 1]

    @classmethod
    def of(cls, frame_height: int) -> Bands:
        if frame_height < LEAST_HEIGHT:
            return cls(frame_height, (0,), (0, frame_height))
        height = math.ceil((frame_height + OVERLAP) / 2 / UNIT) * UNIT
        return cls(height, (0, frame_height - height), (0, frame_height // 2, frame_height))

    @property
    def rows(self) -> np.ndarray:
        """(bands, band): the frame's row for each row of each band."""
        return np.add.outer(self.starts, np.arange(self.height))

    @property
    def kept(self) -> np.ndarray:
        """For each of the frame's coarsest rows, its place among the bands' coarsest rows, stacked."""
        coarse = np.arange(self.cuts[-1] // UNIT)
        repeated = (self.height - self.starts[-1]) // UNIT
        return coarse + (coarse >= self.cuts[1] // UNIT) * repeated

    def join(self, plan: Plan, banded: str, whole: str) -> list[Copy]:
        """Puts the planes in the buffer `banded` together, in a buffer `whole`."""
        _, planes, rows, columns = plan.buffers[banded].shape
        ratio = self.height // rows
        plan.buffer(whole, (1, planes, self.cuts[-1] // ratio, columns))
        copies = []
        for band, edges in enumerate(zip(self.starts, self.cuts, self.cuts[1:])):
            start, top, bottom = (row // ratio * columns for row in edges)
            size = planes, bottom - top
            copies.append(Copy(banded, whole, (band * planes, top - start), (0, top), size, by_plane=True))
        return copies
