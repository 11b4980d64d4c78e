import itertools
import threading
import time

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duolens
from duolens import Feed, Frame, FrameError, Pipeline, Rig, SourceError
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.io.images import read_image, write_image
from duolens.runtime.stream.gate import RECOVERY_FRAMES

MONO, COLOR = np.full((64, 64), 120, np.uint8), np.full((64, 64, 3), 120, np.uint8)


@pytest.fixture(scope="module")
def tiny():
    with Pipeline(Rig(64, 64), gate=False) as pipeline:
        yield pipeline


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("duolens-r", "duolens-s"))]


def assert_accounted(stats):
    assert stats.received == 2 * stats.delivered + sum(stats.dropped.values())


def tinted(index):
    """A colour frame that carries its number through fusion."""
    return np.full((64, 64, 3), (120, 120, 20 + 10 * index), np.uint8)


@given(st.sets(st.integers(4, 19), max_size=5), st.sets(st.integers(4, 19), max_size=5), st.integers(0, 99))
def test_jitter_drift_and_drops_never_mispair(tiny, lost_mono, lost_color, seed):
    jitter = np.random.default_rng(seed).uniform(-0.003, 0.003, (2, 20))
    monos = [Frame(MONO, index / 30 + jitter[0, index]) for index in range(20) if index not in lost_mono]
    colors = [Frame(tinted(index), index / 29.8 + jitter[1, index]) for index in range(20) if index not in lost_color]
    stream = tiny.stream(monos, colors)
    pairs = [
        (round(r.timestamp * 30), round((int(r.image[32, 32, 2]) - int(r.image[32, 32, 0]) + 100) / 10)) for r in stream
    ]
    assert pairs == [(index, index) for index in range(20) if index not in lost_mono | lost_color]
    assert_accounted(stream.stats)
    assert stream.stats.skew.p99 < 12 and stream.stats.latency["total"].p50 > 0


def test_files_lose_nothing_even_from_a_reused_buffer(tiny):
    def colors(buffer=COLOR.copy()):  # noqa: B008
        for index in range(20):
            buffer[:] = tinted(index)
            yield buffer

    blues = [int(result.image[32, 32, 2]) for result in tiny.stream([MONO] * 20, colors()) if not time.sleep(0.003)]
    assert len(blues) == 20 and (np.diff(blues) > 5).all()


def test_live_feeds_drop_their_oldest_frames(tiny):
    mono, color = Feed(), Feed()
    for index in range(10):
        mono.push(MONO, index / 30)
        color.push(COLOR, index / 30)
    mono.close()
    stream = tiny.stream(mono, color)
    assert [round(result.timestamp * 30) for result in stream] == [6, 7, 8, 9]
    assert stream.stats.dropped["overflow"] == 12
    assert_accounted(stream.stats)


def test_a_bad_frame_is_skipped_live_and_an_error_in_files(tiny):
    monos = [Frame(data, index) for index, data in enumerate([MONO, None, MONO])]
    colors = [Frame(COLOR, index) for index in range(3)]
    stream = tiny.stream(monos, colors, live=True)
    assert len(list(stream)) == 2 and stream.stats.dropped["bad frame"] == 2
    stream = tiny.stream(monos, colors)
    with pytest.raises(FrameError):
        list(stream)
    assert stream.stats.delivered == 1
    assert_accounted(stream.stats)


def test_a_sources_own_exception_follows_its_frames(tiny):
    def failing():
        yield from [MONO] * 3
        raise ZeroDivisionError

    stream = tiny.stream(failing(), itertools.repeat(COLOR))
    with pytest.raises(ZeroDivisionError):
        list(stream)
    assert stream.stats.delivered == 3


def test_a_stalled_camera_is_named(tiny):
    with pytest.raises(SourceError, match="colour source gave no frame"):
        list(tiny.stream(itertools.repeat(MONO), Feed(), stall_timeout=0.2))


def test_clocks_that_never_meet_are_named(tiny):
    with pytest.raises(SourceError, match="one clock"):
        list(tiny.stream([Frame(MONO, i) for i in range(9)], [Frame(COLOR, 500 + i) for i in range(9)]))


def test_break_closes_the_sources(tiny):
    closed = []

    def endless(frame):
        try:
            yield from itertools.repeat(frame)
        finally:
            closed.append(True)

    stream = tiny.stream(endless(MONO), endless(COLOR))
    for _ in stream:
        with pytest.raises(duolens.DuolensError, match="running stream"):
            tiny.stream([], [])
        break
    assert len(closed) == 2
    assert_accounted(stream.stats)


def test_closing_the_pipeline_from_another_thread_ends_the_loop():
    pipeline = Pipeline(Rig(64, 64))
    stream, closer = pipeline.stream(Feed(), Feed(), stall_timeout=None), threading.Timer(0.1, pipeline.close)
    closer.start()
    assert list(stream) == []
    closer.join()


def test_hysteresis_hides_every_ruined_frame_without_flicker(shot):
    good = [True, False, True, True, False, *[True] * (RECOVERY_FRAMES + 2)]
    with Pipeline(shot.rig) as pipeline:
        results = pipeline.stream([shot.mono // (1 if ok else 32) for ok in good], itertools.repeat(shot.color))
        assert [result.fused for result in results] == [True, *[False] * (4 + RECOVERY_FRAMES), True, True]


def decode(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.fixture
def folders(shot, tmp_path):
    for index in (1, 2, 10):
        write_image(tmp_path / "mono" / f"{index}.png", shot.mono)
        write_image(tmp_path / "color" / f"{index}.png", shot.color)
    return tmp_path / "mono", tmp_path / "color"


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_folders_become_a_video_and_videos_become_images(cli, shot, folders, tmp_path, name):
    assert cli("fuse", *folders, "-o", tmp_path / name).status == 0
    frames = decode(tmp_path / name)
    assert len(frames) == 3 and psnr(frames[2], shot.truth) > 27
    with av.open(str(tmp_path / "mono.mkv"), "w") as container:
        video = container.add_stream("ffv1", 30, width=296, height=200, pix_fmt="gray")
        for frame in [av.VideoFrame.from_ndarray(shot.mono, "gray") for _ in range(3)] + [None]:
            container.mux(video.encode(frame))
    assert cli("fuse", tmp_path / "mono.mkv", tmp_path / name, "-o", tmp_path / "again" / "%03d.png").status == 0
    assert psnr(read_image(tmp_path / "again" / "002.png"), shot.truth) > 28


def test_a_video_still_plays_after_a_bad_frame(cli, folders, tmp_path):
    (folders[0] / "10.png").write_bytes(b"cut")
    done = cli("fuse", *folders, "-o", tmp_path / "out.mp4")
    assert done.status == 2 and "10.png" in done.err and len(decode(tmp_path / "out.mp4")) == 2


def test_a_video_still_plays_after_ctrl_c(cli, folders, tmp_path, monkeypatch):
    deliver, calls = duolens.Stream._deliver, itertools.count()

    def interrupted(stream, job):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return deliver(stream, job)

    monkeypatch.setattr(duolens.Stream, "_deliver", interrupted)
    assert cli("fuse", *folders, "-o", tmp_path / "out.mp4").status == 130
    assert len(decode(tmp_path / "out.mp4")) == 2


def test_folders_keep_their_names_and_must_match(cli, folders, tmp_path):
    assert cli("fuse", *folders, "-o", tmp_path / "out").status == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"1.png", "2.png", "10.png"}
    assert "input too" in cli("fuse", *folders, "-o", folders[1]).err
    (folders[1] / "2.png").rename(folders[1] / "3.png")
    assert "no frame '2'" in cli("fuse", *folders, "-o", tmp_path / "other").err


def test_a_real_rig_becomes_a_video_without_fallbacks(cli, data, tmp_path):
    frames = data / "rigs" / "kitti" / "rectified"
    done = cli("fuse", frames / "mono", frames / "color", "-o", tmp_path / "kitti.mp4")
    assert "10 frames, 0 of them fallbacks" in done.out
    means = np.array([frame.mean((0, 1)) for frame in decode(tmp_path / "kitti.mp4")])
    camera = np.array([read_image(path).mean((0, 1)) for path in sorted((frames / "color").iterdir())])
    assert np.abs(np.diff(means - camera, axis=0)).max() < 2  # the flicker that docs/models.md states
