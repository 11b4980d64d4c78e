"""Pushes results into a GStreamer pipeline, which is how a Jetson reaches its hardware encoder."""

from __future__ import annotations

import re
import time
from fractions import Fraction

import numpy as np

from duolens.runtime.errors import DuolensError
from duolens.runtime.io.gstreamer import FORMAT_NAMES, load_gstreamer
from duolens.runtime.io.sinks import sink
from duolens.runtime.io.sinks.sink import Sink, Video

QUEUED_FRAMES = 4
ROW_ALIGNMENT = 4  # GStreamer pads rows to this many bytes
POLL_SECONDS = 0.005
# Only limited range has names. The numbers are range, matrix, transfer and primaries.
COLORIMETRY = {
    ("bt601", "limited"): "bt601",
    ("bt709", "limited"): "bt709",
    ("bt601", "full"): "1:4:16:4",
    ("bt709", "full"): "1:3:5:1",
}


class GStreamerSink(Sink):
    """`description` is a gst-launch pipeline. The `appsrc` at its start may be left out."""

    def __init__(self, description: str, video: Video) -> None:
        super().__init__(video)
        self._gst, _, glib = load_gstreamer()
        whole = description if re.match(r"\s*appsrc\b", description) else f"appsrc ! {description}"
        try:
            self._pipeline = self._gst.parse_launch_full(whole, None, self._gst.ParseFlags.FATAL_ERRORS)
        except glib.Error as error:
            raise DuolensError(f"GStreamer cannot build {description!r}: {error.message}.") from error
        elements = [self._pipeline.get_child_by_index(index) for index in range(self._pipeline.get_children_count())]
        self._source = next(element for element in elements if element.get_factory().get_name() == "appsrc")
        if not any(element.flags & self._gst.ElementFlags.SINK for element in elements):
            raise DuolensError(f"{description!r} ends in no sink. Add one, such as `filesink location=out.mkv`.")
        self._source.set_property("format", self._gst.Format.TIME)
        self._source.set_property("block", False)
        self._is_running = False

    def _write(self, image: np.ndarray, seconds: float) -> None:
        gst = self._gst
        if not self.count:
            self._start(image)
        rows = image.reshape(len(image), -1)
        if padding := -rows.shape[1] % ROW_ALIGNMENT:
            rows = np.pad(rows, ((0, 0), (0, padding)))
        # A blocking appsrc would wait for ever after an error downstream, so we wait here and watch the bus.
        deadline = time.monotonic() + sink.TIMEOUT + sink.LONGEST_PAUSE
        while self._source.get_property("current-level-bytes") >= QUEUED_FRAMES * rows.nbytes:
            self._watch(POLL_SECONDS, deadline)
        buffer = gst.Buffer.new_wrapped(rows.tobytes())
        buffer.pts, buffer.duration = round(seconds * gst.SECOND), round(gst.SECOND / self._video.rate)
        flow = self._source.emit("push-buffer", buffer)
        if self._watch(0) or flow != gst.FlowReturn.OK:
            raise self._failure("it takes no more frames")

    def _close(self, complete: bool) -> None:
        try:
            if self._is_running:  # a muxer writes its index only when the end of the stream has reached it
                self._source.emit("end-of-stream")
                deadline = time.monotonic() + sink.TIMEOUT + sink.LONGEST_PAUSE
                while not self._watch(POLL_SECONDS, deadline):
                    pass
        finally:
            self._pipeline.set_state(self._gst.State.NULL)

    def _start(self, image: np.ndarray) -> None:
        """Not before the first frame, so that a run which fails at once does not empty a `filesink`'s file."""
        video, (width, height) = self._video, self._video.size_of(image)
        rate = Fraction(video.rate).limit_denominator(1001)
        caps = (
            f"video/x-raw,format={FORMAT_NAMES.get(video.format.name, video.format.name)},width={width},"
            f"height={height},framerate={rate.numerator}/{rate.denominator},pixel-aspect-ratio=1/1"
        )
        if video.format.kind == "yuv":
            caps += f",colorimetry=(string){COLORIMETRY[video.yuv_matrix, video.yuv_range]}"
        self._source.set_property("caps", self._gst.Caps.from_string(caps))
        self._is_running = True
        if self._pipeline.set_state(self._gst.State.PLAYING) == self._gst.StateChangeReturn.FAILURE:
            self._watch(0)
            raise self._failure("it did not start")

    def _watch(self, seconds: float, deadline: float = float("inf")) -> bool:
        """Wait up to `seconds` for news. Raises the pipeline's error, and is true once the pipeline has ended."""
        kinds = self._gst.MessageType
        message = self._pipeline.get_bus().timed_pop_filtered(int(seconds * self._gst.SECOND), kinds.ERROR | kinds.EOS)
        if message and message.type == kinds.ERROR:
            error, details = message.parse_error()
            if "not-negotiated" in (details or ""):
                raise self._failure(f"it does not take {self._video.format.name}; try videoconvert after appsrc")
            raise self._failure(f"{message.src.get_name()}: {error.message.rstrip('.')}")
        if not message and time.monotonic() > deadline:
            raise self._failure("it has stalled")
        return message is not None

    def _failure(self, cause: str) -> DuolensError:
        self._is_running = False
        return DuolensError(f"the GStreamer output failed: {cause}.")
