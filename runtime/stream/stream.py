"""A stream: reader threads fill two feeds, pairs go round a ring of slots, and results come out in order."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from duolens.runtime.errors import DuolensError, FrameError, SourceError
from duolens.runtime.pixels.frames import Result
from duolens.runtime.stream.feed import Feed, Queued
from duolens.runtime.stream.pairing import Pairer
from duolens.runtime.stream.stats import STAGES, StreamStats, Tally

READER_GRACE = 1.0  # seconds that closing waits for a source to return from its current read
MAX_BAD_RUN = 30  # a live source with this many bad frames in a row is set up wrongly


class StreamHooks(NamedTuple):
    """What a stream needs from its pipeline."""

    slots: int
    unpack: Callable[[Any, Any, int], dict[str, Any]]
    decide: Callable[..., str | None]
    fuse: Callable[..., Result]


@dataclass
class _Job:
    times: list[float]  # at arrival, and at the end of each stage
    skew: float | None
    decided: threading.Event = field(default_factory=threading.Event)
    result: Future[Result] = field(default_factory=Future)


class Stream:
    """An iterator of results. Leaving a `for` loop over it, in any way, closes it."""

    def __init__(
        self,
        hooks: StreamHooks,
        mono: Iterable[Any],
        color: Iterable[Any],
        tolerance: float | None,
        live: bool | None,
        stall_timeout: float | None,
    ) -> None:
        for name, seconds in (("tolerance", tolerance), ("stall_timeout", stall_timeout)):
            if seconds is not None and not seconds >= 0:
                raise DuolensError(f"{name} must be a number of seconds, not {seconds}.")
        self._hooks, self._stall_timeout = hooks, stall_timeout
        self._wakeup, self._lock = threading.Event(), threading.RLock()
        self._readers: list[threading.Thread] = []
        self._feeds = {"mono": self._feed(mono, live), "colour": self._feed(color, live)}
        self._tally = Tally()
        self._pairer = Pairer(self._feeds["mono"], self._feeds["colour"], tolerance, self._tally.dropped)
        self._pool = ThreadPoolExecutor(hooks.slots, "duolens-slot")
        self._jobs: deque[_Job] = deque()
        self._submitted = self._bad_run = 0
        self._error: BaseException | None = None
        self._closed = self._started = False

    @property
    def stats(self) -> StreamStats:
        feeds = self._feeds.values()
        return self._tally.snapshot(sum(feed.received for feed in feeds), sum(feed.overflowed for feed in feeds))

    @property
    def is_running(self) -> bool:
        return self._started and not self._closed

    def __iter__(self) -> Iterator[Result]:
        try:
            while (result := self._next()) is not None:
                yield result
        finally:
            self.close()

    def __next__(self) -> Result:
        result = self._next()
        if result is None:
            raise StopIteration
        return result

    def close(self) -> None:
        """Stop the sources and the workers. Another thread may call this to end a loop over the stream."""
        self._closed = True
        for feed in self._feeds.values():
            feed.close()
        with self._lock:
            self._pool.shutdown()
            for reader in self._readers if self._started else ():
                reader.join(READER_GRACE)
            self._readers.clear()
            self._tally.dropped["closed"] += 2 * len(self._jobs) + self._discard_queued()
            self._jobs.clear()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if getattr(self, "_started", False):
            self.close()

    def _feed(self, source: Iterable[Any], live: bool | None) -> Feed:
        if isinstance(source, str | Path) or not isinstance(source, Iterable):
            raise DuolensError(f"a source must be an iterable of frames or a Feed, not {source!r}. See open_source.")
        if isinstance(source, Feed):
            feed = source
        else:
            feed = Feed(live=bool(getattr(source, "live", False)) if live is None else live)
            # A daemon, because a read that never returns cannot be interrupted and must not keep the process alive.
            self._readers.append(threading.Thread(None, feed.fill_from, "duolens-reader", [source], daemon=True))
        feed.wakeup = self._wakeup
        return feed

    def _next(self) -> Result | None:
        try:
            with self._lock:
                result = self._advance()
        except BaseException:
            self.close()
            raise
        if result is None:
            self.close()
        return result

    def _advance(self) -> Result | None:
        if not self._started and not self._closed:
            self._started = True
            for reader in self._readers:
                reader.start()
        waiting_since = time.monotonic()
        while not self._closed:
            self._wakeup.clear()
            self._fill_slots()
            if self._jobs and self._jobs[0].result.done():
                result = self._deliver()
                self._fill_slots()
                return result
            if not self._jobs:
                if self._error or any(feed.ended and not feed.frames for feed in self._feeds.values()):
                    self._finish()
                    break
                self._check_stall(time.monotonic() - waiting_since)
            self._wakeup.wait(0.05)
        return None

    def _fill_slots(self) -> None:
        while not self._error and len(self._jobs) < self._hooks.slots and (pair := self._pairer.next_pair()):
            try:
                self._submit(*pair)
                self._bad_run = 0
            except FrameError as error:
                self._tally.dropped["bad frame"] += 2
                self._bad_run += 1
                if self._bad_run >= MAX_BAD_RUN or not any(feed.live for feed in self._feeds.values()):
                    self._error = error

    def _submit(self, mono: Queued, color: Queued) -> None:
        hooks, slot, wakeup = self._hooks, self._submitted % self._hooks.slots, self._wakeup
        skew = None if mono.timestamp is None or color.timestamp is None else abs(mono.timestamp - color.timestamp)
        job = _Job([max(mono.arrival, color.arrival), time.monotonic()], skew)
        frames = hooks.unpack(mono.data, color.data, slot)
        job.times.append(time.monotonic())
        earlier = self._jobs[-1].decided if self._jobs else None
        job.result = self._pool.submit(_work, hooks, slot, frames, mono.timestamp, job.times, earlier, job.decided)
        job.result.add_done_callback(lambda _: wakeup.set())
        self._jobs.append(job)
        self._submitted += 1

    def _deliver(self) -> Result:
        job, tally = self._jobs[0], self._tally
        result = job.result.result()
        self._jobs.popleft()
        spans = [after - before for before, after in zip(job.times, job.times[1:])]
        for stage, seconds in zip(STAGES, [*spans, time.monotonic() - job.times[0]]):
            tally.seconds[stage].append(seconds)
        if job.skew is not None:
            tally.seconds["skew"].append(job.skew)
        tally.delivered += 1
        tally.fallbacks += not result.fused
        return result

    def _discard_queued(self) -> int:
        count = sum(len(feed.frames) for feed in self._feeds.values())
        for feed in self._feeds.values():
            feed.frames.clear()
        return count

    def _finish(self) -> None:
        if error := self._error or next((feed.error for feed in self._feeds.values() if feed.error), None):
            raise error
        for feed in self._feeds.values():
            feed.close()
        self._tally.dropped["unpaired"] += self._discard_queued()
        if not self._tally.delivered and self._pairer.last_gap is not None:
            raise self._unpaired_error()

    def _check_stall(self, waited: float) -> None:
        if self._stall_timeout is None or waited <= self._stall_timeout:
            return
        name, feed = min(self._feeds.items(), key=lambda item: (len(item[1].frames), item[1].last_arrival))
        if self._pairer.last_gap is not None and time.monotonic() - feed.last_arrival < self._stall_timeout / 2:
            raise self._unpaired_error()
        raise SourceError(f"the {name} source gave no frame for {self._stall_timeout:g} s. Is it stalled or unplugged?")

    def _unpaired_error(self) -> SourceError:
        return SourceError(
            f"no frames pair up: the last mono and colour timestamps were {self._pairer.last_gap:+.4f} s apart. "
            "Both must be in seconds on one clock, and within the tolerance."
        )


def _work(
    hooks: StreamHooks,
    slot: int,
    frames: dict[str, Any],
    timestamp: float | None,
    times: list[float],
    earlier_decided: threading.Event | None,
    decided: threading.Event,
) -> Result:
    def decide_in_turn(*verdicts: object) -> str | None:
        if earlier_decided:
            earlier_decided.wait()
        refusal = hooks.decide(*verdicts)
        decided.set()
        times.append(time.monotonic())
        return refusal

    try:
        result = hooks.fuse(slot, frames, decide_in_turn, timestamp)
    finally:
        decided.set()
    times.append(time.monotonic())
    return result
