"""Pairs the frames of two feeds by timestamp."""

from __future__ import annotations

import math
import statistics
import time
from collections import Counter, deque
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from duolens.runtime.stream.feed import Feed, Queued

MONO, COLOR = 0, 1
SURELY_TOGETHER = 1e-3  # seconds; such frames pair before the frame rate is known
PERIOD_WINDOW = 15  # the frame period is the median of this many intervals
LOOKAHEADS = (4, 16)  # frames of each feed that are compared; the deeper look only if the first shows no pair
PATIENCE = 1.0  # seconds that looking ahead waits for a feed's next frame

Stamps = Sequence["float | None"]


class Pair(NamedTuple):
    mono: Queued | None  # None only with `keep_unpaired`
    color: Queued

    @property
    def size(self) -> int:
        return 1 if self.mono is None else 2

    @property
    def timestamp(self) -> float | None:
        return (self.mono or self.color).timestamp

    @property
    def arrival(self) -> float:
        return max((self.mono or self.color).arrival, self.color.arrival)

    @property
    def skew(self) -> float | None:
        if self.mono is None or self.mono.timestamp is None or self.color.timestamp is None:
            return None
        return abs(self.mono.timestamp - self.color.timestamp)


class Pairer:
    """Frames pair when they are nearer than the tolerance and than half a frame period, so no nearer one can follow.

    Frames with no timestamps pair in order. When the two oldest frames do not pair, one must go. That is not always the
    earlier one: the later may have a wild stamp, or be the last before the clock jumped back. So the frames behind them
    decide, and the one goes whose loss leaves more pairs.
    """

    def __init__(
        self, mono: Feed, color: Feed, dropped: Counter[str], tolerance: float | None, keep_unpaired: bool
    ) -> None:
        self._feeds, self._dropped, self._keep_unpaired = (mono, color), dropped, keep_unpaired
        self._tolerance = math.inf if tolerance is None else tolerance
        self._intervals: list[deque[float]] = [deque(maxlen=PERIOD_WINDOW) for _ in self._feeds]
        self._latest: list[float | None] = [None, None]
        self._awaited: list[int] = []  # how many frames each short feed had received when the wait for it began
        self._awaited_since = 0.0
        self._last_paired: float | None = None
        self.has_paired = False
        self.skipped = [0, 0]  # frames of each feed that found no partner since the last pair
        self.last_gap: float | None = None  # between the last frames that did not pair

    def next_pair(self) -> Pair | None:
        """The next pair, or None if none can be told yet. The caller holds both feeds' locks."""
        mono, color = self._feeds
        while mono.frames and color.frames:
            gap = _gap(mono.frames[0].timestamp, color.frames[0].timestamp)
            limit = SURELY_TOGETHER if abs(gap) <= min(SURELY_TOGETHER, self._tolerance) else self._limit()
            if limit is None:
                return None
            if abs(gap) <= limit:
                return self._take_pair()
            self.last_gap = gap
            lonely = self._find_lonely(COLOR if gap > 0 else MONO, limit)
            if lonely is None:
                return None
            frame = self._pop(lonely)
            self.skipped[lonely] += 1
            if lonely == COLOR and self._keep_unpaired and not self._partner_overflowed(frame, limit):
                return Pair(None, frame)
            self._dropped["unpaired"] += 1
        waited_enough = color.live and (color.is_full or color.ended)
        if self._keep_unpaired and color.frames and not mono.error and (mono.ended or waited_enough):
            return Pair(None, self._pop(COLOR))
        return None

    def _take_pair(self) -> Pair:
        pair = Pair(self._pop(MONO), self._pop(COLOR))
        self.has_paired, self._last_paired = True, pair.timestamp
        self.skipped, self.last_gap, self._awaited = [0, 0], None, []
        for feed in self._feeds:
            feed.allow_extra(0)
        return pair

    def _limit(self) -> float | None:
        """The largest gap within a pair, or None until both frame rates are known."""
        limit = self._tolerance
        for feed, past in zip(self._feeds, self._intervals):
            stamps = [frame.timestamp for frame in feed.frames if frame.timestamp is not None]
            intervals = [*past, *(after - before for before, after in pairwise(stamps) if after > before)]
            if intervals:  # dropped frames and wild stamps make some intervals too long; the low median ignores them
                limit = min(limit, statistics.median_low(intervals) / 2)
            elif not (feed.ended or feed.is_full):
                return None
        return limit

    def _find_lonely(self, earlier: int, limit: float) -> int | None:
        """The feed whose oldest frame has no partner, or None until more frames have come."""
        later = 1 - earlier
        for depth in LOOKAHEADS:
            if not self._can_see(depth):
                return None
            early, late = (
                [frame.timestamp for frame in islice(self._feeds[i].frames, depth)] for i in (earlier, later)
            )
            without_early, without_late = _most_pairs(early[1:], late, limit), _most_pairs(early, late[1:], limit)
            if without_early or without_late:
                return later if without_late > without_early else earlier
        # A camera's next frames may still bring a pair into sight, for as long as there is room to wait for them.
        cameras = [feed for feed in (self._feeds[earlier], self._feeds[later]) if feed.live and not feed.ended]
        if cameras and not cameras[0].is_full:
            return None
        # No pair is in sight. After a step back, the other clock may follow or this one return, so both feeds move on.
        has_stepped_back = _gap(early[0], self._last_paired) < 0 <= _gap(late[0], self._last_paired)
        return later if has_stepped_back and self.skipped[later] < self.skipped[earlier] else earlier

    def _can_see(self, depth: int) -> bool:
        """Whether to decide now. Feeds that are not live are awaited, so that every run gives the same pairs."""
        short = [feed for feed in self._feeds if not (feed.live or feed.ended) and len(feed.frames) < depth]
        if not short:
            return True
        for feed in self._feeds:
            feed.allow_extra(depth)
        if (received := [feed.counts.received for feed in short]) != self._awaited:
            self._awaited, self._awaited_since = received, time.monotonic()
        return time.monotonic() - self._awaited_since > PATIENCE

    def _partner_overflowed(self, color_frame: Queued, limit: float) -> bool:
        """A slow consumer should get fewer frames, and not worse ones."""
        overflowed = self._feeds[MONO].last_overflowed
        return overflowed is not None and abs(_gap(overflowed, color_frame.timestamp)) <= limit

    def _pop(self, index: int) -> Queued:
        frame = self._feeds[index].pop()
        if (interval := _gap(frame.timestamp, self._latest[index])) > 0:
            self._intervals[index].append(interval)
        self._latest[index] = frame.timestamp
        return frame


def _gap(first: float | None, second: float | None) -> float:
    return 0.0 if first is None or second is None else first - second


def _most_pairs(first: Stamps, second: Stamps, limit: float) -> int:
    """How many pairs two runs of frames can form in order: the length of their longest common subsequence."""
    row = [0] * (len(second) + 1)
    for stamp in first:
        above, row = row, [0]
        for index, other in enumerate(second):
            row.append(above[index] + 1 if abs(_gap(stamp, other)) <= limit else max(above[index + 1], row[-1]))
    return row[-1]
