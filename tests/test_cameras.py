import os
from itertools import islice
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from duolens import Pipeline, Rig, SourceError, open_source
from duolens.calibration.evaluation.metrics import psnr


@pytest.fixture
def v4l2(monkeypatch, shot):
    """A driver that pads rows, behind mocks with linuxpy's real signatures. It is unplugged after three frames."""
    api = pytest.importorskip("linuxpy.video.device")
    ready, writer = os.pipe()
    os.write(writer, b"x")
    data = np.pad(shot.mono, ((0, 0), (0, 24))).tobytes()
    frames = [SimpleNamespace(data=data, flags=api.BufferFlag(0), timestamp=7 + index / 30) for index in range(3)]
    device, capture = mock.create_autospec(api.Device), mock.create_autospec(api.VideoCapture)
    device.return_value.__enter__.return_value = ready
    for made in (device, capture):
        made.return_value.__exit__.return_value = False
    capture.return_value.get_format.return_value = api.Format(296, 200, api.PixelFormat.GREY, len(data), 320)
    capture.return_value.buffer = mock.create_autospec(api.MemoryMap, instance=True)
    capture.return_value.buffer.raw_read.side_effect = [*frames, OSError(19, "No such device")]
    monkeypatch.setattr(api, "Device", device)
    monkeypatch.setattr(api, "VideoCapture", capture)
    yield
    os.close(ready)
    os.close(writer)


def test_v4l2_uses_the_drivers_stride_and_timestamps(v4l2, shot):
    with Pipeline(shot.rig) as pipeline:
        stream = pipeline.stream(open_source(os.devnull, "mono", shot.rig), [shot.color] * 9)
        results = [next(stream) for _ in range(3)]
        with pytest.raises(SourceError, match="unplugged"):
            next(stream)
    assert results[1].timestamp == 7 + 1 / 30 and psnr(results[2].image, shot.truth) > 30


def test_v4l2_refuses_a_mode_that_the_driver_changed(v4l2):
    with pytest.raises(SourceError, match="offers 296x200 GREY"):
        next(iter(open_source(os.devnull, "mono", Rig(640, 480))))


@pytest.fixture
def gstreamer():
    pytest.importorskip("gi", reason="GStreamer's Python bindings are not installed")


@pytest.mark.parametrize("layout", ["RGB24", "NV12", "YUYV", "SRGGB8"])
def test_gstreamer_pipelines(gstreamer, layout):
    rig = Rig(98, 66, layout)  # GStreamer pads rows of this width
    source = "videotestsrc pattern=solid-color foreground-color=0xffc06030 num-buffers=4 ! queue"
    with Pipeline(rig, gate=False) as pipeline:
        results = list(pipeline.stream(open_source(source, "mono", rig), open_source(source, "color", rig)))
    assert [round(result.timestamp * 30) for result in results] == [0, 1, 2, 3]
    assert np.abs(results[3].image[8:-8, 8:-8] - np.array([0xC0, 0x60, 0x30])).max() < 8


def test_live_gstreamer_pipelines_share_a_clock(gstreamer):
    rig = Rig(64, 64)
    sources = [open_source("videotestsrc is-live=true ! queue", role, rig) for role in ("mono", "color")]
    with Pipeline(rig) as pipeline, pipeline.stream(*sources) as stream:
        assert sources[0].live and len(list(islice(stream, 5))) == 5


def test_gstreamer_errors_are_named(gstreamer, shot, tmp_path):
    with pytest.raises(SourceError, match="nosuchsrc"):
        open_source("nosuchsrc ! queue", "mono", shot.rig)
    with pytest.raises(SourceError, match="failed"):
        list(open_source(f"filesrc location={tmp_path}/missing ! decodebin ! videoconvert", "mono", shot.rig))
