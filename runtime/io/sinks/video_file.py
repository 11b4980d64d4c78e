"""A video file that plays at every moment of its writing."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from duolens.runtime.errors import DuolensError
from duolens.runtime.files import check_replaceable, sync, unused_partial, writing
from duolens.runtime.io.sinks.encoder import Encoder
from duolens.runtime.io.sinks.sink import Sink, Video
from duolens.runtime.stream.bell import Bell

PIECE_MILLISECONDS = 500  # the file is made of pieces of this length, each of which plays without any that follow
_FRAGMENTED = {"movflags": "empty_moov+default_base_moof", "frag_duration": str(1000 * PIECE_MILLISECONDS)}
CONTAINERS = {
    ".mp4": ("mp4", _FRAGMENTED),
    ".mkv": ("matroska", {"cluster_time_limit": str(PIECE_MILLISECONDS)}),
    ".mov": ("mov", _FRAGMENTED),
}

logger = logging.getLogger(__name__)


class VideoFileSink(Sink):
    """Writes to `path` itself. If that exists, it writes beside it, and replaces it only once it is complete."""

    def __init__(self, path: Path, video: Video) -> None:
        super().__init__(video)
        check_replaceable(path)
        self._path = path
        self._file = unused_partial(path) if os.path.lexists(path) else path
        container, options = CONTAINERS[path.suffix.lower()]
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file.touch(exist_ok=False)
        self._encoder = Encoder(f"file:{self._file}", container, options, video)
        self._header_bytes = self._whole_bytes = 0  # the size after the first frame, and after the last whole piece
        self._has_failed = False
        self._syncer = _Syncer(self._file)

    def _write(self, image: np.ndarray, seconds: float) -> None:
        with self._keeping_whole_pieces():
            self._encoder.write(image, seconds)
            size = self._file.stat().st_size
            if size != self._whole_bytes:
                self._whole_bytes, self._header_bytes = size, self._header_bytes or size
                self._syncer.request()
            self._syncer.check()

    def _close(self, complete: bool) -> None:
        self._syncer.stop()
        try:
            if not self._has_failed:
                with self._keeping_whole_pieces():
                    self._encoder.finish()
                    sync(self._file)
        finally:
            with writing(self._path):
                self._settle(complete and not self._has_failed)
        if complete and not self.count and not self._has_failed:
            raise DuolensError(f"no frame arrived, so {self._path} was not written.")

    def _settle(self, complete: bool) -> None:
        if not self.count or (self._has_failed and self._whole_bytes == self._header_bytes):
            self._file.unlink(missing_ok=True)
        elif complete:
            self._file.replace(self._path)
        elif self._file == self._path:
            logger.warning("the frames so far are in %s", self._file)
        else:
            logger.warning("the frames so far are in %s; the earlier %s is kept", self._file, self._path)

    @contextmanager
    def _keeping_whole_pieces(self) -> Iterator[None]:
        import av

        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self._has_failed = True
            self._encoder.abandon()
            with writing(self._path):
                os.truncate(self._file, self._whole_bytes)  # a full disk leaves half a piece, on which players stumble
            raise DuolensError(f"cannot write {self._path}: {error.strerror}.") from error


class _Syncer:
    """Puts each new piece on the disk, against a power cut. In a thread, since a slow card would cost live frames."""

    def __init__(self, path: Path) -> None:
        self._path, self._bell = path, Bell()
        self._is_requested = self._is_stopped = False
        self._error: OSError | None = None
        self._thread = threading.Thread(None, self._run, "duolens-sync", daemon=True)
        self._thread.start()

    def request(self) -> None:
        self._is_requested = True
        self._bell.ring()

    def check(self) -> None:
        if self._error:
            raise self._error

    def stop(self) -> None:
        self._is_stopped = True
        self._bell.ring()
        self._thread.join()

    def _run(self) -> None:
        while not self._is_stopped and not self._error:
            self._bell.wait()
            if self._is_requested:
                self._is_requested = False
                try:
                    sync(self._path)
                except OSError as error:
                    self._error = error
