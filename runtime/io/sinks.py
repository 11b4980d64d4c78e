"""Writes results as a video or as numbered images."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from duolens.runtime.errors import DuolensError, unknown
from duolens.runtime.files import atomic
from duolens.runtime.io.images import IMAGE_SUFFIXES, check_image_suffix, write_image
from duolens.runtime.pixels.frames import Result
from duolens.runtime.rig.rig import Rig

VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
TICKS_PER_SECOND = 90_000
Write = Callable[[Result], None]
_NUMBER = re.compile(r"%(0?\d?)d")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def image_sink(path: Path, names: list[str] | None = None) -> Iterator[Write]:
    """`path` is a folder, or a pattern such as out/%04d.jpg. In a folder, frames keep `names` if there are any."""
    numbered = _NUMBER.search(path.name)
    if numbered:
        check_image_suffix(path)
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        raise DuolensError(f"{path} can hold one frame only. Give a folder, a video, or a pattern such as %04d.png.")
    elif path.suffix and not path.is_dir():
        raise DuolensError(f"cannot write {path}: " + unknown("video type", path.suffix, VIDEO_SUFFIXES))
    count = 0

    def write(result: Result) -> None:
        nonlocal count
        if numbered:
            target = path.with_name(path.name.replace(numbered[0], f"{count:{numbered[1]}d}"))
        else:
            target = path / f"{names[count] if names else f'{count:06d}'}.png"
        write_image(target, result.image)
        count += 1

    yield write


def video_format(rig: Rig) -> str:
    """The output format that a video takes most directly."""
    return "RGB24" if rig.width % 2 or rig.height % 2 else "NV12"


@contextmanager
def video_sink(path: Path, rig: Rig, rate: float) -> Iterator[Write]:
    """H.264. However the block ends, the frames written so far become a file that plays."""
    import av

    interruption: BaseException | None = None
    start: float | None = None
    last_tick, count = -TICKS_PER_SECOND, 0
    with atomic(path) as partial:
        try:
            with av.open(str(partial), "w") as container:
                options = {"preset": "veryfast", "crf": "17"}
                video = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), options)
                video.width, video.height = rig.width + rig.width % 2, rig.height + rig.height % 2
                codec, direct = video.codec_context, video_format(rig) == "NV12"
                video.pix_fmt, codec.time_base = "nv12", Fraction(1, TICKS_PER_SECOND)
                codec.colorspace = 1 if direct and rig.yuv_matrix == "bt709" else 6  # FFmpeg's codes
                codec.color_range = 2 if direct and rig.yuv_range == "full" else 1

                def write(result: Result) -> None:
                    nonlocal start, last_tick, count
                    image = result.image
                    if not direct:  # H.264 needs even sides
                        image = np.pad(image, ((0, rig.height % 2), (0, rig.width % 2), (0, 0)), "edge")
                    frame = av.VideoFrame.from_ndarray(image, "nv12" if direct else "rgb24")
                    if direct:
                        frame.colorspace, frame.color_range = codec.colorspace, codec.color_range
                    seconds = count / rate if result.timestamp is None else result.timestamp
                    start = seconds if start is None else start
                    last_tick = max(last_tick + TICKS_PER_SECOND // 1000, round((seconds - start) * TICKS_PER_SECOND))
                    frame.pts, frame.time_base = last_tick, codec.time_base
                    container.mux(video.encode(frame))
                    count += 1

                try:
                    yield write
                except BaseException as error:
                    if not count:
                        raise
                    interruption = error
                if not count:
                    raise DuolensError(f"no frame arrived, so {path} was not written.")
                container.mux(video.encode())
        except av.FFmpegError as error:
            raise DuolensError(f"cannot write {path}: {error.strerror}.") from error
    if interruption:
        raise interruption
