"""Shows the library's log while a command runs.

Bad input gets one line and no more, so the note of which backend runs waits until the command has ended well, or logs
something else. Warnings never wait.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from duolens.runtime import backends


class _Terminal(logging.Handler):
    """Writes to stderr, above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()
        self._waiting: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message, is_about_backend = record.getMessage(), record.name.startswith(backends.__name__)
        if is_about_backend:  # a command may open the same backend many times
            if message in self._seen:
                return
            self._seen.add(message)
        is_warning = record.levelno >= logging.WARNING
        self._waiting.append(f"warning: {message}" if is_warning else message)
        if is_warning or not is_about_backend:
            self.show_waiting()

    def show_waiting(self) -> None:
        while self._waiting:
            tqdm.write(self._waiting.pop(0), sys.stderr)


@contextmanager
def log_to_terminal() -> Iterator[None]:
    logger, handler = logging.getLogger("duolens"), _Terminal()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
        handler.show_waiting()
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
