"""H.264 through FFmpeg, for files and URLs alike."""

from __future__ import annotations

from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from duolens.runtime.io.sinks.sink import Video

TICKS_PER_SECOND = 90_000
KEYFRAME_SECONDS = 2  # a viewer who joins a stream waits for a keyframe
# With zerolatency no frame waits inside the encoder, where a kill would lose it.
X264_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": "17"}
# FFmpeg's names and codes.
PIXEL_FORMATS = {"RGB24": "rgb24", "BGR24": "bgr24", "RGBA32": "rgba", "NV12": "nv12"}
COLOR_SPACES = {"bt709": 1, "bt601": 6}
COLOR_RANGES = {"limited": 1, "full": 2}


class Encoder:
    """Its methods raise FFmpeg's own errors. `target` is opened at the first frame, which gives the size."""

    def __init__(self, target: str, container: str, options: dict[str, str], video: Video) -> None:
        import av

        self._av, self._video = av, video
        self._container = av.open(target, "w", container, container_options={"flush_packets": "1", **options})
        self._stream: Any = None

    def write(self, image: np.ndarray, seconds: float) -> None:
        layout = self._video.format
        if layout.kind == "rgb":  # H.264 needs even sides
            image = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
        frame = self._av.VideoFrame.from_ndarray(image, PIXEL_FORMATS[layout.name])
        if self._stream is None:
            self._add_stream(frame.width, frame.height)
        codec = self._stream.codec_context
        if layout.kind == "yuv":
            frame.colorspace, frame.color_range = codec.colorspace, codec.color_range
        frame.pts, frame.time_base = round(seconds * TICKS_PER_SECOND), codec.time_base
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode())
        self._container.close()

    def abandon(self) -> None:
        """Let go after an error, which closing would only repeat."""
        with suppress(self._av.FFmpegError):
            self._container.close()

    def _add_stream(self, width: int, height: int) -> None:
        video = self._video
        self._stream = self._container.add_stream("libx264", Fraction(video.rate).limit_denominator(1001), X264_OPTIONS)
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "nv12"
        codec.time_base, codec.gop_size = Fraction(1, TICKS_PER_SECOND), max(1, round(KEYFRAME_SECONDS * video.rate))
        is_yuv = video.format.kind == "yuv"  # otherwise FFmpeg converts, to its own defaults
        codec.colorspace = COLOR_SPACES[video.yuv_matrix if is_yuv else "bt601"]
        codec.color_range = COLOR_RANGES[video.yuv_range if is_yuv else "limited"]
