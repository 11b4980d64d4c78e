"""Files that appear whole or not at all."""

from __future__ import annotations

import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from duolens.runtime.errors import DuolensError


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Turns the system's errors into ones that name `path`."""
    try:
        yield
    except OSError as error:
        raise DuolensError(f"cannot write {path}: {error.strerror or error}.") from error


def check_replaceable(path: Path) -> None:
    with writing(path):
        if path.exists() and not path.is_file():
            raise DuolensError(f"cannot write {path}: it exists and is not a regular file.")


def sync(path: Path) -> None:
    """Wait until a file is on the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def unused_partial(path: Path) -> Path:
    """A visible name beside `path` for a result in the making: out.partial.mp4, out.partial-2.mp4 and so on."""
    marks = ("partial" if number == 1 else f"partial-{number}" for number in itertools.count(1))
    candidates = (path.with_name(f"{path.stem}.{mark}{path.suffix}") for mark in marks)
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    path = Path(path)
    check_replaceable(path)
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.touch()
            yield partial
            sync(partial)  # or a power cut could leave an empty file in the place of a good one
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: str | Path, data: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(data)


def read_bytes(path: str | Path, limit: int, error_type: type[DuolensError] = DuolensError) -> bytes:
    """A file's content, unless it is larger than `limit`."""
    path = Path(path)
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise error_type(f"{path} is not a file.")
        if size > limit:
            raise error_type(f"{path} holds {size:,} bytes, over the limit of {limit:,} for this kind of file.")
        return path.read_bytes()
    except OSError as error:
        raise error_type(f"cannot read {path}: {error.strerror}.") from error
