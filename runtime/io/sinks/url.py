"""Sends H.264 to a server."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from duolens.runtime.errors import DuolensError, unknown
from duolens.runtime.io.sinks import sink
from duolens.runtime.io.sinks.encoder import Encoder
from duolens.runtime.io.sinks.sink import Sink, Video

CONTAINERS = {
    "rtsp": "rtsp",
    "rtmp": "flv",
    "rtmps": "flv",
    "rtp": "rtp_mpegts",
    **dict.fromkeys(("udp", "tcp", "http", "https"), "mpegts"),
}


class UrlSink(Sink):
    def __init__(self, url: str, video: Video) -> None:
        super().__init__(video)
        scheme, rest = url.strip().split("://", 1)
        scheme = scheme.lower()
        host = re.split(r"[/?]", rest)[0].rpartition("@")[2]
        self._name = f"{scheme}://{host}"  # for messages: without the password, and the path, which may be a key
        if scheme not in CONTAINERS:
            raise DuolensError(f"cannot send to {self._name}: " + unknown("protocol", scheme, CONTAINERS))
        microseconds = str(round(1e6 * sink.TIMEOUT))  # without it, FFmpeg waits for a dead server for ever
        options = (
            {"rtsp_transport": "tcp", "timeout": microseconds} if scheme == "rtsp" else {"rw_timeout": microseconds}
        )
        self._encoder = Encoder(f"{scheme}://{rest}", CONTAINERS[scheme], options, video)
        self._started: float | None = None
        self._has_failed = False

    def _write(self, image: np.ndarray, seconds: float) -> None:
        if self._started is not None and not self._video.live:  # files are read faster than a viewer can take them
            time.sleep(max(0.0, self._started + seconds - time.monotonic()))
        with self._sending():
            self._encoder.write(image, seconds)
        self._started = self._started or time.monotonic()

    def _close(self, complete: bool) -> None:
        if not self._has_failed:
            with self._sending():
                self._encoder.finish()

    @contextmanager
    def _sending(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            self._has_failed = True
            self._encoder.abandon()
            advice = "" if self.count else " Is a server listening there?"
            raise DuolensError(f"cannot send to {self._name}: {error.strerror}.{advice}") from None
