"""Where results go: numbered images, a video file, a URL or a GStreamer pipeline."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from duolens.runtime.errors import DuolensError
from duolens.runtime.io.sinks.gstreamer import GStreamerSink
from duolens.runtime.io.sinks.image_files import NUMBER, ImageSink
from duolens.runtime.io.sinks.sink import DEFAULT_RATE, Sink, Video
from duolens.runtime.io.sinks.url import UrlSink
from duolens.runtime.io.sinks.video_file import CONTAINERS, VideoFileSink
from duolens.runtime.pixels.formats import parse_format
from duolens.runtime.rig.rig import Rig

ENCODER_FORMAT = parse_format("NV12")


class Producer(Protocol):
    """What a sink needs to know of a `Pipeline`."""

    rig: Rig
    output_format: str


def open_sink(
    location: str | Path,
    pipeline: Producer,
    rate: float = DEFAULT_RATE,
    *,
    live: bool = False,
    names: Sequence[str] | None = None,
    count: int | None = None,
) -> Sink:
    """A sink for `pipeline`'s results: a folder, a pattern, a video file, a URL, or a GStreamer pipeline.

    `rate` times frames that have no timestamps. With `live`, Ctrl-C is a normal end, and a URL is not paced. In a
    folder, frames take `names`; with those or their `count`, they may replace the frames of an earlier run.
    """
    if not rate > 0:
        raise DuolensError(f"rate must be a number of frames per second, not {rate}.")
    rig = pipeline.rig
    video = Video(parse_format(pipeline.output_format), rig.yuv_matrix, rig.yuv_range, rate, live)
    if _is_pipeline(location):
        return GStreamerSink(str(location), video)
    if _is_url(location):
        return UrlSink(str(location), video)
    if _is_video_file(location):
        return VideoFileSink(Path(location), video)
    return ImageSink(Path(location), video, names, count)


def is_on_disk(location: str | Path) -> bool:
    return not (_is_pipeline(location) or _is_url(location))


def takes_many_frames(location: str | Path) -> bool:
    path = Path(location)
    is_folder_or_pattern = not path.suffix or bool(NUMBER.search(path.name))
    return not is_on_disk(location) or _is_video_file(location) or is_folder_or_pattern or path.is_dir()


def best_format(location: str | Path, rig: Rig) -> str:
    """The output format that the sink at `location` takes most directly."""
    is_encoded = _is_video_file(location) or not is_on_disk(location)
    fits = all(ENCODER_FORMAT.fits(camera.width, camera.height) for camera in (rig.mono, rig.color))
    return ENCODER_FORMAT.name if is_encoded and fits else "RGB24"


def _is_pipeline(location: str | Path) -> bool:
    return isinstance(location, str) and bool(re.search(r"^\s*appsrc\b.*!|\s!\s", location, re.DOTALL))


def _is_url(location: str | Path) -> bool:
    return isinstance(location, str) and bool(re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]+://", location))


def _is_video_file(location: str | Path) -> bool:
    return Path(location).suffix.lower() in CONTAINERS
