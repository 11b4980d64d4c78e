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

from duolens.runtime.errors import DuolensError, FrameError
from duolens.runtime.pixels.frames import Frame, on_gpu
from duolens.runtime.stream.bell import Bell

IDLE = object()  # a source yields this while it waits, so that its reader can be stopped


class Queued(NamedTuple):
    data: Any
    timestamp: float | None
    arrival: float


class FeedCounts(NamedTuple):
    received: int
    overflowed: int
    queued: int


class Feed:
    """Call `push` from a camera's callback, and hand the feed to `Pipeline.stream` as a source.

    When it is full, a `live` feed drops its oldest frame, and any other makes `push` wait. A feed outlives its stream:
    it then keeps its newest frames for the next one, and `push` never waits.
    """

    def __init__(self, *, live: bool = True, capacity: int = 4) -> None:
        self.live, self.capacity = live, max(2, capacity)
        self.frames: deque[Queued] = deque()
        self.lock = threading.RLock()
        self.ended = False
        self.error: BaseException | None = None
        self.last_arrival = time.monotonic()
        self.last_overflowed: float | None = None  # the timestamp of the last frame that had to make room
        self._received = self._overflowed = self._extra_room = 0
        self._has_room = Bell()
        self._stream_bell: Bell | None = None
        self._is_between_streams = False

    def push(self, data: Any, timestamp: float | None = None) -> None:
        """Queue a copy of a host frame, so the camera may reuse its buffer. A GPU array is queued as it is."""
        if isinstance(data, Frame):
            data, timestamp = data.data, data.timestamp if timestamp is None else timestamp
        if timestamp is not None and not (isinstance(timestamp, numbers.Real) and math.isfinite(timestamp)):
            raise FrameError(f"a timestamp must be a number of seconds, not {timestamp!r}.")
        if not on_gpu(data) and (isinstance(data, bytearray | memoryview) or hasattr(data, "__array__")):
            data = np.asarray(data).copy()
        # As a float, because the difference of two unsigned NumPy integers wraps around.
        while not self._offer(data, None if timestamp is None else float(timestamp)):
            self._has_room.wait()
        self._wake_stream()

    def close(self, error: BaseException | None = None) -> None:
        """End the feed. The stream still delivers what is queued, and then raises `error` if there is one."""
        with self.lock:
            if not self.ended:
                self.error, self.ended = error, True
        self._has_room.ring()
        self._wake_stream()

    def __iter__(self) -> Iterator[Frame]:
        raise TypeError("a Feed is read by Pipeline.stream.")

    # The rest is the stream's side.

    @property
    def is_full(self) -> bool:
        return len(self.frames) >= self.capacity + self._extra_room

    @property
    def is_drained(self) -> bool:
        return self.ended and not self.frames

    @property
    def counts(self) -> FeedCounts:
        """Since the last stream let go of this feed."""
        with self.lock:
            return FeedCounts(self._received, self._overflowed, len(self.frames))

    def check_is_free(self, name: str) -> None:
        if self._stream_bell:
            raise DuolensError(f"another stream reads the {name} feed. Close that first.")
        if self._is_between_streams and self.is_drained:
            raise DuolensError(
                f"the {name} feed was closed, and an earlier stream has read all of it. Make a new Feed."
            )

    def attach(self, stream_bell: Bell) -> None:
        self._stream_bell, self._is_between_streams = stream_bell, False

    def detach(self) -> FeedCounts:
        """Discard what is queued, and give the final counts of the stream that leaves."""
        with self.lock:
            counts = self.counts
            self._stream_bell, self._is_between_streams = None, True
            self._received = self._overflowed = self._extra_room = 0
            self.frames.clear()
        self._has_room.ring()
        return counts

    def allow_extra(self, frames: int) -> None:
        """Let more frames queue than `capacity`. A live feed does not, because they would grow old."""
        if not self.live and frames != self._extra_room:
            self._extra_room = frames
            self._has_room.ring()

    def pop(self) -> Queued:
        with self.lock:
            frame = self.frames.popleft()
        self._has_room.ring()
        return frame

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

    def _offer(self, data: Any, timestamp: float | None) -> bool:
        """False if the frame must wait for room."""
        with self.lock:
            if self.ended:
                return True
            if self.is_full:
                if not (self.live or self._is_between_streams):
                    return False
                self.last_overflowed = self.frames.popleft().timestamp
                self._overflowed += 1
            self.last_arrival = time.monotonic()
            if timestamp is None and self.live:
                timestamp = self.last_arrival
            self.frames.append(Queued(data, timestamp, self.last_arrival))
            self._received += 1
            return True

    def _wake_stream(self) -> None:
        if bell := self._stream_bell:
            bell.ring()
