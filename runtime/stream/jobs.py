"""Frames in work: each has a slot and its thread, and takes its turn where the order of frames matters."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, NamedTuple

from duolens.runtime.errors import FrameError
from duolens.runtime.pixels.frames import Result
from duolens.runtime.stream.bell import Bell
from duolens.runtime.stream.pairing import Pair


class Hooks(NamedTuple):
    """What a stream needs from its pipeline."""

    slots: int
    # (mono or None, colour, slot) to `Job.frames`. It is called in frame order, and a FrameError drops the pair.
    unpack: Callable[[Any, Any, int], Any]
    # Called in the slot's own thread, while other slots work on the frames before and after.
    fuse: Callable[[Job], Result]
    # Called as a result is handed out, while its slot is still untouched. It may make the picture again.
    deliver: Callable[[Job, Result], Result] = lambda job, result: result


class _Progress:
    """The turns that one job has had. Only the slots' threads touch its lock."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._turns: set[str] = set()
        self._is_over = False

    def end_turn(self, name: str) -> None:
        with self._changed:
            self._turns.add(name)
            self._changed.notify_all()

    def end_all(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def wait_for(self, name: str) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_over or name in self._turns)


class Job:
    """One frame's work. `previous_slot` held the frame before it: None at first, and `slot` itself if there is one."""

    def __init__(
        self, pair: Pair, frames: Any, slot: int, previous_slot: int | None, earlier: list[Job], started: float
    ) -> None:
        self.pair, self.frames, self.timestamp = pair, frames, pair.timestamp
        self.slot, self.previous_slot = slot, previous_slot
        self.outcome: Result | BaseException | None = None
        self._progress = _Progress()
        self._earlier = [job._progress for job in earlier]  # not the jobs, which would chain up all frames in memory
        self._started = started
        self._unpacked = self._last_turn_ended = self._finished = time.monotonic()

    @contextmanager
    def in_turn(self, name: str) -> Iterator[None]:
        """A block that starts once every earlier frame has left its block of this name, or has finished without one."""
        for progress in self._earlier:
            progress.wait_for(name)
        try:
            yield
        finally:
            self._last_turn_ended = time.monotonic()
            self._progress.end_turn(name)

    def run(self, fuse: Callable[[Job], Result]) -> None:
        outcome: Result | BaseException
        try:
            outcome = fuse(self)
        except BaseException as error:  # raised again in the consumer's thread
            outcome = error
        self._progress.end_all()
        self._finished = time.monotonic()
        self.outcome = outcome

    def seconds(self) -> dict[str, float]:
        """How long each stage took, and all of them until now."""
        return {
            "queue": self._started - self.pair.arrival,
            "unpack": self._unpacked - self._started,
            "match": self._last_turn_ended - self._unpacked,
            "finish": self._finished - self._last_turn_ended,
            "total": time.monotonic() - self.pair.arrival,
        }


class Ring:
    """Hands frames to the slots in rotation. `jobs` holds those in work, oldest first; `bell` rings as one is done."""

    def __init__(self, hooks: Hooks, bell: Bell) -> None:
        self.jobs: deque[Job] = deque()
        self._hooks = hooks
        self._previous_slot: int | None = None
        self._inboxes: list[SimpleQueue[Job | None]] = [SimpleQueue() for _ in range(hooks.slots)]
        self._threads = [
            threading.Thread(None, _serve, "duolens-slot", (inbox, hooks.fuse, bell), daemon=True)
            for inbox in self._inboxes
        ]

    @property
    def has_room(self) -> bool:
        return len(self.jobs) < self._hooks.slots

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def submit(self, pair: Pair) -> None:
        started = time.monotonic()
        slot = 0 if self._previous_slot is None else (self._previous_slot + 1) % self._hooks.slots
        frames = self._hooks.unpack(None if pair.mono is None else _present(pair.mono.data), pair.color.data, slot)
        job = Job(pair, frames, slot, self._previous_slot, list(self.jobs), started)
        self._inboxes[slot].put(job)
        self.jobs.append(job)
        self._previous_slot = slot

    def take_oldest(self) -> Result:
        """The result of the oldest job, which is done. Its slot is then free."""
        job = self.jobs[0]
        if isinstance(job.outcome, BaseException):
            raise job.outcome
        assert job.outcome
        result = self._hooks.deliver(job, job.outcome)
        self.jobs.popleft()
        return result

    def close(self) -> None:
        """Wait until no slot is in use."""
        for inbox in self._inboxes:
            inbox.put(None)
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()


def _present(mono: Any) -> Any:
    """A camera that failed to read may give None, which must not pass for a colour frame without a partner."""
    if mono is None:
        raise FrameError("the mono frame must be an image array or a byte buffer, not None.")
    return mono


def _serve(inbox: SimpleQueue[Job | None], fuse: Callable[[Job], Result], bell: Bell) -> None:
    for job in iter(inbox.get, None):
        job.run(fuse)
        bell.ring()
