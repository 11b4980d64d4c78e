"""A stream: pairs from the intake go round a ring of slots, and results come out in order."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from duolens.runtime.errors import DuolensError, FrameError
from duolens.runtime.pixels.frames import Result
from duolens.runtime.stream.intake import Intake
from duolens.runtime.stream.jobs import Hooks, Job, Ring
from duolens.runtime.stream.pairing import Pair
from duolens.runtime.stream.stats import StreamStats, Tally


class Stream:
    """An iterator of results, for `for` or `async for`. Leaving the loop, in any way, closes it."""

    def __init__(
        self,
        hooks: Hooks,
        mono: Iterable[Any],
        color: Iterable[Any],
        tolerance: float | None,
        live: bool | None,
        stall_timeout: float | None,
        keep_unpaired: bool = False,
    ) -> None:
        self._intake = Intake(mono, color, tolerance, live, stall_timeout, keep_unpaired)
        self._ring = Ring(hooks, self._intake.bell)
        self._tally = Tally()
        self._lock, self._process = threading.RLock(), os.getpid()
        self._closed = self._started = False
        weakref.finalize(self, _stop, self._process, self._intake, self._ring)  # when dropped, and at exit

    @property
    def stats(self) -> StreamStats:
        return self._tally.snapshot(self._intake.counts, self._intake.dropped)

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

    async def __aiter__(self) -> AsyncIterator[Result]:
        try:
            while (result := await asyncio.to_thread(self._next)) is not None:
                yield result
        finally:
            await asyncio.to_thread(self.close)

    def close(self) -> None:
        """Stop the sources and the workers. Another thread may call this to end a loop over the stream."""
        self._closed = True
        if os.getpid() != self._process:
            return
        self._intake.close()
        with self._lock:
            self._ring.close()
            self._intake.dropped["closed"] += sum(job.pair.size for job in self._ring.jobs)
            self._ring.jobs.clear()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Stream:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    def _next(self) -> Result | None:
        if os.getpid() != self._process:
            raise DuolensError(
                "this stream was opened before a fork, and its threads are not here. Open a new pipeline."
            )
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
            self._ring.start()
            self._intake.start()
        jobs = self._ring.jobs
        while not self._closed:
            self._fill_slots()
            if not jobs:
                if (pair := self._intake.wait()) is None:
                    break
                self._submit(pair)
            elif jobs[0].outcome is None:
                self._intake.bell.wait()
            else:
                result = self._deliver(jobs[0])
                self._fill_slots()
                return result
        return None

    def _fill_slots(self) -> None:
        while self._ring.has_room and (pair := self._intake.poll()):
            self._submit(pair)

    def _submit(self, pair: Pair) -> None:
        try:
            self._ring.submit(pair)
        except FrameError as error:
            self._intake.reject(pair, error)
        else:
            self._intake.accept()

    def _deliver(self, job: Job) -> Result:
        result = self._ring.take_oldest()
        self._tally.add(job.pair, result, job.seconds())
        return result


def _stop(process: int, intake: Intake, ring: Ring) -> None:
    if os.getpid() == process:  # a forked child has none of the threads, and may have inherited a held lock
        intake.close()
        ring.close()
