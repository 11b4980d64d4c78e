"""Reads video files, and notices one that is cut off."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from duolens.runtime.errors import FrameError, SourceError
from duolens.runtime.io.images import MAX_SIDE
from duolens.runtime.pixels.frames import Frame

SPARE_PERIODS = 2.5  # a whole file may state this much more time than its packets show
# These state their length in a header. For others FFmpeg estimates it.
STATE_THEIR_LENGTH = {"matroska", "mp4", "flv"}


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as (_, video):
            self.rate = float(video.average_rate or 0) or None

    @cached_property
    def packet_times(self) -> list[float | None]:
        """The time of each frame that can be read, found without decoding. `decode` reports any damage."""
        import av

        times: list[float | None] = []
        with self._open() as (container, video), suppress(av.FFmpegError):
            for packet in container.demux(video):
                if packet.size and not packet.is_discard:
                    times.append(None if packet.pts is None else float(packet.pts * packet.time_base))
        return times

    def decode(self, *, as_gray: bool, keep_depth: bool) -> Iterator[Frame]:
        """Gray or RGB frames. With `keep_depth`, deep gray frames keep their codes."""
        count = 0
        with self._open() as (container, video):
            for frame in self._frames(container, video):
                is_native = keep_depth and frame.format.name.startswith("gray")
                image = frame.to_ndarray(format=None if is_native else "gray" if as_gray else "rgb24")
                yield Frame(np.rot90(image, round(frame.rotation / 90)), frame.time)
                count += 1
        if not count:
            raise SourceError(f"{self.path} holds no frames.")

    def _frames(self, container: Any, video: Any) -> Iterator[Any]:
        """FFmpeg takes a cut for the end, so the packets' end is compared with the length that the file states."""
        end = 0.0
        for packet in container.demux():  # of every stream, since the sound may outlast the picture
            ticks = packet.dts if packet.pts is None else packet.pts
            if ticks is not None:
                end = max(end, float((ticks + (packet.duration or 0)) * packet.time_base))
            if packet.stream is video:
                if packet.is_corrupt:
                    yield from video.decode(None)
                    raise SourceError(f"{self.path} is cut off or damaged at {end:.2f} s.")
                yield from packet.decode()
        stated = _stated_seconds(container, video)
        if stated - end > SPARE_PERIODS / (self.rate or 1):
            raise SourceError(f"{self.path} is cut off: it ends at {end:.2f} s of {stated:.2f}.")

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        import av

        try:
            with self.path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
                if not container.streams.video:
                    raise SourceError(f"{self.path} holds no video.")
                video = container.streams.video[0]
                if max(video.width, video.height) > MAX_SIDE:
                    raise FrameError(f"{self.path} is {video.width}x{video.height}; the limit is {MAX_SIDE} a side.")
                yield container, video
        except (av.FFmpegError, OSError) as error:
            raise SourceError(f"{self.path} is cut off, damaged or not a video: {error.strerror}.") from error


def _stated_seconds(container: Any, video: Any) -> float:
    import av

    names = set(container.format.name.split(","))
    if "avi" in names:  # FFmpeg shortens an AVI file's duration to fit its size, but not its count of frames
        return float(video.frames * video.time_base)
    return (container.duration or 0) / av.time_base if names & STATE_THEIR_LENGTH else 0.0
