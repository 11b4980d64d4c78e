"""Streams in the colour view: earlier frames add light, and leave no ghost."""

import cv2
import numpy as np
import pytest

from duolens import Frame, Pipeline
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.sensors import BLACK_LEVEL, capped_mono, shoot
from duolens.sample import raw_sample

WINDOW = (320, 224)
FRAMES = 10


@pytest.fixture(scope="module")
def views():
    shot = raw_sample((444, 300))
    return shot.truth, shot.color_truth


def film(views, speed=(0, 0), change=lambda view, frame: view, frames=FRAMES):
    shots = []
    for frame in range(frames):
        motion = np.float32([[1, 0, -speed[0] * frame - 8], [0, 1, -speed[1] * frame - 8]])
        seen = (change(cv2.warpAffine(view, motion, WINDOW, flags=cv2.INTER_LANCZOS4), frame) for view in views)
        shots.append(shoot(*seen, "night", frame=frame))
    return shots


def streamed(shots, threads=None, exposure=0, **options):
    with Pipeline(shots[0].rig, threads=threads, exposure=exposure) as pipeline:
        return [r.image for r in pipeline.stream([s.mono for s in shots], [s.color for s in shots], **options)]


def last_gain(shots, area=np.s_[:]):
    with_past, alone = (streamed(shots, temporal=temporal)[-1] for temporal in (True, False))
    return psnr(with_past[area], shots[-1].color_truth[area]) - psnr(alone[area], shots[-1].color_truth[area])


@pytest.mark.parametrize(("speed", "least_gain"), [((0, 0), 3), ((2.4, 0.7), 1.7), ((-0.6, 5.3), 2)])
def test_earlier_frames_add_light(views, speed, least_gain):
    assert last_gain(film(views, speed)) > least_gain


def test_a_slow_drift_builds_up_no_error(views):
    """Its past lasts the longest, and is moved by a fraction of a pixel in every frame."""
    shots = film(views, (0.3, 0.3), frames=80)
    figures = [psnr(image, shot.color_truth) for image, shot in zip(streamed(shots), shots)]
    assert np.mean(figures[-10:]) > np.mean(figures[10:20]) - 0.3 > figures[0] + 1.5


def test_a_cut_a_mover_and_a_change_of_exposure_leave_no_ghost(views):
    def cross(view, frame):
        view[80:140, 30 + 15 * frame : 90 + 15 * frame] = views[1][-60:, -60:, ::-1]
        return view

    def at_the_end(change):
        return lambda view, frame: change(view) if frame == FRAMES - 1 else view

    assert last_gain(film(views, change=cross), np.s_[72:148, 130:235]) > -0.2
    assert last_gain(film(views, change=at_the_end(np.flipud))) > -0.2
    assert last_gain(film(views, change=at_the_end(lambda view: (view * 0.8).astype(np.uint8)))) > -0.2


def test_a_dark_thing_on_a_dark_ground_leaves_no_ghost(views):
    """The two colours are about an electron apart, so only a wide window can tell them apart."""

    def cross(view, frame):
        view[60:160] = (60, 15, 10)
        view[80:140, 30 + 15 * frame : 90 + 15 * frame] = (10, 30, 45)
        return view

    red, _, blue = streamed(film(views, change=cross))[-1][90:130, 175:215].mean((0, 1))
    assert red < 25 and blue > 35


def test_a_lamp_that_blinks_for_one_frame_is_shown_for_one_frame(views):
    shots = film(
        views, change=lambda view, frame: cv2.circle(view, (60, 40), 5, (20, 230, 120), -1) if frame == 8 else view
    )
    before, during, after = (image[39:42, 59:62].mean((0, 1)) for image in streamed(shots)[7:])
    assert np.abs(during - (20, 230, 120)).max() < 60 and np.abs(after - before).max() < 40


def test_results_repeat_with_any_threads_and_single_frames_remember_nothing(views):
    shots = film(views, (1.5, 0))[:5]
    first, again, one_thread = streamed(shots, 2), streamed(shots, 2), streamed(shots, 1)
    assert all(map(np.array_equal, first, again)) and min(map(psnr, first, one_thread)) > 55
    with Pipeline(shots[0].rig) as pipeline:
        singles = [pipeline.process(shot.mono, shot.color).image for shot in shots]
    assert min(map(psnr, singles, streamed(shots, temporal=False))) > 55 and psnr(first[-1], singles[-1]) < 40


def test_a_frame_that_is_sent_again_is_not_taken_for_more_light(views):
    shots = film(views)[:1] * 5
    assert psnr(streamed(shots)[-1], streamed(shots, temporal=False)[-1]) > 55


def test_a_long_gap_forgets(views):
    shots, times = film(views)[:4], (0, 0.03, 0.06, 5)
    with Pipeline(shots[0].rig) as pipeline:
        mono, color = (
            [Frame(getattr(shot, role), time) for shot, time in zip(shots, times)] for role in ("mono", "color")
        )
        *_, last = pipeline.stream(mono, color)
        assert psnr(last.image, pipeline.process(shots[-1].mono, shots[-1].color).image) > 55


def test_fusion_returns_on_the_first_good_frame(views):
    shots = film(views)[:5]
    mono = [capped_mono(shot) if index == 2 else shot.mono for index, shot in enumerate(shots)]
    with Pipeline(shots[0].rig) as pipeline:
        fused = [result.fused for result in pipeline.stream(mono, [shot.color for shot in shots])]
    assert fused == [True, True, False, True, True]


def test_a_change_of_the_controls_shows_in_the_very_next_result(views):
    shots, means = film(views), []
    with Pipeline(shots[0].rig) as pipeline:
        for result in pipeline.stream([shot.mono for shot in shots], [shot.color for shot in shots]):
            means.append(result.image.mean((0, 1)))
            if len(means) == 3:
                pipeline.exposure = -2
            if len(means) == 6:
                pipeline.white_balance = (1.9, 1, 3.4)
    assert means[3][1] < 0.6 * means[2][1] and means[6][2] > 1.25 * means[5][2]
    assert np.ptp(means[3:6], axis=0).max() < 1.5 and np.ptp(means[6:], axis=0).max() < 1.5


def test_automatic_exposure_and_balance_start_right_after_black_and_do_not_flicker(views):
    shots = film(views, (2, 0))
    black = np.full_like(shots[0].mono, BLACK_LEVEL)
    with Pipeline(shots[0].rig, exposure="auto") as pipeline:
        pipeline.white_balance = "auto"
        results = list(
            pipeline.stream(*([black] + [getattr(shot, role) for shot in shots] for role in ("mono", "color")))
        )
        single = pipeline.process(shots[0].mono, shots[0].color).image
    means = np.array([result.image.mean((0, 1)) for result in results[1:]])
    assert "neither camera" in results[0].reason and np.abs(means[0] - single.mean((0, 1))).max() < 2
    assert np.abs(np.diff(means, axis=0)).max() < 1.5
