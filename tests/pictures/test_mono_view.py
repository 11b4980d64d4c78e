"""The mono view's controls, its gate's review, and its steadiness in a stream."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duolens import Frame, Pipeline, Rig
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.simulate import mosaic
from duolens.runtime.io.images import read_image
from duolens.runtime.pixels.curves import CURVES
from duolens.sample import sample_capture

SRGB = CURVES["srgb"]
RAW_RIG = Rig(296, 200, "SRGGB12", mono_format="Y12", white_balance=(1, 1, 1))
TURNS = {"left": lambda image: image, "right": np.fliplr, "top": lambda image: image.swapaxes(0, 1)}


def gray(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def raw_pair(shot, brightness=1, cast=1):
    """Noiseless 12-bit frames for RAW_RIG."""
    mono, color = SRGB.decode(gray(shot.truth) / 255), mosaic(SRGB.decode(shot.color_truth / 255) * cast)
    return [np.rint(light * brightness * 4095).astype(np.uint16) for light in (mono, color)]


def noisy(image, level, seed=0):
    noise = np.random.default_rng(seed).standard_normal(image.shape) * level * np.sqrt(255.0 * image)
    return np.rint(image + noise).clip(0, 255).astype(np.uint8)


def with_finger(image, level, x_share=0.5):
    """A blurred half disc over a fifth of the frame, at its lower edge."""
    height, width = image.shape[:2]
    radius = round(np.sqrt(0.4 * height * width / np.pi))
    disc = cv2.circle(np.zeros(image.shape, np.float32), (round(width * x_share), height), radius, (1, 1, 1), -1)
    cover = cv2.blur(disc, (15, 15))
    return np.rint(image * (1 - cover) + level * cover).astype(np.uint8)


@pytest.mark.parametrize("path", ["fused", "fallback"])
def test_exposure_gives_back_the_light_before_any_bits_are_lost(shot, path):
    with Pipeline(RAW_RIG, view="mono") as pipeline:
        expected = pipeline.examine(*raw_pair(shot, 0.5), path)[1][path]
        pipeline.exposure = 3
        verdict, images = pipeline.examine(*raw_pair(shot, 0.5 / 8), path)
    assert verdict.refusal is None and psnr(images[path], expected) > 45


@pytest.mark.parametrize("color_format", ["RGB24", "SRGGB8", "NV12"])
@given(stops=st.floats(-3, 2, allow_subnormal=False))
def test_exposure_scales_linear_light_and_white_stays_white(color_format, stops):
    color = np.full((64, 128, 3), 90, np.uint8)
    color[:, 64:] = 255
    nv12 = np.vstack([np.rint(16 + gray(color) / 255 * 219), np.full((32, 128), 128)]).astype(np.uint8)
    frame = {"RGB24": color, "SRGGB8": mosaic(color), "NV12": nv12}[color_format]
    given_frame = frame.copy()
    with Pipeline(Rig(128, 64, color_format), view="mono", exposure=stops, gate=False) as pipeline:
        image = pipeline.process(gray(color), frame).image
    assert np.abs(image[:, 8:48] - 255 * SRGB.encode(SRGB.decode(90 / 255) * 2**stops)).max() <= 3
    assert stops < 0 or image[:, 80:].min() >= 250
    assert (frame == given_frame).all()


def test_highlights_keep_their_detail_under_exposure():
    ramp = np.tile(np.linspace(130, 230, 128).astype(np.uint8), (64, 1))  # two stops would clip all from 137
    with Pipeline(Rig(128, 64), view="mono", exposure=2, gate=False) as pipeline:
        levels = pipeline.process(ramp, np.dstack([ramp] * 3)).image.mean((0, 2))[[8, 48, 112]]
    assert (np.diff(levels) > 4).all()


def test_auto_exposure_follows_the_scene_slowly_and_ignores_a_black_start(shot):
    black, dark, less_dark = raw_pair(shot, 0), raw_pair(shot, 1 / 32), raw_pair(shot, 1 / 16)
    with Pipeline(RAW_RIG, view="mono", exposure="auto", gate=False) as pipeline:
        settled = [pipeline.process(*pair).image.mean() for pair in (dark, less_dark)]
        means = [result.image.mean() for result in pipeline.stream(*zip(black, dark, *[less_dark] * 30))]
    assert 90 < settled[0] < 120 and settled[1] == pytest.approx(settled[0], abs=3)
    assert means[1] == pytest.approx(settled[0], abs=0.5) and means[-1] == pytest.approx(settled[1], abs=2)
    assert means[2] > means[1] + 15 and np.abs(np.diff(means[2:])).max() < 5


@pytest.mark.parametrize("is_covered", [False, True])
def test_controls_show_from_the_next_result_of_a_stream(shot, is_covered):
    mono, color = raw_pair(shot, 0.25, cast=(0.5, 1, 0.8))
    mono = with_finger(mono // 16, 0).astype(np.uint16) * 16 if is_covered else mono
    changes = [("exposure", 0), ("exposure", 1), ("white_balance", (2, 1, 1.25)), ("white_balance", "auto")]
    with Pipeline(RAW_RIG, view="mono", threads=2) as pipeline:
        stream, images = pipeline.stream([mono] * 6, [color] * 6), []
        for name, value in changes:
            setattr(pipeline, name, value)
            result = next(stream)
            assert result.fused != is_covered and psnr(result.image, pipeline.process(mono, color).image) > 42
            images.append(result.image)
    assert psnr(images[0], images[1]) < 25 and psnr(images[1], images[2]) < 30


def test_a_changed_white_balance_equals_the_rigs(shot):
    pair = raw_pair(shot, cast=(0.5, 1, 0.8))
    with Pipeline(replace(RAW_RIG, white_balance=(2, 1, 1.25)), view="mono") as pipeline:
        expected = pipeline.process(*pair).image
    with Pipeline(RAW_RIG, view="mono") as pipeline:
        pipeline.process(*pair)
        pipeline.white_balance = (2, 1, 1.25)
        assert (pipeline.process(*pair).image == expected).all() and psnr(expected, shot.truth) > 28


def test_an_unpaired_frame_follows_the_controls_too(shot):
    colors = [Frame(shot.color // 2, index / 30) for index in range(6)]
    monos = [Frame(shot.mono // 2, index / 30) for index in (0, 2, 3, 4, 5)]
    with Pipeline(shot.rig, view="mono", threads=2) as pipeline:
        stream = pipeline.stream(monos, colors, keep_unpaired=True)
        first = next(stream)
        pipeline.exposure = 2
        second = next(stream)
    assert not second.fused and second.image.mean() > 1.6 * first.image.mean()


@pytest.mark.parametrize("side", TURNS)
@pytest.mark.parametrize("model", ["fast", "quality", "paper"])
def test_the_gate_names_a_covered_or_defocused_mono_lens(shot, model, side):
    turn = TURNS[side]
    color = mosaic(turn(shot.color))
    faults = [
        (with_finger(shot.mono, 10), "partly covered"),
        (with_finger(shot.mono, 200, 0.3), "partly covered"),
        (cv2.GaussianBlur(shot.mono, (0, 0), 3), "out of focus"),
    ]
    with Pipeline(Rig(*color.shape[::-1], "SRGGB8", mono_side=side), model, view="mono") as pipeline:
        for mono, cause in faults:
            assert cause in pipeline.process(turn(mono), color).reason
        assert pipeline.process(turn(shot.mono), color).fused


def test_a_blur_that_the_working_size_hides_is_found():
    shot = sample_capture((740, 500), bayer=False)
    mono, color = (np.concatenate([np.concatenate([frame] * 2, 1)] * 2) for frame in (shot.mono, shot.color))
    with Pipeline(Rig(1480, 1000), view="mono") as pipeline:
        assert "out of focus" in pipeline.process(cv2.GaussianBlur(mono, (0, 0), 3), color).reason
        assert pipeline.process(cv2.GaussianBlur(mono, (0, 0), 0.7), color).fused


def test_the_mono_lens_is_not_blamed_for_the_colour_lens_or_for_a_plain_wall(shot):
    walled_mono, walled_color = shot.mono.copy(), shot.color.copy()
    walled_mono[:80] = walled_color[:80] = 30
    with Pipeline(shot.rig, view="mono") as pipeline:
        assert pipeline.process(walled_mono, walled_color).fused
        for color in (with_finger(shot.color, 10), cv2.GaussianBlur(shot.color, (0, 0), 3)):
            assert "the mono" not in pipeline.process(shot.mono, color).reason


@pytest.mark.parametrize("level", [0.2, 0.35, 0.5])
def test_heavy_noise_is_no_reason_to_refuse_and_no_excuse_for_a_mismatch(shot, level):
    mono, color = noisy(gray(shot.truth), level / 8), mosaic(noisy(shot.color_truth, level, 1))
    with Pipeline(Rig(296, 200, "SRGGB8"), view="mono") as pipeline:
        verdict, images = pipeline.examine(mono, color, ["fused", "fallback"])
        assert psnr(images["fused"], shot.truth) > psnr(images["fallback"], shot.color_truth)
        assert verdict.refusal is None and pipeline.process(mono, color).fused
        for ruined in (mono[::-1], np.roll(mono, 20, 0), mono // 32):
            assert not pipeline.process(ruined, color).fused


def twins(shot, gammas):
    return [np.rint(255 * (shot.mono / 255) ** gamma).astype(np.uint8) for gamma in gammas]


def test_a_stream_is_the_same_on_any_number_of_slots(shot):
    monos = twins(shot, [1, 1.08, 0.97, 1.12, 1, 1.05])
    runs = []
    for threads in (1, 2, 2):
        with Pipeline(shot.rig, view="mono", threads=threads) as pipeline:
            runs.append([result.image for result in pipeline.stream(monos, [shot.color] * len(monos))])
    assert np.array_equal(runs[0], runs[1]) and np.array_equal(runs[1], runs[2])


def test_a_stream_follows_a_jump_of_the_mono_cameras_tone_at_once(shot):
    monos = twins(shot, [1] * 8 + [1.5])
    with Pipeline(shot.rig, view="mono") as pipeline:
        *_, last = pipeline.stream(monos, [shot.color] * len(monos))
        assert last.image.mean() == pytest.approx(pipeline.process(monos[-1], shot.color).image.mean(), abs=1.5)


@pytest.mark.parametrize("model", ["fast", "quality"])
def test_a_real_rig_of_near_twins_does_not_flicker(data, model):
    folder = data / "rigs" / "kitti" / "rectified"
    monos, colors = ([read_image(path) for path in sorted((folder / role).iterdir())] for role in ("mono", "color"))
    with Pipeline(Rig(1242, 375, mono_side="right"), model, view="mono") as pipeline:
        results = list(pipeline.stream(monos, colors))
    offsets = [result.image.mean((0, 1)) - color.mean((0, 1)) for result, color in zip(results, colors, strict=True)]
    assert all(result.fused for result in results) and np.abs(np.diff(offsets, axis=0)).max() < 0.8
