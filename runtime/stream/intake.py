"""From two sources to pairs of frames: reader threads, stalls and endings."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from duolens.runtime.errors import DuolensError, FrameError, SourceError
from duolens.runtime.stream.bell import Bell
from duolens.runtime.stream.feed import Feed, FeedCounts
from duolens.runtime.stream.pairing import Pair, Pairer
from duolens.runtime.stream.stats import CAUSES

CAMERAS = ("mono", "colour")
STALL_SECONDS = 10.0
READER_GRACE = 1.0  # seconds that closing waits for a source to return from its current read
MAX_BAD_RUN = 30  # a live source with this many bad frames in a row is set up wrongly
MAX_UNPAIRED_TAIL = 8  # if both cameras end on more frames than this without a pair, their clocks have parted


class Intake:
    """Reads two sources, pairs their frames, and counts those that it drops. `bell` rings when a frame arrives."""

    def __init__(
        self,
        mono: Iterable[Any],
        color: Iterable[Any],
        tolerance: float | None = None,
        live: bool | None = None,
        stall_timeout: float | None = STALL_SECONDS,
        keep_unpaired: bool = False,
    ) -> None:
        _check_arguments(mono, color, tolerance, stall_timeout)
        self.bell = Bell()
        self.dropped: Counter[str] = Counter(dict.fromkeys(CAUSES, 0))
        self._stall_timeout, self._keep_unpaired = stall_timeout, keep_unpaired
        self._readers: dict[Feed, threading.Thread] = {}
        self._feeds = self._feed(mono, live), self._feed(color, live)
        self._pairer = Pairer(*self._feeds, self.dropped, tolerance, keep_unpaired)
        self._final_counts: dict[Feed, FeedCounts] = {}
        self._bad_run = 0
        self._error: FrameError | None = None

    @property
    def counts(self) -> list[FeedCounts]:
        return [self._final_counts.get(feed) or feed.counts for feed in self._feeds]

    def start(self) -> None:
        for reader in self._readers.values():
            reader.start()

    def poll(self) -> Pair | None:
        """The next pair, if there is one now."""
        mono, color = self._feeds
        with mono.lock, color.lock:  # so that another thread's `close` cannot hand the feeds on meanwhile
            return None if self._error or self._final_counts else self._pairer.next_pair()

    def wait(self) -> Pair | None:
        """The next pair, or None at the end. Raises what ended the sources, if it was a fault."""
        since = time.monotonic()
        while not self._final_counts:
            has_ended = self._has_ended()  # before the poll, so that no last frame can slip in between
            if pair := self.poll():
                return pair
            if has_ended:
                self._finish()
            elif not self._has_ended():
                self._check_stall(time.monotonic() - since)
                self.bell.wait()
        return None

    def __iter__(self) -> Iterator[Pair]:
        self.start()
        return iter(self.wait, None)

    def accept(self) -> None:
        """Note that the last pair's frames fit the rig."""
        self._bad_run = 0

    def reject(self, pair: Pair, error: FrameError) -> None:
        """Drop a pair that does not fit the rig. A camera may give a few; in a file, one ends the intake."""
        self.dropped["bad frame"] += pair.size
        self._bad_run += 1
        if self._bad_run >= MAX_BAD_RUN or not any(feed.live for feed in self._feeds):
            self._error = error

    def close(self) -> None:
        """Stop the sources. A caller's own feeds stay open for another stream. Any thread may call this."""
        self._release_feeds("closed")
        self.bell.ring()
        readers, self._readers = self._readers, {}
        for reader in readers.values():
            if reader.is_alive() and reader is not threading.current_thread():
                reader.join(READER_GRACE)

    def _feed(self, source: Iterable[Any], live: bool | None) -> Feed:
        if isinstance(source, Feed):
            feed = source
        else:
            feed = Feed(live=bool(getattr(source, "live", False)) if live is None else live)
            # A daemon, because a read that never returns cannot be interrupted and must not keep the process alive.
            self._readers[feed] = threading.Thread(None, feed.fill_from, "duolens-reader", [source], daemon=True)
        feed.attach(self.bell)
        return feed

    def _release_feeds(self, cause: str) -> None:
        for feed in self._feeds:
            if feed in self._readers:
                feed.close()
            with feed.lock:
                if feed not in self._final_counts:
                    self._final_counts[feed] = feed.detach()
                    self.dropped[cause] += self._final_counts[feed].queued

    def _has_ended(self) -> bool:
        mono, color = self._feeds
        needs_mono = not self._keep_unpaired or mono.error is not None
        return self._error is not None or color.is_drained or (needs_mono and mono.is_drained)

    def _finish(self) -> None:
        if self._final_counts:  # closed meanwhile, which is no fault
            return
        if error := self._error or next((feed.error for feed in self._feeds if feed.error), None):
            raise error
        self._release_feeds("unpaired")
        pairer = self._pairer
        tail = min(skipped + counts.queued for skipped, counts in zip(pairer.skipped, self.counts))
        clocks_differ = pairer.last_gap is not None and (not pairer.has_paired or tail > MAX_UNPAIRED_TAIL)
        if clocks_differ and not self._keep_unpaired:
            raise self._unpaired_error()

    def _check_stall(self, waited: float) -> None:
        if self._stall_timeout is None or waited <= self._stall_timeout:
            return
        name, feed = min(zip(CAMERAS, self._feeds), key=lambda item: (len(item[1].frames), item[1].last_arrival))
        if self._pairer.last_gap is not None and time.monotonic() - feed.last_arrival < self._stall_timeout / 2:
            raise self._unpaired_error()
        raise SourceError(f"the {name} source gave no frame for {self._stall_timeout:g} s. Is it stalled or unplugged?")

    def _unpaired_error(self) -> SourceError:
        problem = "frames stopped pairing up" if self._pairer.has_paired else "no frames pair up"
        return SourceError(
            f"{problem}: the last mono and colour timestamps were {self._pairer.last_gap:+.4f} s apart. "
            "Both must be in seconds on one clock, and within the tolerance."
        )


def _check_arguments(mono: object, color: object, tolerance: float | None, stall_timeout: float | None) -> None:
    for name, seconds in (("tolerance", tolerance), ("stall_timeout", stall_timeout)):
        if seconds is not None and not seconds >= 0:
            raise DuolensError(f"{name} must be a number of seconds, not {seconds}.")
    for name, source in zip(CAMERAS, (mono, color)):
        if isinstance(source, str | Path) or not isinstance(source, Iterable):
            raise DuolensError(f"a source must be an iterable of frames or a Feed, not {source!r}. See open_source.")
        if isinstance(source, Feed):
            source.check_is_free(name)
    if mono is color and isinstance(mono, Feed):
        raise DuolensError("the mono and the colour frames come from the same Feed. Each camera needs its own.")
