"""What all sinks share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from duolens.runtime.errors import DuolensError
from duolens.runtime.pixels.formats import Format
from duolens.runtime.pixels.frames import Result

DEFAULT_RATE = 30.0
LONGEST_PAUSE = 10.0  # seconds; a longer step from one frame to the next is a jump of the clock
SHORTEST_STEP = 0.002  # seconds; Matroska and FLV count milliseconds, and no two frames may share one
TIMEOUT = 10.0  # seconds that a server or a pipeline may take over one frame
Self = TypeVar("Self", bound="Sink")


@dataclass(frozen=True)
class Video:
    """How the results are laid out and timed."""

    format: Format
    yuv_matrix: str
    yuv_range: str
    rate: float
    live: bool

    def size_of(self, image: np.ndarray) -> tuple[int, int]:
        return image.shape[1], self.format.height_of(len(image))


class Sink(ABC):
    """Takes results one by one. Use it in a `with` block: however that ends, the frames so far are kept."""

    def __init__(self, video: Video) -> None:
        self.count = 0
        self._video, self._closed = video, False
        self._seconds = 0.0
        self._last_timestamp: float | None = None

    def write(self, result: Result) -> None:
        if self._closed:
            raise DuolensError("the sink is closed.")
        if self.count:
            self._seconds += self._step_to(result.timestamp)
        self._last_timestamp = result.timestamp
        self._write(result.image, self._seconds)
        self.count += 1

    def close(self, *, complete: bool = True) -> None:
        """Finish the output. Unless it is `complete`, it does not replace an earlier one."""
        if not self._closed:
            self._closed = True
            self._close(complete)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(complete=error is None or (self._video.live and isinstance(error, KeyboardInterrupt)))

    def _step_to(self, timestamp: float | None) -> float:
        """The cameras' own timing, but never backwards, and without the jumps of their clock."""
        period = 1 / self._video.rate
        if timestamp is not None and self._last_timestamp is not None:
            step = timestamp - self._last_timestamp
            if 0 < step <= LONGEST_PAUSE + period:
                return max(step, SHORTEST_STEP)
        return period

    @abstractmethod
    def _write(self, image: np.ndarray, seconds: float) -> None:
        """`seconds` count from the first frame."""

    @abstractmethod
    def _close(self, complete: bool) -> None: ...
