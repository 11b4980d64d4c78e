"""How a stream's threads wake each other."""

from __future__ import annotations

from contextlib import suppress
from queue import Empty, SimpleQueue

POLL_SECONDS = 0.05


class Bell:
    """Like an Event that clears itself, but safe from Ctrl-C.

    Event, Condition, Future and Queue take their locks in Python code, where a KeyboardInterrupt can leave one held
    for ever. So whatever may run in the main thread uses only a Bell, a SimpleQueue or a plain lock.
    """

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self) -> None:
        """Return at a ring, or after a moment without one. The caller then looks again at what it waits for."""
        with suppress(Empty):
            self._rings.get(timeout=POLL_SECONDS)
