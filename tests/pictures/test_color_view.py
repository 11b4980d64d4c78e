"""The colour view's pictures: better than one camera, never worse, and true to small things."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import duolens
from duolens import DuolensError, ModelError, Pipeline, Rig, RigError
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.sensors import BLACK_LEVEL, LIGHT_OF_BYTE, WHITE_LEVEL, capped_mono, shoot
from duolens.runtime.plan.color_view import denoising
from duolens.sample import raw_sample

SIZE = (444, 300)
RED_LAMP = (240, 30, 20)


@pytest.fixture(scope="module")
def dusk():
    return raw_sample(SIZE, "dusk")


@pytest.fixture(scope="module")
def night():
    return raw_sample(SIZE, "night")


@pytest.fixture(scope="module", params=["fast", "quality"])
def pipeline(request, dusk):
    with Pipeline(dusk.rig, request.param, maps=True) as opened:
        yield opened


def dimmed(frame, stops):
    return np.rint(BLACK_LEVEL + (frame - float(BLACK_LEVEL)) / 2**stops).astype(np.uint16)


@pytest.mark.parametrize(("light", "least_psnr"), [("day", 30), ("dusk", 29), ("night", 24.5)])
def test_two_cameras_beat_one_in_any_light(pipeline, light, least_psnr):
    shot = raw_sample(SIZE, light)
    fused, alone = (pipeline.process(mono, shot.color) for mono in (shot.mono, capped_mono(shot)))
    assert fused.fused and not alone.fused and "mono camera is covered" in alone.reason
    assert psnr(fused.image, shot.color_truth) > max(least_psnr, psnr(alone.image, shot.color_truth) + 0.3)
    assert alone.trust.max() == 0 and fused.trust.mean() > 0.3


def test_the_score_falls_with_the_light(pipeline):
    day, dusk, night = (raw_sample(SIZE, light) for light in ("day", "dusk", "night"))
    scores = [pipeline.process(shot.mono, shot.color).score for shot in (day, dusk, night)]
    assert scores == sorted(scores, reverse=True) and scores[0] > scores[2] + 3


FAULTS = {
    "another scene": (lambda view: view[::-1, ::-1], "does not match"),
    "out of focus": (lambda view: cv2.GaussianBlur(view, (0, 0), 3.5), "out of focus"),
    "blown": (lambda view: view * 0 + 255, "overexposed"),
    "a finger": (lambda view: cv2.circle(view.copy(), (200, 300), 150, (12, 9, 8), -1), None),
    "a passer-by": (lambda view: cv2.rectangle(view.copy(), (200, 90), (240, 170), (225,) * 3, -1), None),
    "bent": (lambda view: np.roll(view, 10, 0), None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_mono_camera_is_no_worse_than_a_capped_one(pipeline, night, fault):
    spoil, cause = FAULTS[fault]
    mono = shoot(spoil(night.truth), night.color_truth, "night").mono
    result, alone = (pipeline.process(frame, night.color) for frame in (mono, capped_mono(night)))
    assert psnr(result.image, night.color_truth) > psnr(alone.image, night.color_truth) - 0.3
    if cause:
        assert not result.fused and cause in result.reason
        assert psnr(result.image, alone.image) > 60


def test_the_wrong_side_is_named(dusk):
    with Pipeline(replace(dusk.rig, mono_side="right")) as pipeline:
        result = pipeline.process(dusk.mono, dusk.color)
    assert not result.fused and "mono_side='left'" in result.reason


@pytest.mark.parametrize("stops", [0, 2])
def test_a_lamp_that_the_mono_camera_misses_stays_red(dusk, stops):
    lit = cv2.circle(dusk.color_truth.copy(), (300, 60), 3, RED_LAMP, -1, cv2.LINE_AA)
    shot = shoot(dusk.truth, lit, "dusk")
    image = duolens.fuse(shot.mono, shot.color, rig=shot.rig, exposure=stops).image
    assert np.abs(image[59:62, 299:302].mean((0, 1)) - RED_LAMP).max() < 60


def test_hot_pixels_do_not_show(pipeline, dusk):
    mono, color = dusk.mono.copy(), dusk.color.copy()
    is_dark = cv2.dilate(dusk.color_truth, np.ones((7, 7))).max(2) < 110
    hot = is_dark & (np.random.default_rng(0).random(is_dark.shape) < 0.002)
    mono[hot] = color[hot] = WHITE_LEVEL
    spotted, plain = (pipeline.process(*pair).image for pair in ((mono, color), (dusk.mono, dusk.color)))
    assert hot.sum() > 20 and np.percentile(cv2.absdiff(spotted, plain)[hot], 95) < 15


def test_noise_below_black_keeps_shadows_black(pipeline, night):
    views = [view.copy() for view in (night.truth, night.color_truth)]
    for view in views:
        view[:100] = 0
    shot = shoot(*views, "night")
    assert pipeline.process(shot.mono, shot.color).image[:80].mean() < 8  # clipped noise would leave about 35


@pytest.mark.parametrize(("seen_by_mono", "shadow"), [(3, 30), (3, 50), (90, 30)])
def test_a_plain_shadow_keeps_its_level_whatever_the_mono_camera_sees_there(pipeline, night, seen_by_mono, shadow):
    left, right = night.truth.copy(), night.color_truth.copy()
    left[-90:], right[-80:] = seen_by_mono, shadow
    shot = shoot(left, right, "night")
    fused, alone = (pipeline.process(mono, shot.color) for mono in (shot.mono, capped_mono(shot)))
    assert fused.fused and fused.image[-60:].mean() == pytest.approx(alone.image[-60:].mean(), abs=2.5)


@pytest.mark.parametrize(("level", "light"), [(0, "night"), (128, "dusk"), (255, "day")])
def test_a_blind_colour_camera_gives_the_mono_picture_in_gray(pipeline, night, level, light):
    result = pipeline.process(night.mono, shoot(night.truth, night.truth * 0 + level, light).color)
    assert not result.fused and "colour camera is covered" in result.reason and np.ptp(result.image, axis=2).max() == 0
    gray = cv2.cvtColor(night.truth, cv2.COLOR_RGB2GRAY)
    assert np.corrcoef(result.image[..., 0].ravel(), gray.ravel())[0, 1] > 0.97


def test_a_clean_frame_is_not_blurred(dusk):
    mono = cv2.cvtColor(dusk.truth, cv2.COLOR_RGB2GRAY)
    assert psnr(duolens.fuse(mono, dusk.color_truth).image, dusk.color_truth) > 40


@pytest.mark.parametrize("side", ["left", "right", "top", "bottom"])
def test_maps_show_a_known_disparity_on_every_side(dusk, side):
    shift = {"left": (0, 14), "right": (0, -14), "top": (14, 0), "bottom": (-14, 0)}[side]
    shot = shoot(np.roll(dusk.color_truth, shift, (0, 1)), dusk.color_truth, "dusk")
    result = duolens.fuse(shot.mono, shot.color, rig=replace(shot.rig, mono_side=side), maps=True)
    assert result.disparity.dtype == result.trust.dtype == np.float32 and result.disparity.shape == result.trust.shape
    assert np.median(np.abs(result.disparity - 14)) < 0.3 and np.median(result.trust) > 0.7


def test_exposure_undoes_an_underexposure(dusk):
    mono, color = dimmed(dusk.mono, 3), dimmed(dusk.color, 3)
    with Pipeline(dusk.rig) as pipeline:
        plain, dark = pipeline.process(dusk.mono, dusk.color).image, pipeline.process(mono, color).image
        pipeline.exposure = 3
        lifted = pipeline.process(mono, color).image
        pipeline.exposure = "auto"
        found = pipeline.process(mono, color).image
    under_the_shoulder = plain.max(2) < 170
    assert dark.mean() < plain.mean() / 2 and psnr(lifted[under_the_shoulder], plain[under_the_shoulder]) > 38
    assert abs(found.mean() - plain.mean()) < 20


@pytest.mark.parametrize("saturation", [WHITE_LEVEL, 3400])
def test_white_balance_is_found_and_a_blown_window_stays_white(dusk, saturation):
    mono, color = (frame.clip(0, saturation) for frame in (dusk.mono, dusk.color))
    color[:60, :200] = saturation
    with Pipeline(dusk.rig) as pipeline:
        given = pipeline.process(mono, color).image
        pipeline.white_balance = "auto"
        found = pipeline.process(mono, color).image
    assert given[10:50, 10:190].min() > 245 and found[10:50, 10:190].min() > 245
    ratios = LIGHT_OF_BYTE[found[70:]].mean((0, 1)) / LIGHT_OF_BYTE[given[70:]].mean((0, 1))
    gray_world = LIGHT_OF_BYTE[given[70:]].mean((0, 1))
    assert np.ptp(np.log(ratios)) < 0.75 * np.ptp(np.log(gray_world))


def test_bands_of_a_large_frame_leave_no_seam(monkeypatch):
    shot = raw_sample((320, 900), "dusk")
    whole = duolens.fuse(shot.mono, shot.color, rig=shot.rig).image
    monkeypatch.setattr(denoising, "BAND_PIXELS", 320 * 320)
    with Pipeline(shot.rig) as pipeline:
        assert "band of painted" in pipeline.plan.buffers
        assert cv2.absdiff(pipeline.process(shot.mono, shot.color).image, whole).max() <= 2


def test_bad_settings_name_their_cause(dusk):
    with Pipeline(dusk.rig) as pipeline:
        for value in ("bright", float("nan"), 40, None, True):
            with pytest.raises(DuolensError, match="exposure must be"):
                pipeline.exposure = value
        with pytest.raises(RigError, match="white_balance"):
            pipeline.white_balance = (1, 0, 1)
        assert (pipeline.exposure, pipeline.white_balance) == (0, dusk.rig.white_balance)
    with pytest.raises(ModelError, match="only the mono view"):
        Pipeline(Rig(64, 64), "paper", view="color")
    with pytest.raises(ModelError, match="Did you mean 'color'"):
        Pipeline(Rig(64, 64), view="colour")
    with pytest.raises(DuolensError, match="maps come only"):
        Pipeline(Rig(64, 64), view="mono", maps=True)
