"""Frames from folders, videos, headerless files, V4L2 devices and GStreamer pipelines."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from duolens.runtime.errors import SourceError
from duolens.runtime.io.cameras import GStreamerSource, V4L2Source
from duolens.runtime.io.images import RAW_SUFFIXES, list_frames
from duolens.runtime.io.loading import Loaded, load_frame
from duolens.runtime.io.raw_files import RawFile
from duolens.runtime.io.videos import VideoFile
from duolens.runtime.pixels.frames import Frame
from duolens.runtime.rig.rig import Rig

Role = Literal["mono", "color"]
# Two cameras seldom stop at the same frame. One source is cut short if the other has more than this left over.
SPARE_SHARE, LEAST_SPARE_FRAMES, MOST_SPARE_FRAMES = 0.1, 2, 30


class Source(Protocol):
    live: bool

    def __iter__(self) -> Iterator[Any]: ...


def open_source(location: str | Path, role: Role, rig: Rig | None = None) -> Source:
    """A source for `Pipeline.stream`: a folder, a video, a .raw file, a /dev/video device or a GStreamer pipeline."""
    path = Path(location)
    is_pipeline = "!" in str(location) and not os.path.exists(location)  # noqa: PTH110 - never raises for a long name
    is_raw = path.suffix.lower() in RAW_SUFFIXES and not is_pipeline and path.is_file()
    if is_pipeline or is_raw or path.is_char_device():
        if rig is None:
            raise SourceError(f"{location} needs a rig file, which gives its size and format.")
        if is_raw:
            return RawSource(path, role, rig)
        return (GStreamerSource if is_pipeline else V4L2Source)(str(location), getattr(rig, role))
    if not path.exists():
        raise SourceError(f"cannot read {path}: No such file or directory.")
    return FolderSource(path, role) if path.is_dir() else VideoSource(path, role, rig)


class StoredSource(ABC):
    """Frames on disk, which can be counted and read more than once."""

    live = False
    rate: float | None = None

    def __init__(self, path: Path, role: Role) -> None:
        self.path, self.role = path, role

    @property
    @abstractmethod
    def count(self) -> int: ...

    @property
    def timestamps(self) -> Sequence[float] | None:
        return None

    @abstractmethod
    def loaded(self) -> Iterator[Loaded]:
        """Each frame, with the facts that its file states."""

    def __iter__(self) -> Iterator[Any]:
        return (frame.data for frame in self.loaded())


class FolderSource(StoredSource):
    def __init__(self, folder: Path, role: Role) -> None:
        super().__init__(folder, role)
        self.paths = list_frames(folder)
        if not self.paths:
            raise SourceError(f"{folder} holds no frames.")

    @property
    def count(self) -> int:
        return len(self.paths)

    def loaded(self) -> Iterator[Loaded]:
        return (load_frame(path, self.role) for path in self.paths)


class RawSource(StoredSource):
    def __init__(self, path: Path, role: Role, rig: Rig) -> None:
        super().__init__(path, role)
        self._file = RawFile(path, getattr(rig, role))

    @property
    def count(self) -> int:
        return self._file.count

    def loaded(self) -> Iterator[Loaded]:
        return map(Loaded, self._file)


class VideoSource(StoredSource):
    """Gives gray frames for the mono camera or a Bayer rig, and RGB otherwise."""

    def __init__(self, path: Path, role: Role, rig: Rig | None = None) -> None:
        super().__init__(path, role)
        self._file = VideoFile(path)
        self.rate = self._file.rate
        layout = getattr(rig, role).format if rig else None
        self._is_gray = role == "mono" or (layout is not None and layout.is_raw)
        self._is_deep = layout is not None and layout.bits > 8

    @property
    def count(self) -> int:
        return len(self._file.packet_times)

    @property
    def timestamps(self) -> Sequence[float] | None:
        times = [time for time in self._file.packet_times if time is not None]
        return times if len(times) == self.count else None

    def loaded(self) -> Iterator[Loaded]:
        # In RGB, so that a colour video given as the mono one is noticed.
        facts = {"color_format": "RGB24"} if self.role == "color" else {}
        frames = self._file.decode(as_gray=self._is_deep, keep_depth=self._is_deep)
        return (Loaded(frame.data, facts) for frame in frames)

    def __iter__(self) -> Iterator[Frame]:
        return self._file.decode(as_gray=self._is_gray, keep_depth=self._is_deep)


def check_same_frames(mono: FolderSource, color: FolderSource) -> None:
    """Folders pair in order, so one missing file would mispair all that follow it."""
    names = [{path.stem for path in source.paths} for source in (mono, color)]
    if names[0] & names[1] and names[0] != names[1]:
        lonely = min(names[0] ^ names[1])
        raise SourceError(f"{(color if lonely in names[0] else mono).path} has no frame {lonely!r}.")
    if mono.count != color.count:
        raise SourceError(f"the mono folder holds {mono.count} frames, but the colour folder {color.count}.")


def check_lasts_as_long(source: StoredSource, partner: StoredSource) -> None:
    """Raises if `source` ends well before `partner`. Frames are compared by time if both have it, or else in order."""
    times, partner_times = source.timestamps, partner.timestamps
    if times and partner_times:
        end = max(times) + 0.5 / (source.rate or math.inf)
        left_over = sum(time > end for time in partner_times)
    else:
        left_over = partner.count - source.count
    if left_over > min(max(SPARE_SHARE * partner.count, LEAST_SPARE_FRAMES), MOST_SPARE_FRAMES):
        raise SourceError(
            f"{source.path} ends after {source.count} frames, but {partner.path} has {left_over} more. Is it cut off?"
        )
