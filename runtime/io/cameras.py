"""Live cameras. Each gives frames with the rig's own stride, whatever the driver's is."""

from __future__ import annotations

import select
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from duolens.runtime.errors import SourceError, require
from duolens.runtime.io import tegra
from duolens.runtime.io.gstreamer import FORMAT_NAMES, load_gstreamer
from duolens.runtime.pixels.formats import FORMATS, parse_format
from duolens.runtime.pixels.frames import Frame
from duolens.runtime.pixels.rows import strided_rows
from duolens.runtime.rig.rig import Camera
from duolens.runtime.stream.feed import IDLE

POLL_SECONDS = 0.1
V4L2_BUFFERS = 4
DEEP_BAYER_SINCE = (1, 24)  # the first GStreamer with Bayer of over 8 bits


def _rows(data: Any, camera: Camera, stride: int, offsets: Sequence[int] = ()) -> np.ndarray:
    """The frame's rows without padding. A short buffer gives none, to be counted as a bad frame."""
    rows = strided_rows(data, camera, stride, offsets)
    return np.empty(0, np.uint8) if rows is None else rows


class V4L2Source:
    live = True

    def __init__(self, path: str, camera: Camera) -> None:
        self.path, self.camera = path, camera

    def __iter__(self) -> Iterator[Any]:
        v4l2 = require("linuxpy.video.device", "a V4L2 camera", "V4L2 exists only on Linux.")
        try:
            with v4l2.Device(self.path) as device:
                is_tegra = device.info.driver == tegra.DRIVER
                if is_tegra:
                    for control, value in tegra.controls(self.camera.format.row_bytes(self.camera.width)).items():
                        v4l2.set_control(device, control, value)
                clock = tegra.Clock() if is_tegra else None
                capture = v4l2.VideoCapture(device, V4L2_BUFFERS)
                stride = self._set_format(capture)
                with capture:
                    while True:
                        if not select.select([device], [], [], POLL_SECONDS)[0]:
                            yield IDLE
                            continue
                        frame = capture.buffer.raw_read()
                        data = b"" if v4l2.BufferFlag.ERROR in frame.flags else frame.data
                        timestamp = clock.to_monotonic(frame.timestamp) if clock else frame.timestamp
                        yield Frame(_rows(data, self.camera, stride), timestamp)
        except (OSError, v4l2.V4L2Error) as error:
            raise SourceError(f"the camera {self.path} failed: {error}. Is it unplugged or in use?") from error

    def _set_format(self, capture: Any) -> int:
        """Returns the stride. A driver that lacks the format picks another, and reports no error."""
        camera = self.camera
        capture.set_format(camera.width, camera.height, camera.format.fourcc)
        given = capture.get_format()
        fourcc = given.pixel_format.to_bytes(4, "little").decode("latin-1")
        if (given.width, given.height, fourcc) == (camera.width, camera.height, camera.format.fourcc):
            return given.bytes_per_line
        known = next((layout for layout in FORMATS if layout.fourcc == fourcc), None)
        name = known.name if known else fourcc
        message = f"{self.path} cannot give {camera}; it offers {given.width}x{given.height} {name}."
        if known and known.kind == "bayer" and camera.format.kind == "gray" and fourcc != camera.format.fourcc:
            message += f" A Jetson calls a mono sensor's frames Bayer: if this is one, set mono_format to {name}."
        raise SourceError(message)


class GStreamerSource:
    """`description` is a gst-launch pipeline without its sink. It must be able to give the rig's size and format."""

    def __init__(self, description: str, camera: Camera) -> None:
        self.camera = camera
        self._layout = parse_format(camera.format.name)  # as the driver calls it, which may be Bayer for a mono sensor
        self._gst, self._video, glib = load_gstreamer()
        try:
            self._pipeline = self._gst.parse_launch(f"{description} ! {self._caps()} ! appsink name=duolens")
        except glib.Error as error:
            raise SourceError(f"GStreamer cannot build {description!r}: {error.message}.") from error
        self._sink = self._pipeline.get_by_name("duolens")
        self._sink.set_property("sync", False)
        self._sink.set_property("max-buffers", 2)
        self.live = self._pipeline.set_state(self._gst.State.PAUSED) == self._gst.StateChangeReturn.NO_PREROLL
        self._pipeline.set_state(self._gst.State.NULL)

    def _caps(self) -> str:
        layout, size = self._layout, f"width={self.camera.width},height={self.camera.height}"
        way_out = "Give the V4L2 device itself as the source, such as /dev/video0."
        if layout.packed:
            raise SourceError(f"GStreamer has no packed format like {layout.name}. {way_out}")
        if layout.kind == "bayer":
            if layout.bits > 8 and tuple(self._gst.version()) < DEEP_BAYER_SINCE:
                raise SourceError(f"{self._gst.version_string()} has only 8-bit Bayer, not {layout.name}. {way_out}")
            depth = f"{layout.bits}le" if layout.bits > 8 else ""
            return f"video/x-bayer,format={layout.order.lower()}{depth},{size}"
        name = "GRAY16_LE" if layout.bits > 8 else FORMAT_NAMES.get(layout.name, layout.name)
        return f"video/x-raw,format={name},{size}"

    def __iter__(self) -> Iterator[Any]:
        gst, pipeline = self._gst, self._pipeline
        pipeline.use_clock(gst.SystemClock.obtain())
        pipeline.set_state(gst.State.PLAYING)
        try:
            while True:
                sample = self._sink.emit("try-pull-sample", int(POLL_SECONDS * gst.SECOND))
                if sample:
                    yield self._frame(sample)
                elif message := pipeline.get_bus().pop_filtered(gst.MessageType.ERROR):
                    raise SourceError(f"the GStreamer pipeline failed: {message.parse_error()[0].message}")
                elif self._sink.get_property("eos"):
                    return
                else:
                    yield IDLE
        finally:
            pipeline.set_state(gst.State.NULL)

    def _frame(self, sample: Any) -> Frame:
        buffer, camera = sample.get_buffer(), self.camera
        data = buffer.extract_dup(0, buffer.get_size())
        if self._layout.kind == "bayer":
            rows = _rows(data, camera, len(data) // camera.height)
        else:
            layout = self._video.buffer_get_video_meta(buffer) or self._video.VideoInfo.new_from_caps(sample.get_caps())
            rows = _rows(data, camera, layout.stride[0], layout.offset)
        if buffer.pts == self._gst.CLOCK_TIME_NONE:
            return Frame(rows)
        # Each pipeline counts from its own start, so live ones are put on the clock that they share.
        return Frame(rows, (buffer.pts + (self._pipeline.get_base_time() if self.live else 0)) / self._gst.SECOND)
