"""The colour view on rigs of every kind. CI also runs part of this file on emulated Arm, without torch."""

import cv2
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from duolens import Calibration, FrameError, Lens, Pipeline, Rig
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.samples import write_light
from duolens.calibration.evaluation.sensors import LIGHT_OF_BYTE
from duolens.runtime.pixels.formats import FORMATS

INPUT_FORMATS = [layout for layout in FORMATS if layout.name != "RGBA32"]


def frames_for(rig, mono, color):
    """A gray and an RGB picture as the rig's cameras would deliver them: rows of bytes."""
    frames = []
    for camera, picture in ((rig.mono, mono), (rig.color, color)):
        light = LIGHT_OF_BYTE[cv2.resize(picture, (camera.width, camera.height), interpolation=cv2.INTER_AREA)]
        if camera.format.kind == "bayer":
            quad = np.reshape(["RGB".index(name) for name in camera.format.order], (2, 2, 1))
            light = np.take_along_axis(light, np.tile(quad, (camera.height // 2, camera.width // 2, 1)), 2)[..., 0]
        rows = write_light(light, camera, rig)
        frames.append(np.pad(rows, ((0, 0), (0, (camera.stride or camera.row_bytes) - camera.row_bytes))))
    return frames


def check_rig(rig, shot):
    """Whatever the mono camera's geometry, the picture is the colour camera's, and blank frames stay blank."""
    mono, color = (cv2.GaussianBlur(picture, (0, 0), 4) for picture in (shot.mono, shot.color_truth))
    black, white = (frames_for(rig, mono * 0 + level, color * 0 + level) for level in (0, 255))
    scene = frames_for(rig, mono, color)
    with Pipeline(rig, maps=True) as pipeline:
        pairs = scene, black, white, (scene[0], black[1]), (black[0], scene[1]), scene
        results = [pipeline.process(*scene), *pipeline.stream(*zip(*pairs))]
        assert pipeline.size == (rig.color.width, rig.color.height)
    for result in results:
        assert np.isfinite([result.score, result.disparity.sum()]).all()
        assert 0 <= result.trust.min() <= result.trust.max() <= 1
    single, first, in_black, in_white, gray, alone, last = (result.image for result in results)
    assert in_black.max() <= 1 and in_white.min() >= 250 and np.ptp(gray, axis=2).max() == 0
    expected = cv2.resize(color, pipeline.size, interpolation=cv2.INTER_AREA)
    assert min(psnr(image, expected) for image in (single, first, alone, last)) > 30


@settings(max_examples=20, phases=[Phase.generate])
@given(
    st.sampled_from(INPUT_FORMATS),
    st.sampled_from([layout for layout in INPUT_FORMATS if layout.kind != "gray"]),
    st.sampled_from(["left", "right", "top", "bottom"]),
    st.tuples(st.integers(64, 130), st.integers(64, 130)),
    st.sampled_from([1, 1, 0.5, 0.97, 1.04, 1.5, 4]),
    st.sampled_from([0, 0, 6]),
)
def test_any_formats_side_and_sizes(shot, mono, color, side, half_size, mono_scale, padding):
    width, height = (2 * half for half in half_size)
    mono_size = [2 * round(half * mono_scale) for half in half_size]
    fields = {"color_width": width, "color_height": height, "color_stride": color.row_bytes(width) + padding}
    balance = (1, 1, 1) if color.kind == "bayer" else None
    check_rig(Rig(*mono_size, color.name, mono.name, side, white_balance=balance, **fields), shot)


@pytest.mark.parametrize(
    ("size", "side"), [((64, 64), "left"), ((65, 67), "bottom"), ((8192, 64), "top"), ((64, 2049), "right")]
)
def test_tiny_odd_and_long_frames(shot, size, side):
    check_rig(Rig(*size, mono_side=side), shot)


def lens(size, focal, distortion=(0, 0, 0, 0, 0), model="pinhole"):
    return Lens(size, (focal, focal), (size[0] / 2, size[1] / 2), distortion, model)


PLAIN, FISHEYE = lens((296, 200), 250), lens((296, 296), 88, (0, 0, 0, 0), "fisheye")
CALIBRATIONS = {
    "a slanted baseline": (PLAIN, PLAIN, (-1, -0.6, 0.2)),
    "fisheyes of 190 degrees": (FISHEYE, FISHEYE, (0, 1, 0)),
    "a wide mono lens": (lens((296, 200), 120, (-0.1, 0.01, 0, 0, 0)), PLAIN, (1, 0, 0)),
    "a narrow mono lens": (lens((296, 200), 900), PLAIN, (-1, 0, 0)),
    "an OAK-D at a quarter of its size": (lens((320, 200), 200), lens((480, 270), 375), (1, 0, 0)),
}


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_any_calibration(shot, name):
    mono, color, translation = CALIBRATIONS[name]
    calibration = Calibration(mono, color, np.eye(3).tolist(), translation)
    check_rig(Rig(*mono.size, color_width=color.size[0], color_height=color.size[1], calibration=calibration), shot)


@pytest.mark.parametrize(("name", "channels"), [("BGR24", [2, 1, 0]), ("RGBA32", [0, 1, 2, 3])])
def test_output_formats_and_out(view, shot, name, channels):
    rig, frames = Rig(149, 101, color_width=296, color_height=200), (cv2.resize(shot.mono, (149, 101)), shot.color)
    with Pipeline(rig, view=view) as pipeline:
        rgb = pipeline.process(*frames).image
    expected = np.dstack([rgb, np.full(rgb.shape[:2], 255)])[..., channels]
    with Pipeline(rig, view=view, output_format=name) as pipeline:
        out = np.zeros((*pipeline.size[::-1], len(channels)), np.uint8)
        assert pipeline.process(*frames, out=out).image is out and np.array_equal(out, expected)
        with pytest.raises(FrameError, match="out must be"):
            pipeline.process(*frames, out=out[1:])
