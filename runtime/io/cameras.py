"""Live cameras. Each gives frames with the rig's own stride, whatever the driver's is."""

from __future__ import annotations

import importlib
import select
from collections.abc import Iterator
from typing import Any

import numpy as np

from duolens.runtime.errors import SourceError, require
from duolens.runtime.pixels.frames import Frame
from duolens.runtime.rig.rig import Camera
from duolens.runtime.stream.feed import IDLE

POLL_SECONDS = 0.1
_GSTREAMER_FORMATS = {"GREY": "GRAY8", "RGB24": "RGB", "BGR24": "BGR", "YUYV": "YUY2"}


def _rows(data: Any, camera: Camera, stride: int, chroma_offset: int | None = None) -> np.ndarray:
    """The frame's rows without padding. A short buffer is passed on as it is, to be counted as a bad frame."""
    flat, width = np.frombuffer(data, np.uint8), camera.format.row_bytes(camera.width)
    planes = [(0, camera.height)]
    if camera.format.name == "NV12":
        planes.append((chroma_offset or stride * camera.height, camera.height // 2))
    if stride < width or flat.size < planes[-1][0] + stride * (planes[-1][1] - 1) + width:
        return flat[:0]
    views = [np.lib.stride_tricks.as_strided(flat[start:], (rows, width), (stride, 1)) for start, rows in planes]
    return views[0] if len(views) == 1 else np.concatenate(views)


class V4L2Source:
    live = True

    def __init__(self, path: str, camera: Camera) -> None:
        self.path, self.camera = path, camera

    def __iter__(self) -> Iterator[Any]:
        v4l2, camera = require("linuxpy.video.device", "a V4L2 camera", "V4L2 exists only on Linux."), self.camera
        fourcc = int.from_bytes(camera.format.fourcc.encode(), "little")
        try:
            with v4l2.Device(self.path) as device:
                capture = v4l2.VideoCapture(device, 4)
                capture.set_format(camera.width, camera.height, camera.format.fourcc)
                given = capture.get_format()
                if (given.width, given.height, given.pixel_format) != (camera.width, camera.height, fourcc):
                    offered = f"{given.width}x{given.height} {given.pixel_format.name}"
                    raise SourceError(f"{self.path} cannot give {camera}; it offers {offered}.")
                with capture:
                    while True:
                        if not select.select([device], [], [], POLL_SECONDS)[0]:
                            yield IDLE
                            continue
                        frame = capture.buffer.raw_read()
                        data = b"" if v4l2.BufferFlag.ERROR in frame.flags else frame.data
                        yield Frame(_rows(data, camera, given.bytes_per_line), frame.timestamp)
        except (OSError, v4l2.V4L2Error) as error:
            raise SourceError(f"the camera {self.path} failed: {error}. Is it unplugged or in use?") from error


class GStreamerSource:
    """`description` is a gst-launch pipeline without its sink. It must be able to give the rig's size and format."""

    def __init__(self, description: str, camera: Camera) -> None:
        self.camera = camera
        gi = require("gi", "a GStreamer source", "Install python3-gi and gir1.2-gst-plugins-base-1.0.")
        try:
            gi.require_versions({"Gst": "1.0", "GstVideo": "1.0"})
        except ValueError as error:
            raise SourceError(f"GStreamer did not load ({error}). Install gir1.2-gst-plugins-base-1.0.") from error
        self._gst, self._video, glib = (
            importlib.import_module(f"gi.repository.{name}") for name in ("Gst", "GstVideo", "GLib")
        )
        self._gst.init(None)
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
        layout, size = self.camera.format, f"width={self.camera.width},height={self.camera.height}"
        if layout.packed:
            raise SourceError(f"GStreamer has no packed format like {layout.name}. Read the V4L2 device directly.")
        if layout.kind == "bayer":
            return f"video/x-bayer,format={layout.order.lower()}{f'{layout.bits}le' * (layout.bits > 8)},{size}"
        name = "GRAY16_LE" if layout.bits > 8 else _GSTREAMER_FORMATS.get(layout.name, layout.name)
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
        if camera.format.kind == "bayer":
            rows = _rows(data, camera, len(data) // camera.height)
        else:
            layout = self._video.buffer_get_video_meta(buffer) or self._video.VideoInfo.new_from_caps(sample.get_caps())
            rows = _rows(data, camera, layout.stride[0], layout.offset[1])
        if buffer.pts == self._gst.CLOCK_TIME_NONE:
            return Frame(rows)
        # Each pipeline counts from its own start, so live ones are put on the clock that they share.
        return Frame(rows, (buffer.pts + (self._pipeline.get_base_time() if self.live else 0)) / self._gst.SECOND)
