import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duolens
from duolens import FrameError, Pipeline, Rig
from duolens.calibration.evaluation.metrics import brightness_bias, chroma_psnr, psnr
from duolens.calibration.evaluation.simulate import mosaic
from duolens.sample import sample_capture

MODELS = ["fast", "quality", "paper"]
TURNS = {
    "right": lambda image: image[:, ::-1],
    "top": lambda image: image.swapaxes(0, 1),
    "bottom": lambda image: image.swapaxes(0, 1)[::-1],
}
fuse_in_mono_view = partial(duolens.fuse, view="mono")


@pytest.mark.parametrize(("model", "least"), [("fast", 30), ("quality", 30.5), ("paper", 27)])
def test_the_fused_frame_is_cleaner_than_the_colour_camera(shot, model, least):
    result = fuse_in_mono_view(shot.mono, shot.color, model, gate=False)
    assert psnr(result.image, shot.truth) > max(least, psnr(shot.color, shot.color_truth))
    assert result.score == pytest.approx(chroma_psnr(result.image, shot.truth), abs=5)


@given(st.integers(64, 400), st.integers(64, 400))
def test_any_size_gives_a_flat_scene_its_colour(view, width, height):
    color = np.full((height, width, 3), (180, 90, 40), np.uint8)
    result = duolens.fuse(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), color, gate=False, mono_side="left", view=view)
    assert result.image.shape == color.shape
    assert np.abs(result.image.astype(int) - color).max() <= 3


@pytest.mark.parametrize("size", [(8192, 64), (64, 8192)])
def test_extreme_shapes(size):
    shot = sample_capture(size)
    with Pipeline(shot.rig, view="mono") as pipeline:
        _, images = pipeline.examine(shot.mono, shot.color, ["fused", "fallback"])
    assert psnr(images["fused"], shot.truth) > 20
    assert psnr(images["fallback"], shot.color_truth) > 29


@pytest.mark.parametrize("side", TURNS)
def test_every_side_gives_the_same_picture(shot, side):
    turn, expected = TURNS[side], fuse_in_mono_view(shot.mono, shot.color).image
    result = fuse_in_mono_view(turn(shot.mono), turn(shot.color), mono_side=side)
    assert result.fused and psnr(result.image, turn(expected)) > 45


def test_fuse_works_out_the_side(shot):
    mirror = TURNS["right"]
    result = fuse_in_mono_view(mirror(shot.mono), mirror(shot.color))
    assert result.fused and psnr(result.image, mirror(shot.truth)) > 30


def test_a_pipeline_names_a_wrong_side_on_every_frame(shot):
    with Pipeline(replace(shot.rig, mono_side="right"), view="mono") as pipeline:
        for _ in range(3):
            result = pipeline.process(shot.mono, shot.color)
            assert not result.fused and "mono_side='left'" in result.reason


@pytest.mark.parametrize("model", MODELS)
def test_the_gate_returns_the_denoised_colour_camera_for_a_ruined_pair(raw_shot, model):
    result = fuse_in_mono_view(raw_shot.mono[::-1], raw_shot.color, model, color_format="SRGGB8")
    assert not result.fused and result.reason
    plain = cv2.cvtColor(raw_shot.color, cv2.COLOR_BayerRGGB2RGB_EA)
    assert psnr(result.image, raw_shot.color_truth) > psnr(plain, raw_shot.color_truth) + 3


def test_the_gate_names_a_blocked_mono_lens(shot):
    assert "dark" in fuse_in_mono_view(shot.mono // 32, shot.color).reason
    assert fuse_in_mono_view(shot.mono // 32, shot.color, gate=False).fused


@pytest.mark.parametrize(("exposure", "gamma"), [(0.5, 1), (0.9, 0.75), (1, 1.2)])
def test_the_result_takes_the_colour_cameras_tone(shot, exposure, gamma):
    mono = np.rint(255 * exposure * (shot.mono / 255) ** gamma).astype(np.uint8)
    image = fuse_in_mono_view(mono, shot.color).image
    assert abs(brightness_bias(image, shot.truth)) < 4  # the sample's own two views differ by about 3
    assert psnr(image, shot.truth) > psnr(fuse_in_mono_view(shot.mono, shot.color).image, shot.truth) - 1.5


def test_clipped_mono_highlights_leave_no_false_colour(shot):
    mono = cv2.convertScaleAbs(shot.mono, alpha=1.5)
    clipped = mono == 255
    image = fuse_in_mono_view(mono, shot.color).image
    assert clipped.mean() > 0.1 and chroma_psnr(image[clipped][None], shot.truth[clipped][None]) > 32


def test_a_colour_camera_of_another_resolution(shot):
    large = sample_capture((592, 400), bayer=False)
    assert psnr(fuse_in_mono_view(shot.mono, large.color).image, shot.truth) > 30
    fallback = fuse_in_mono_view(shot.mono // 32, large.color)
    assert not fallback.fused and psnr(fallback.image, shot.color_truth) > 31


def test_results_outlive_later_frames_and_out_is_used(shot, view):
    with Pipeline(shot.rig, view=view) as pipeline:
        first = pipeline.process(duolens.Frame(shot.mono, 1.5), shot.color)
        kept, out = first.image.copy(), np.empty_like(shot.color)
        assert pipeline.process(shot.mono // 2, shot.color // 2, out=out).image is out
        assert (first.image == kept).all() and first.timestamp == 1.5 and out.mean() < 0.6 * kept.mean()
        for bad in (out[:, ::-1], out[1:], out.astype(float), shot.color):
            with pytest.raises(FrameError, match="out"):
                pipeline.process(shot.mono, shot.color, out=bad)
    with pytest.raises(duolens.DuolensError, match="closed"):
        pipeline.process(shot.mono, shot.color)


def test_output_formats(shot, view):
    rgb, bgr, nv12 = (
        duolens.fuse(shot.mono, shot.color, output_format=f, view=view).image for f in ("RGB24", "bgr24", "NV12")
    )
    assert (bgr[..., ::-1] == rgb).all()
    assert np.abs(nv12[:200].astype(int) - cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)[:200]).max() <= 1
    assert psnr(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), rgb) > 34


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("pattern", "top", "left"), [("RGGB", 0, 0), ("GRBG", 0, 1), ("GBRG", 1, 0), ("BGGR", 1, 1)])
def test_demosaic_beats_opencv_on_every_pattern(shot, model, pattern, top, left):
    window = np.s_[top : top + 126, left : left + 130]
    truth, raw = shot.truth[window], np.ascontiguousarray(mosaic(shot.truth)[window])
    plain = cv2.cvtColor(raw, getattr(cv2, f"COLOR_Bayer{pattern}2RGB_EA"))
    assert psnr(duolens.demosaic(raw, f"S{pattern}8", model), truth) > psnr(plain, truth) + 5


def test_the_picture_does_not_depend_on_the_threads(shot, view):
    images = [duolens.fuse(shot.mono, shot.color, threads=threads, view=view).image for threads in (1, 2, 5)]
    assert min(psnr(image, images[0]) for image in images[1:]) > 60


@given(st.integers(120, 280))
def test_bands_share_one_tone_and_leave_no_seam(height):
    """The upper band sees nothing to match, so it can only have its tone from the lower one."""
    shot = sample_capture((296, height), bayer=False)
    mono, color, blank = shot.mono.copy(), shot.color.copy(), np.s_[: height * 2 // 3]
    mono[blank] = color[blank] = 140
    image = fuse_in_mono_view(mono // 2, color, gate=False, mono_side="left").image.astype(int)
    rows = image[: height * 2 // 3 - 8].mean(1)
    assert np.abs(rows - 140).max() < 8 and np.abs(np.diff(rows, axis=0)).max() <= 1.5


@pytest.mark.parametrize("model", ["fast", "quality"])
def test_tiles_leave_no_seams(model):
    raw = mosaic(sample_capture((1000, 800)).truth)
    whole, middle = (duolens.demosaic(part, model=model) for part in (raw, raw[200:560, 300:660]))
    assert np.abs(whole[230:530, 330:630].astype(int) - middle[30:-30, 30:-30]).max() <= 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda mono, color: (color, color), "colour image"),
        (lambda mono, color: (mono, mono), "one channel"),
        (lambda mono, color: (mono, np.dstack([mono] * 3)), "gray image"),
        (lambda mono, color: (mono * np.nan, color), "NaN"),
        (lambda mono, color: (mono.astype(float), color), r"0\.\.1"),
        (lambda mono, color: (mono.astype(np.int64), color), "int64"),
        (lambda mono, color: (mono[:40], color[:40]), "from 64"),
        (lambda mono, color: (np.zeros((64, 8200), np.uint8), color), "8192"),
        (lambda mono, color: (mono[:100], color), "different shapes"),
        (lambda mono, color: (None, color), "NoneType"),
        (lambda mono, color: (mono[None, None], color), "shape"),
        (lambda mono, color: ("missing.png", color), "missing.png"),
    ],
)
def test_bad_input_is_named(shot, spoil, message):
    with pytest.raises(duolens.DuolensError, match=message):
        duolens.fuse(*spoil(shot.mono, shot.color))


def test_other_forms_of_a_frame_give_the_same_picture(shot, view):
    expected = duolens.fuse(shot.mono, shot.color, view=view).image
    for mono, color in [
        (np.dstack([shot.mono] * 3), np.dstack([shot.color, shot.mono])),
        (shot.mono[..., None], np.asfortranarray(shot.color)),
        (shot.mono / 255, shot.color.astype(">u2") * 257),
        (shot.mono.tobytes(), shot.color),
    ]:
        assert (duolens.fuse(mono, color, view=view).image == expected).all()


def test_unknown_names_suggest_the_nearest():
    for options, nearest in [({"model": "qualty"}, "quality"), ({"backend": "onnx"}, "onnxruntime")]:
        with pytest.raises(duolens.DuolensError, match=nearest):
            Pipeline(Rig(64, 64), **options)


def test_the_runtime_needs_no_torch(tmp_path):
    script = "import sys; sys.modules.update(torch=None, onnx=None); from duolens.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "demo", "-o", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0 and "PSNR" in done.stdout and (tmp_path / "demo.png").exists()


def test_examine_names_an_unknown_path(shot):
    with Pipeline(shot.rig, view="mono") as pipeline:
        for path in ("fusd", "match"):
            with pytest.raises(duolens.DuolensError, match=f"unknown path '{path}'.*fallback"):
                pipeline.examine(shot.mono, shot.color, [path])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_pipeline_used_after_a_fork_says_so_and_still_works_in_the_parent():
    script = """
import os, signal, duolens
from duolens.sample import sample_capture
shot = sample_capture((296, 200))
with duolens.Pipeline(shot.rig, backend="cpu", threads=2) as pipeline:
    before = pipeline.process(shot.mono, shot.color).image
    stream = pipeline.stream([shot.mono], [shot.color])
    if child := os.fork():
        print("child's status", os.waitpid(child, 0)[1])
        print("the same:", (pipeline.process(shot.mono, shot.color).image == before).all())
    else:
        signal.alarm(30)  # a child that hangs must not outlive the test
        for use in (lambda: pipeline.process(shot.mono, shot.color), lambda: next(stream)):
            try:
                use()
            except duolens.DuolensError as error:
                print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert printed.count("before a fork") == 2 and "child's status 0" in printed and "the same: True" in printed
