"""Frames from folders, videos, V4L2 devices and GStreamer pipelines."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from duolens.runtime.errors import FrameError, SourceError
from duolens.runtime.io.cameras import GStreamerSource, V4L2Source
from duolens.runtime.io.images import MAX_SIDE, list_frames
from duolens.runtime.io.loading import Loaded, load_frame
from duolens.runtime.pixels.frames import Frame
from duolens.runtime.rig.rig import Rig

Role = Literal["mono", "color"]


class Source(Protocol):
    live: bool

    def __iter__(self) -> Iterator[Any]: ...


def open_source(location: str | Path, role: Role, rig: Rig | None = None) -> Source:
    """A source for `Pipeline.stream`: a folder, a video file, a /dev/video device or a GStreamer pipeline with `!`."""
    path = Path(location)
    is_pipeline = "!" in str(location) and not os.path.exists(location)  # noqa: PTH110 - never raises for a long name
    if is_pipeline or path.is_char_device():
        if rig is None:
            raise SourceError(f"{location} needs a rig file, which gives its size and format.")
        return (GStreamerSource if is_pipeline else V4L2Source)(str(location), getattr(rig, role))
    if not path.exists():
        raise SourceError(f"cannot read {path}: No such file or directory.")
    return FolderSource(path, role) if path.is_dir() else VideoSource(path, role, rig)


class FolderSource:
    live = False
    rate = None

    def __init__(self, folder: Path, role: Role) -> None:
        self.paths, self.role = list_frames(folder), role
        self.count = len(self.paths)
        if not self.paths:
            raise SourceError(f"{folder} holds no frames.")

    def first(self) -> Loaded:
        return load_frame(self.paths[0], self.role)

    def __iter__(self) -> Iterator[Any]:
        return (load_frame(path, self.role).data for path in self.paths)


def check_same_frames(mono: FolderSource, color: FolderSource) -> None:
    """Folders pair in order, so one missing file would mispair all that follow it."""
    names = [{path.stem for path in source.paths} for source in (mono, color)]
    if names[0] & names[1] and names[0] != names[1]:
        lonely = min(names[0] ^ names[1])
        raise SourceError(f"{(color if lonely in names[0] else mono).paths[0].parent} has no frame {lonely!r}.")
    if mono.count != color.count:
        raise SourceError(f"the mono folder holds {mono.count} frames, but the colour folder {color.count}.")


class VideoSource:
    """Gives gray frames for the mono camera or a Bayer rig, and RGB otherwise."""

    live = False

    def __init__(self, path: Path, role: Role, rig: Rig | None = None) -> None:
        self.path, self.role = path, role
        self.is_mosaic = role == "color" and rig is not None and rig.color.format.kind == "bayer"
        self.count: int | None = None
        self.rate: float | None = None

    def first(self) -> Loaded:
        for frame in self._decode(as_gray=False):
            return Loaded(frame.data, {"color_format": "RGB24"} if self.role == "color" else {})
        raise SourceError(f"{self.path} holds no frames.")

    def __iter__(self) -> Iterator[Frame]:
        return self._decode(as_gray=self.role == "mono" or self.is_mosaic)

    def _decode(self, *, as_gray: bool) -> Iterator[Frame]:
        import av

        try:
            with self.path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
                if not container.streams.video:
                    raise SourceError(f"{self.path} holds no video.")
                video = container.streams.video[0]
                if max(video.width, video.height) > MAX_SIDE:
                    raise FrameError(f"{self.path} is {video.width}x{video.height}; the limit is {MAX_SIDE} a side.")
                self.count, self.rate = video.frames or None, float(video.average_rate or 0) or None
                for frame in container.decode(video):
                    image = frame.to_ndarray(format="gray" if as_gray else "rgb24")
                    yield Frame(np.rot90(image, round(frame.rotation / 90)), frame.time)
        except (av.FFmpegError, OSError) as error:
            raise SourceError(f"{self.path} is cut off, damaged or not a video: {error.strerror}.") from error
