import os
import platform
import sys
import time
from itertools import islice

import numpy as np
import pytest

from duolens import Frame, Pipeline, Rig, SourceError, open_source
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.io import tegra

DEVICE = os.devnull  # a character device, as a camera is


@pytest.fixture
def fake_v4l2():
    return pytest.importorskip("fake_v4l2", reason="V4L2 exists only on Linux")


def test_v4l2_uses_the_drivers_stride_and_timestamps(fake_v4l2, monkeypatch, view, truth, shot):
    driver = fake_v4l2.Driver(monkeypatch, shot.mono, 296, "GREY")
    with Pipeline(shot.rig, view=view) as pipeline:
        stream = pipeline.stream(open_source(DEVICE, "mono", shot.rig), [shot.color] * 9)
        results = [next(stream) for _ in range(3)]
        with pytest.raises(SourceError, match="unplugged"):
            next(stream)
    assert results[1].timestamp == pytest.approx(driver.exposures[1], abs=1e-5)
    assert psnr(results[2].image, truth) > 30


def test_v4l2_refuses_a_mode_that_the_driver_changed(fake_v4l2, monkeypatch, shot):
    fake_v4l2.Driver(monkeypatch, shot.mono, 296, "GREY")
    with pytest.raises(SourceError, match="offers 296x200 GREY"):
        next(iter(open_source(DEVICE, "mono", Rig(640, 480))))


@pytest.fixture
def jetson(fake_v4l2, monkeypatch, tmp_path, shot):
    """A 10-bit mono sensor, with rows of 592 bytes, on a Jetson that Argus has used."""
    monkeypatch.setattr(tegra, "CLOCK_OFFSET", tmp_path / "offset_ns")
    tegra.CLOCK_OFFSET.write_text(f"{fake_v4l2.TEGRA_CLOCK_LEAD * 10**9}\n")
    words = np.round(shot.mono / 255 * 1023).astype("<u2") << 6
    return fake_v4l2.TegraDriver(monkeypatch, words.view(np.uint8), 296, "RG10")


def test_a_jetsons_mono_camera_pairs_with_frames_on_the_system_clock(jetson, view, truth, shot):
    rig = Rig(296, 200, mono_format="SRGGB10", mono_shift=6)
    color = [Frame(shot.color, exposure) for exposure in jetson.exposures]
    mono = open_source(DEVICE, "mono", rig)
    with Pipeline(rig, view=view) as pipeline, pipeline.stream(mono, color, live=False) as stream:
        results = list(islice(stream, 2))
    assert [result.timestamp for result in results] == pytest.approx(jetson.exposures[:2], abs=1e-3)
    assert results[1].fused and psnr(results[1].image, truth) > 30


def test_a_mono_sensor_that_announces_bayer_is_explained(jetson):
    with pytest.raises(SourceError, match="set mono_format to SRGGB10"):
        next(iter(open_source(DEVICE, "mono", Rig(296, 200, mono_format="Y10"))))


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "aarch64"), reason="this is not Linux on Arm")
def test_a_jetsons_clock_is_read_from_the_processor_where_the_kernel_has_no_offset(monkeypatch, tmp_path):
    from duolens.runtime.io.arm_counter import counter_seconds

    monkeypatch.setattr(tegra, "CLOCK_OFFSET", tmp_path / "missing")
    clock = tegra.Clock()
    before, stamp, after = time.monotonic(), counter_seconds(), time.monotonic()
    time.sleep(0.2)  # a counter read in the wrong unit would run away meanwhile
    assert before - 0.01 < clock.to_monotonic(stamp) < after + 0.01


@pytest.fixture
def gstreamer():
    pytest.importorskip("gi", reason="GStreamer's Python bindings are not installed")


@pytest.mark.parametrize("layout", ["RGB24", "NV12", "YUYV", "SRGGB8"])
def test_gstreamer_pipelines(gstreamer, view, layout):
    rig = Rig(98, 66, layout)  # GStreamer pads rows of this width
    source = "videotestsrc pattern=solid-color foreground-color=0xffc06030 num-buffers=4 ! queue"
    with Pipeline(rig, view=view, gate=False) as pipeline:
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


def test_gstreamer_gives_a_mono_sensor_that_is_called_bayer(gstreamer):
    rig = Rig(98, 66, mono_format="SRGGB8")
    source = open_source("videotestsrc pattern=white num-buffers=1 ! capsfilter caps=video/x-bayer", "mono", rig)
    (frame,) = (item for item in source if isinstance(item, Frame))
    assert frame.data.shape == (66, 98) and frame.data.min() == 255


@pytest.mark.parametrize("layout", ["SRGGB10", "SRGGB10P"])
def test_raw_formats_that_gstreamer_lacks_name_the_way_out(gstreamer, monkeypatch, layout):
    open_source("videotestsrc ! queue", "mono", Rig(64, 64))
    monkeypatch.setattr(sys.modules["gi.repository.Gst"], "version", lambda: (1, 20, 3, 0))  # JetPack 6's
    with pytest.raises(SourceError, match=f"{layout}.*/dev/video0"):
        open_source("videotestsrc ! queue", "color", Rig(64, 64, layout))
