"""Pairs the frames of two feeds by timestamp."""

from __future__ import annotations

import statistics
from collections import Counter, deque
from itertools import pairwise

from duolens.runtime.stream.feed import Feed, Queued

SURELY_TOGETHER = 1e-3  # seconds; such frames pair before the frame rate is known


class Pairer:
    """Frames pair when they are nearer than the tolerance and than half a frame period, so no nearer one can follow.

    Frames with no timestamps pair in order.
    """

    def __init__(self, mono: Feed, color: Feed, tolerance: float | None, dropped: Counter[str]) -> None:
        self._feeds, self._dropped = (mono, color), dropped
        self._tolerance = float("inf") if tolerance is None else tolerance
        self._intervals: tuple[deque[float], ...] = (deque(maxlen=15), deque(maxlen=15))
        self._latest: list[float | None] = [None, None]
        self.last_gap: float | None = None  # between the last frames that did not pair

    def next_pair(self) -> tuple[Queued, Queued] | None:
        """The next pair, or None if none can be told yet."""
        mono, color = self._feeds
        with mono.space, color.space:
            while mono.frames and color.frames:
                first, second = mono.frames[0].timestamp, color.frames[0].timestamp
                gap = 0.0 if first is None or second is None else first - second
                limit = self._limit(abs(gap))
                if limit is None:
                    return None
                if abs(gap) <= limit:
                    self.last_gap = None
                    return self._pop(0), self._pop(1)
                self._pop(int(gap > 0))
                self._dropped["unpaired"] += 1
                self.last_gap = gap
        return None

    def _limit(self, gap: float) -> float | None:
        if gap <= SURELY_TOGETHER or gap > self._tolerance:
            return min(self._tolerance, SURELY_TOGETHER)
        periods = []
        for feed, past in zip(self._feeds, self._intervals):
            stamps = [frame.timestamp for frame in feed.frames if frame.timestamp is not None]
            intervals = [*past, *(after - before for before, after in pairwise(stamps) if after > before)]
            if intervals:  # dropped frames make some intervals too long, and the low median ignores them
                periods.append(statistics.median_low(intervals))
            elif not feed.ended:
                return None
        return min([self._tolerance, *(period / 2 for period in periods)])

    def _pop(self, index: int) -> Queued:
        frame, latest = self._feeds[index].pop(), self._latest[index]
        if frame.timestamp is not None and latest is not None and frame.timestamp > latest:
            self._intervals[index].append(frame.timestamp - latest)
        self._latest[index] = frame.timestamp
        return frame
