import itertools
import os
import signal
import subprocess
import sys
from dataclasses import replace

import av
import numpy as np
import pytest

import duolens
from duolens import Rig
from duolens.calibration.evaluation.captures import find_scenes, load_captures
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.io.images import read_image, write_image
from duolens.runtime.io.sinks import Sink
from duolens.runtime.pixels.frames import byte_rows
from duolens.sample import raw_sample
from duolens.weights import find_weights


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
def test_folders_become_a_video_and_videos_become_images(cli, view, truth, shot, folders, tmp_path, name):
    assert cli("fuse", *folders, "--view", view, "-o", tmp_path / name).status == 0
    frames = decode(tmp_path / name)
    assert len(frames) == 3 and psnr(frames[2], truth) > 27
    with av.open(str(tmp_path / "mono.mkv"), "w") as container:
        video = container.add_stream("ffv1", 30, width=296, height=200, pix_fmt="gray")
        for frame in [av.VideoFrame.from_ndarray(shot.mono, "gray") for _ in range(3)] + [None]:
            container.mux(video.encode(frame))
    videos = tmp_path / "mono.mkv", tmp_path / name
    assert cli("fuse", *videos, "--view", view, "-o", tmp_path / "again" / "%03d.png").status == 0
    assert psnr(read_image(tmp_path / "again" / "002.png"), truth) > 28


@pytest.mark.parametrize("command", ["fuse", "stream"])
def test_the_options_reach_a_clip(cli, tmp_path, command):
    shots = [raw_sample((148, 100), frame=frame) for frame in range(3)]
    monos, colors = [shot.mono for shot in shots], [shot.color for shot in shots]
    shots[0].rig.save(tmp_path / "rig.yaml")
    for name, frames in (("mono", monos), ("color", colors)):
        for index, frame in enumerate(frames):
            write_image(tmp_path / name / f"{index}.png", frame)
    run = command, tmp_path / "mono", tmp_path / "color", "--rig", tmp_path / "rig.yaml", "-o", tmp_path / "out"
    images = []
    with duolens.Pipeline(replace(shots[0].rig, white_balance=(1, 1, 2)), exposure=-1) as pipeline:
        for temporal, flags in ((True, []), (False, ["--no-temporal"])):
            assert cli(*run, "--exposure", -1, "--white-balance", "1,1,2", *flags).status == 0
            images.append(read_image(tmp_path / "out" / "2.png"))
            assert np.array_equal(images[-1], list(pipeline.stream(monos, colors, temporal=temporal))[2].image)
    assert not np.array_equal(*images)


def test_a_video_still_plays_after_a_bad_frame(cli, folders, tmp_path):
    (folders[0] / "10.png").write_bytes(b"cut")
    done = cli("fuse", *folders, "-o", tmp_path / "out.mp4")
    assert done.status == 2 and "10.png" in done.err and len(decode(tmp_path / "out.mp4")) == 2


def test_a_video_still_plays_after_ctrl_c(cli, folders, tmp_path, monkeypatch):
    def interrupted(sink, result, write=Sink.write):
        if sink.count == 2:
            raise KeyboardInterrupt
        write(sink, result)

    monkeypatch.setattr(Sink, "write", interrupted)
    assert cli("fuse", *folders, "-o", tmp_path / "out.mp4").status == 130
    assert len(decode(tmp_path / "out.mp4")) == 2


def test_folders_keep_their_names_and_must_match(cli, folders, tmp_path):
    assert cli("fuse", *folders, "-o", tmp_path / "out").status == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"1.png", "2.png", "10.png"}
    assert "input too" in cli("fuse", *folders, "-o", folders[1]).err
    (folders[1] / "2.png").rename(folders[1] / "3.png")
    assert "no frame '2'" in cli("fuse", *folders, "-o", tmp_path / "other").err


def encode(path, images, codec="ffv1", pixels=None):
    source = {2: "gray16le" if images[0].dtype == np.uint16 else "gray", 3: "rgb24"}[images[0].ndim]
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        height, width = images[0].shape[:2]
        pixels = pixels or {"rgb24": "bgr0"}.get(source, source)
        video = container.add_stream(codec, 30, width=width, height=height, pix_fmt=pixels)
        for frame in [*(av.VideoFrame.from_ndarray(image, source) for image in images), None]:
            container.mux(video.encode(frame))
    return path


def noise(count, *channels):
    return list(np.random.default_rng(0).integers(0, 255, (count, 64, 64, *channels), np.uint8))


@pytest.fixture
def small(tmp_path):
    """The options for frames of noise."""
    Rig(64, 64).save(tmp_path / "rig.yaml")
    return "--rig", tmp_path / "rig.yaml", "--no-gate"


@pytest.mark.parametrize(("suffix", "codec"), [(".mkv", "ffv1"), (".avi", "ffv1"), (".mp4", "libx264")])
def test_a_cut_video_keeps_its_frames_and_fails(cli, small, tmp_path, suffix, codec):
    mono = encode(tmp_path / f"mono{suffix}", noise(30), codec, "yuv420p")
    color = encode(tmp_path / "color.mkv", noise(30, 3))
    assert cli("fuse", mono, color, *small, "-o", tmp_path / "whole.mp4").status == 0
    os.truncate(mono, mono.stat().st_size // 2)
    done = cli("fuse", mono, color, *small, "-o", tmp_path / "out.mp4")
    assert done.status == 2 and f"{mono} is cut off" in done.err
    assert 10 <= len(decode(tmp_path / "out.mp4")) <= 15


def test_sound_that_outlasts_the_picture_is_no_cut(tmp_path):
    with av.open(str(tmp_path / "clip.mkv"), "w") as container:
        video = container.add_stream("ffv1", 30, width=64, height=64, pix_fmt="gray")
        audio = container.add_stream("pcm_s16le", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), "s16", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        for image in noise(5):
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(audio.encode(sound))
    assert len(list(duolens.open_source(tmp_path / "clip.mkv", "mono"))) == 5


@pytest.mark.parametrize(("monos", "colors", "short"), [(10, 30, "mono"), (30, 10, "color"), (29, 30, None)])
def test_a_video_much_shorter_than_its_partner_fails(cli, small, tmp_path, monos, colors, short):
    videos = encode(tmp_path / "mono.mkv", noise(monos)), encode(tmp_path / "color.mkv", noise(colors, 3))
    done = cli("fuse", *videos, *small, "-o", tmp_path / "out.mp4")
    assert len(decode(tmp_path / "out.mp4")) == min(monos, colors)
    assert done.status == (2 if short else 0) and (not short or f"{short}.mkv ends after 10 frames" in done.err)
    assert cli("stream", *videos, *small, "--frames", 10, "-o", tmp_path / "start.mp4").status == 0
    if short == "mono":
        assert cli("stream", *videos, *small, "--keep-unpaired", "-o", tmp_path / "all.mp4").status == 0
        assert len(decode(tmp_path / "all.mp4")) == 30


def test_only_a_run_that_succeeds_replaces_a_video(cli, folders, tmp_path):
    video = tmp_path / "out.mp4"
    video.write_bytes(b"earlier")
    last = (folders[0] / "10.png").read_bytes()
    (folders[0] / "10.png").write_bytes(b"cut")
    for kept in ("out.partial.mp4", "out.partial-2.mp4"):
        assert kept in cli("fuse", *folders, "-o", video).err
        assert video.read_bytes() == b"earlier" and len(decode(tmp_path / kept)) == 2
    (folders[0] / "10.png").write_bytes(last)
    assert cli("fuse", *folders, "-o", video).status == 0
    assert len(decode(video)) == 3 and len(list(tmp_path.glob("*.mp4"))) == 3


@pytest.mark.parametrize("name", ["out", "out/%03d.png"])
def test_the_frames_of_two_runs_never_mix(cli, folders, tmp_path, name):
    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").glob("*.png")}

    write_image(tmp_path / "out" / "notes.png", noise(1)[0])
    run = "fuse", *folders, "-o", tmp_path / name
    assert cli(*run).status == cli(*run).status == 0 and len(list((tmp_path / "out").iterdir())) == 4
    before = contents()
    write_image(folders[1] / "1.png", read_image(folders[1] / "1.png")[..., ::-1].copy())
    (folders[0] / "10.png").write_bytes(b"cut")
    assert cli(*run).status == 2 and contents() == before
    assert len(list((tmp_path / "out" / "frames.partial").iterdir())) == 2
    for folder in folders:
        (folder / "10.png").unlink()
    assert "would mix" in cli(*run).err and contents() == before


def test_an_input_under_another_name_is_not_overwritten(cli, small, tmp_path):
    videos = encode(tmp_path / "mono.mkv", noise(3)), encode(tmp_path / "color.mkv", noise(3, 3))
    os.link(videos[1], tmp_path / "link.mkv")
    assert "input too" in cli("fuse", *videos, *small, "-o", tmp_path / "link.mkv").err


@pytest.mark.parametrize(("side", "turn"), [("right", np.fliplr), ("top", lambda image: image.swapaxes(0, 1))])
def test_black_first_frames_do_not_decide_the_side(cli, view, shot, tmp_path, side, turn):
    for name, image in (("mono", shot.mono), ("color", shot.color)):
        for index in range(4):
            write_image(tmp_path / name / f"{index}.png", np.ascontiguousarray(turn(image)) * (index == 3))
    run = "fuse", tmp_path / "mono", tmp_path / "color", "--no-gate", "--view", view
    assert cli(*run, "-o", tmp_path / "found").status == cli(*run, "--mono-side", side, "-o", tmp_path / "told").status
    assert (read_image(tmp_path / "found" / "3.png") == read_image(tmp_path / "told" / "3.png")).all()


def test_headerless_files_of_several_frames_are_a_stream(cli, view, truth, raw_shot, tmp_path):
    raw_shot.rig.save(tmp_path / "rig.yaml")
    for name, frame in (("mono", raw_shot.mono), ("color", raw_shot.color)):
        (tmp_path / f"{name}.raw").write_bytes(frame.tobytes() * 3)
    run = "fuse", tmp_path / "mono.raw", tmp_path / "color.raw", "--view", view
    assert cli(*run, "--rig", tmp_path / "rig.yaml", "-o", tmp_path / "out").status == 0
    assert psnr(read_image(tmp_path / "out" / "000002.png"), truth) > 29
    assert "needs a rig file" in cli(*run, "-o", tmp_path / "out.mp4").err


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="this system has no SIGHUP")
@pytest.mark.parametrize(("name", "least"), [("SIGHUP", 50), ("SIGTERM", 50), ("SIGKILL", 30)])
def test_a_recording_survives_a_signal(small, tmp_path, name, least):
    videos = encode(tmp_path / "mono.mkv", noise(60)), encode(tmp_path / "color.mkv", noise(60, 3))
    program = f"""
import signal
from duolens.cli import main
from duolens.runtime.io.sinks import Sink

def write(sink, result, write=Sink.write):
    write(sink, result)
    if sink.count == 50:
        signal.raise_signal(signal.{name})

Sink.write = write
signal.signal(signal.SIGHUP, signal.SIG_DFL)
main()
"""
    done = subprocess.run([sys.executable, "-c", program, "stream", *videos, *small, "-o", tmp_path / "out.mp4"])
    assert done.returncode == (-signal.SIGKILL if name == "SIGKILL" else 130)
    assert least <= len(decode(tmp_path / "out.mp4")) <= 50


def recorded(folder):
    rig = Rig.load(folder / "rig.yaml")
    return list(load_captures(find_scenes(folder), rig.fields(), find_weights("fast")))


@pytest.mark.parametrize(
    "fields",
    [
        {"mono_format": "GREY", "color_format": "BGR24"},
        {"mono_format": "Y12", "color_format": "SRGGB10", "color_shift": 6, "mono_stride": 160},
        {"mono_format": "Y10P", "color_format": "SBGGR12P", "color_stride": 128},
        {"mono_format": "Y16", "color_format": "NV12"},
        {"mono_format": "YUYV", "color_format": "SGRBG8"},
    ],
    ids=lambda fields: fields["color_format"],
)
def test_record_keeps_every_bit(cli, tmp_path, fields):
    rig, random, frames = Rig(64, 64, **fields), np.random.default_rng(0), {}
    rig.save(tmp_path / "rig.yaml")
    for camera in (rig.mono, rig.color):
        frames[camera] = random.integers(0, 256, (2, camera.rows, camera.stride or camera.row_bytes), np.uint8)
        frames[camera][..., 1::2] &= 15 if camera.format.name == "Y12" else 255
        (tmp_path / camera.role).mkdir()
        for index, frame in enumerate(frames[camera]):
            frame.tofile(tmp_path / camera.role / f"{index}.raw")
    run = "record", tmp_path / "mono", tmp_path / "color", "--rig", tmp_path / "rig.yaml"
    assert cli(*run, "-o", tmp_path / "out").status == 0 and Rig.load(tmp_path / "out" / "rig.yaml") == rig
    captures = recorded(tmp_path / "out")
    assert len(captures) == 2
    for camera, (index, capture) in itertools.product(frames, enumerate(captures)):
        data = getattr(capture, camera.role)
        data = data[..., ::-1] if camera.format.name == "BGR24" else data  # image files are RGB
        assert (byte_rows(data, camera) == frames[camera][index, :, : camera.row_bytes]).all()


def test_record_picks_pairs_and_adds_to_its_own_folder(cli, tmp_path):
    monos, colors = [frame.astype(np.uint16) * 256 + 7 for frame in noise(20)], noise(20, 3)
    videos = encode(tmp_path / "mono.mkv", monos), encode(tmp_path / "color.mkv", colors)
    (tmp_path / "rig.yaml").write_text("width: 64\nheight: 64\nmono_format: Y16\n")
    run = "record", *videos, "--rig", tmp_path / "rig.yaml", "-o", tmp_path / "out"
    assert cli(*run, "--every", 0.2).status == cli(*run, "--count", 2).status == 0
    for capture, index in zip(recorded(tmp_path / "out"), [0, 6, 12, 18, 0, 1], strict=True):
        assert (capture.mono == monos[index]).all() and (capture.color == colors[index]).all()
    assert "mono_side" not in (tmp_path / "out" / "rig.yaml").read_text()
    replace(Rig.load(tmp_path / "rig.yaml"), mono_black_level=64).save(tmp_path / "rig.yaml")
    assert "another rig" in cli(*run).err and len(recorded(tmp_path / "out")) == 6


def test_record_refuses_what_it_cannot_do_and_writes_nothing(cli, folders, shot, tmp_path):
    run = "record", *folders, "--rig", tmp_path / "rig.yaml", "-o", tmp_path / "out"
    shot.rig.save(tmp_path / "rig.yaml")
    assert "needs timestamps" in cli(*run, "--every", 1).err
    Rig(640, 480).save(tmp_path / "rig.yaml")
    assert "640x480" in cli(*run).err and not (tmp_path / "out").exists()


def test_record_from_live_cameras(cli, tmp_path):
    pytest.importorskip("gi", reason="GStreamer's Python bindings are not installed")
    Rig(64, 64, "NV12", "Y16").save(tmp_path / "rig.yaml")
    camera = "videotestsrc is-live=true ! queue"
    assert (
        cli("record", camera, camera, "--rig", tmp_path / "rig.yaml", "--count", 3, "-o", tmp_path / "out").status == 0
    )
    assert [capture.mono.dtype for capture in recorded(tmp_path / "out")] == [np.uint16] * 3
