import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from io import BytesIO
from types import SimpleNamespace

import av
import numpy as np
import psutil
import pytest

from duolens import DuolensError, Pipeline, Result, Rig, fuse, open_sink
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.io.images import write_image
from duolens.runtime.io.sinks import sink as sink_module

HOST = "127.0.0.1"
PIPELINE = SimpleNamespace(rig=Rig(64, 64), output_format="RGB24")


def noise(count, size=64):
    random = np.random.default_rng(0)
    return (Result(random.integers(0, 255, (size, size, 3), np.uint8), True, "", 0, None) for _ in range(count))


def frame_times(file):
    with av.open(file) as container:
        return [frame.time for frame in container.decode(video=0)]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov"])
def test_a_video_plays_while_it_is_written_and_reaches_the_disk(tmp_path, suffix, monkeypatch):
    path, synced = tmp_path / f"out{suffix}", [0]
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    with open_sink(path, PIPELINE, rate=10) as sink:
        for result in noise(40):
            sink.write(result)
        deadline = time.monotonic() + 30
        while synced[-1] < path.stat().st_size and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(frame_times(BytesIO(path.read_bytes()[: synced[-1]]))) >= 30  # what a power cut would leave
    assert len(frame_times(path)) == 40


@contextmanager
def room_for(size):
    """Writing past `size` bytes fails, as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov"])
def test_a_full_disk_keeps_the_recording(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    with pytest.raises(DuolensError, match="cannot write"), room_for(200_000), open_sink(path, PIPELINE) as sink:
        for result in noise(1000):
            sink.write(result)
    assert len(frame_times(path)) >= sink.count - 30 > 0


def test_a_video_keeps_the_cameras_timing_but_not_their_jumps(tmp_path):
    with open_sink(tmp_path / "out.mkv", PIPELINE, rate=10) as sink:
        for stamp in (50, 50.1, 50.6, 1e9, 1e9 + 0.2, 3, 3.1):
            sink.write(Result(next(noise(1)).image, True, "", 0, stamp))
    assert frame_times(tmp_path / "out.mkv") == pytest.approx([0, 0.1, 0.6, 0.7, 0.9, 1, 1.1], abs=2e-3)


@pytest.mark.parametrize(("ending", "is_replaced"), [(KeyboardInterrupt, True), (ZeroDivisionError, False)])
def test_ctrl_c_is_the_normal_end_of_a_live_recording(tmp_path, ending, is_replaced):
    (tmp_path / "out.mp4").write_bytes(b"earlier")
    with pytest.raises(ending), open_sink(tmp_path / "out.mp4", PIPELINE, live=True) as sink:
        sink.write(next(noise(1)))
        raise ending
    assert ((tmp_path / "out.mp4").read_bytes() != b"earlier") == is_replaced


@pytest.mark.parametrize("output_format", ["RGB24", "BGR24", "RGBA32", "NV12"])
def test_a_video_has_the_pictures_size_and_colours(view, shot, tmp_path, output_format):
    rig, frames = Rig(148, 100, color_width=296, color_height=200), (shot.mono[::2, ::2], shot.color)
    with (
        Pipeline(rig, view=view, output_format=output_format) as pipeline,
        open_sink(tmp_path / "out.mkv", pipeline) as sink,
    ):
        sink.write(pipeline.process(*frames))
    with av.open(tmp_path / "out.mkv") as container:
        (frame,) = container.decode(video=0)
        assert (frame.width, frame.height) == pipeline.size == {"color": (296, 200), "mono": (148, 100)}[view]
        assert psnr(frame.to_ndarray(format="rgb24"), fuse(*frames, rig=rig, view=view).image) > 30


def test_no_frame_leaves_no_file(tmp_path):
    with pytest.raises(DuolensError, match="no frame"), open_sink(tmp_path / "out.mp4", PIPELINE):
        pass
    assert not list(tmp_path.iterdir())


@pytest.fixture
def send(cli, shot, tmp_path, monkeypatch):
    """Streams ten frames to an output, from a folder in which nothing else may appear."""
    shot.rig.save(tmp_path / "rig.yaml")
    for name, frame in (("mono", shot.mono), ("color", shot.color)):
        write_image(tmp_path / name / "0.png", frame)
        for index in range(1, 10):
            shutil.copy(tmp_path / name / "0.png", tmp_path / name / f"{index}.png")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    yield lambda output: cli("stream", "../mono", "../color", "--rig", "../rig.yaml", "-o", output)
    assert not list((tmp_path / "here").iterdir())


@contextmanager
def bound(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as server:
        server.bind((HOST, 0))
        yield server, server.getsockname()[1]


SERVER = """
import sys, av, numpy
frames = []
options = {"rtsp_flags": "listen", "listen_timeout": "60"} if sys.argv[1].startswith("rtsp") else {"listen": "1"}
with av.open(sys.argv[1], options=options) as container:
    try:
        for frame in container.decode(video=0):
            frames.append(frame.to_ndarray(format="rgb24"))
    except av.FFmpegError:  # the sender has hung up
        pass
numpy.save(sys.argv[2], frames)
"""


@pytest.mark.parametrize("form", ["rtsp://{}/live", "rtmp://{}/live/key", "tcp://{}", "http://{}/in.ts"])
def test_a_server_receives_the_stream(send, shot, tmp_path, form):
    with bound() as (_, port):
        url = form.format(f"{HOST}:{port}")
    server = psutil.Popen([sys.executable, "-c", SERVER, url, tmp_path / "received.npy"], stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None and not any(port.status == "LISTEN" for port in server.net_connections()):
            time.sleep(0.02)
        assert server.poll() is None and send(url).status == 0 and server.wait(60) == 0
    finally:
        if server.poll() is None:
            server.kill()
    frames = np.load(tmp_path / "received.npy")
    assert len(frames) >= 9 and psnr(frames[-1], shot.color_truth) > 27  # a receiver may hold the last back, for more


@pytest.mark.parametrize(("scheme", "header_bytes"), [("udp", 0), ("rtp", 12)])
def test_datagrams_carry_the_stream(send, scheme, header_bytes):
    with bound(socket.SOCK_DGRAM) as (server, port), bound(socket.SOCK_DGRAM) as (_, control_port):
        query = f"?rtcpport={control_port}" if scheme == "rtp" else ""
        assert send(f"{scheme}://{HOST}:{port}{query}").status == 0
        server.setblocking(False)
        received = BytesIO()
        with pytest.raises(BlockingIOError):
            while True:
                received.write(server.recv(65536)[header_bytes:])
    assert len(frame_times(BytesIO(received.getvalue()))) >= 9


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp"])
@pytest.mark.parametrize("is_listening", [False, True])
def test_a_missing_or_mute_server_is_an_error_without_secrets(send, monkeypatch, scheme, is_listening):
    monkeypatch.setattr(sink_module, "TIMEOUT", 0.2)
    with bound() as (server, port):
        if is_listening:
            server.listen()
        done = send(f"{scheme}://me:secret@{HOST}:{port}/live/secret")
    assert done.status == 2 and f"cannot send to {scheme}://{HOST}:{port}" in done.err and "secret" not in done.err


def test_a_server_that_stops_reading_is_an_error(monkeypatch):
    monkeypatch.setattr(sink_module, "TIMEOUT", 0.2)
    with bound() as (server, port), pytest.raises(DuolensError, match="timed out"):
        server.listen()
        with open_sink(f"tcp://{HOST}:{port}", PIPELINE, live=True) as sink:
            for result in noise(1000, 512):
                sink.write(result)


def test_an_unknown_protocol_is_named(send):
    assert "unknown protocol 'rstp'" in send(f"rstp://{HOST}/live").err


@pytest.fixture
def gstreamer():
    pytest.importorskip("gi", reason="GStreamer's Python bindings are not installed")


@pytest.mark.parametrize("start", ["appsrc ! ", "appsrc name=in is-live=true ! ", ""])
def test_a_gstreamer_pipeline_receives_the_stream(gstreamer, send, shot, tmp_path, start):
    assert send(f"{start}videoconvert ! video/x-raw,format=RGB ! filesink location={tmp_path}/out.rgb").status == 0
    frames = np.fromfile(tmp_path / "out.rgb", np.uint8).reshape(10, *shot.truth.shape)
    assert psnr(frames[-1], shot.color_truth) > 27


@pytest.mark.parametrize(
    ("name", "shape", "fields"),
    [
        ("RGB24", (65, 65, 3), {}),
        ("BGR24", (64, 66, 3), {}),
        ("RGBA32", (65, 65, 4), {}),
        ("NV12", (99, 66), {"yuv_range": "full"}),
    ],
)
def test_gstreamer_gets_rows_of_any_width(gstreamer, tmp_path, name, shape, fields):
    image = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    expected = {"RGB24": image, "RGBA32": image, "BGR24": image[..., ::-1], "NV12": image[:66]}[name]
    layout = "GRAY8" if name == "NV12" else "RGBA"
    description = f"appsrc ! videoconvert dither=none ! video/x-raw,format={layout} ! filesink location={tmp_path}/out"
    with open_sink(description, SimpleNamespace(rig=Rig(64, 64, **fields), output_format=name)) as sink:
        sink.write(Result(image, True, "", 0, 5.0))
    received = np.fromfile(tmp_path / "out", np.uint8).reshape(len(expected), -1, *([4] if layout == "RGBA" else []))
    assert (received[tuple(map(slice, expected.shape))] == expected).all()


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("appsrc ! nothing ! fakesink", "nothing"),
        ("appsrc ! videoconvert", "no sink"),
        ("appsrc ! filesink location=missing/out", "Could not open"),
        ("appsrc ! identity error-after=3 ! fakesink", "identity"),
        ("appsrc ! video/x-raw,format=GRAY8 ! fakesink", "videoconvert"),
    ],
)
def test_a_failing_gstreamer_pipeline_is_an_error(gstreamer, send, description, message):
    done = send(description)
    assert done.status == 2 and message in done.err
