"""A bounded queue of one camera's frames, filled by callbacks or by a reader thread."""

from __future__ import annotations

import math
import numbers
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from duolens.runtime.errors import FrameError
from duolens.runtime.pixels.frames import Frame, on_gpu

IDLE = object()  # a source yields this while it waits, so that its reader can be stopped


class Queued(NamedTuple):
    data: Any
    timestamp: float | None
    arrival: float


class Feed:
    """Call `push` from a camera's callback, and hand the feed to `Pipeline.stream` as a source.

    When it is full, a `live` feed drops its oldest frame, and any other makes `push` wait.
    """

    def __init__(self, *, live: bool = True, capacity: int = 4) -> None:
        self.live, self.capacity = live, max(2, capacity)
        self.frames: deque[Queued] = deque()
        self.received = self.overflowed = 0
        self.ended = False
        self.error: BaseException | None = None
        self.last_arrival = time.monotonic()
        self.wakeup = threading.Event()  # a stream replaces this with the one that it waits on
        self.space = threading.Condition()

    def push(self, data: Any, timestamp: float | None = None) -> None:
        """Queue a copy of a host frame, so the camera may reuse its buffer. A GPU array is queued as it is."""
        if isinstance(data, Frame):
            data, timestamp = data.data, data.timestamp if timestamp is None else timestamp
        if timestamp is not None and not (isinstance(timestamp, numbers.Real) and math.isfinite(timestamp)):
            raise FrameError(f"a timestamp must be a number of seconds, not {timestamp!r}.")
        if not on_gpu(data) and (isinstance(data, bytearray | memoryview) or hasattr(data, "__array__")):
            data = np.asarray(data).copy()
        with self.space:
            self.space.wait_for(lambda: self.live or self.ended or len(self.frames) < self.capacity)
            if self.ended:
                return
            if len(self.frames) >= self.capacity:
                self.frames.popleft()
                self.overflowed += 1
            self.last_arrival = time.monotonic()
            stamp = self.last_arrival if timestamp is None and self.live else timestamp
            self.frames.append(Queued(data, stamp, self.last_arrival))
            self.received += 1
        self.wakeup.set()

    def close(self, error: BaseException | None = None) -> None:
        """End the feed. The stream still delivers what is queued, and then raises `error` if there is one."""
        with self.space:
            if not self.ended:
                self.ended, self.error = True, error
            self.space.notify_all()
        self.wakeup.set()

    def pop(self) -> Queued:
        with self.space:
            self.space.notify_all()
            return self.frames.popleft()

    def __iter__(self) -> Iterator[Frame]:
        raise TypeError("a Feed is read by Pipeline.stream.")

    def fill_from(self, source: Iterable[Any]) -> None:
        """Push every frame of `source`, then close both."""
        try:
            frames = iter(source)
            try:
                for frame in frames:
                    if frame is not IDLE:
                        self.push(frame)
                    if self.ended:
                        break
            finally:
                getattr(frames, "close", lambda: None)()
        except BaseException as error:  # raised again in the consumer's thread
            self.close(error)
        self.close()
