"""Lets conversion and verification see each step that a backend takes in host memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from duolens.runtime.plan.plan import Plan, Step

Watcher = Callable[[Plan, Step, Mapping[str, np.ndarray]], None]
watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(see: Watcher) -> Iterator[None]:
    """Calls `see` before each step that this thread runs. The buffers are live, so it must copy what it keeps."""
    token = watcher.set(see)
    try:
        yield
    finally:
        watcher.reset(token)
