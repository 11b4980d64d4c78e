"""Shows the library's log while a command runs.

Bad input gets one line and no more, so the note of which backend runs waits until the command has ended well, or has
called `announce_backend`. Warnings never wait.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from duolens.runtime import backends

_logger = logging.getLogger("duolens")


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
        if record.levelno >= logging.WARNING:
            tqdm.write(f"warning: {message}", sys.stderr)
        elif is_about_backend:
            self._waiting.append(message)
        else:
            tqdm.write(message, sys.stderr)

    def announce(self) -> None:
        while self._waiting:
            tqdm.write(self._waiting.pop(0), sys.stderr)


def announce_backend() -> None:
    """For a command that has accepted its input and will run for long."""
    for handler in _logger.handlers:
        if isinstance(handler, _Terminal):
            handler.announce()


@contextmanager
def log_to_terminal() -> Iterator[None]:
    handler, level = _Terminal(), _logger.level
    _logger.setLevel(logging.INFO)
    _logger.addHandler(handler)
    try:
        yield
        handler.announce()
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(level)
