"""Shows the library's log while a command runs."""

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
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.name.startswith(backends.__name__):  # a command may open the same backend many times
            if message in self._said:
                return
            self._said.add(message)
        tqdm.write(f"warning: {message}" if record.levelno >= logging.WARNING else message, sys.stderr)


@contextmanager
def log_to_terminal() -> Iterator[None]:
    logger, handler = logging.getLogger("duolens"), _Terminal()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
