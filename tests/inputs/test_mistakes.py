"""Frames that would give a wrong picture are refused by name, and hard ones that are right are not."""

import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_formats import linear, sample_sites, write_dng

import duolens
from duolens import Calibration, FrameError, Lens, Pipeline, Rig
from duolens.api import open_for
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.samples import write_light
from duolens.calibration.evaluation.sensors import Sensor
from duolens.runtime.io.loading import Loaded
from duolens.runtime.io.raw_files import RawFile
from duolens.runtime.pixels.formats import BAYER_ORDERS
from duolens.runtime.pixels.mistakes import check_pair

RAW10 = {"mono_format": "Y10", "color_format": "SRGGB10"}
BAYER_TAGS = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50728, "2I", 3, (1, 2, 1, 1, 2, 3))]


def codes(light, bits=10, black=0):
    return np.rint(black + light * (2**bits - 1 - black)).clip(0, 2**bits - 1).astype(np.uint16)


@pytest.fixture(scope="module")
def lights(shot):
    return linear(shot.mono), sample_sites(linear(shot.color_truth) / (2, 1, 1.5), "RGGB")


@pytest.mark.parametrize(("bits", "name"), [(10, "Y10"), (12, "Y12")])
@pytest.mark.parametrize("mono_format", ["GREY", "Y16"])
def test_few_bits_in_a_16_bit_image(shot, lights, bits, name, mono_format):
    with pytest.raises(FrameError, match=f"mono_format to its true depth .is it {name}"):
        duolens.fuse(codes(lights[0], bits), shot.color, mono_format=mono_format)
    with pytest.raises(FrameError, match="color frame has 16-bit words"):
        duolens.fuse(shot.mono, codes(shot.color / 255, bits))
    check_pair(codes(lights[0], bits), shot.color, Rig(296, 200, mono_format="Y16", mono_white_level=65535))


@pytest.mark.parametrize(("true", "given"), [(0, 6), (0, 2), (4, 6), (5, 6), (6, 0), (5, 4)])
def test_a_wrong_shift_names_the_right_one(view, shot, lights, true, given):
    rig = Rig(296, 200, mono_format="Y10", mono_shift=given)
    with Pipeline(rig, view=view) as pipeline, pytest.raises(FrameError, match=f"mono_shift to {true}"):
        pipeline.process(codes(lights[0]) << true, shot.color)


def test_swapped_frames(shot, lights):
    with pytest.raises(FrameError, match="swapped"):
        duolens.fuse(codes(lights[1]), codes(lights[0]), **RAW10)
    with pytest.raises(FrameError, match="swapped"):
        duolens.fuse(sample_sites(shot.color, "GBRG"), shot.mono, color_format="SGBRG8")


@pytest.mark.parametrize("order", BAYER_ORDERS)
def test_greens_on_the_other_diagonal(shot, order):
    wrong = "SRGGB8" if order.startswith("G") else "SGRBG8"
    with pytest.raises(FrameError, match=f"Set color_format to .*S{order}8"):
        duolens.fuse(shot.mono, sample_sites(shot.color, order), color_format=wrong)
    with pytest.raises(FrameError, match="other diagonal"):
        duolens.demosaic(sample_sites(shot.color, order), wrong)


@pytest.mark.parametrize("scene", ["colour", "gray"])
@pytest.mark.parametrize("mono_gain", [0, 1, 30])
@given(st.sampled_from([10, 60, 6000]), st.sampled_from([1, 1 / 64]), st.sampled_from([0, 64]), st.integers(0, 99))
def test_dark_noisy_and_plain_frames_pass(lights, scene, mono_gain, electrons, exposure, black, seed):
    rng, frames = np.random.default_rng(seed), []
    for light in (lights[0] * mono_gain, lights[scene == "colour"]):
        readout = rng.normal(0, 2, light.shape) + rng.normal(0, 0.5, (200, 1)) + rng.normal(0, 0.5, 296)
        sample = codes((rng.poisson(light * exposure * electrons) + readout) / electrons, black=black)
        frames.append(sample << 6 | sample >> 4)  # as a Jetson fills a word
    levels = {
        f"{role}_{key}": value for role in ("mono", "color") for key, value in (("shift", 6), ("black_level", black))
    }
    check_pair(*frames, Rig(296, 200, **RAW10, **levels))


FAULTS = {
    "capped": lambda light: light * 0,
    "leaking": lambda light: light * 0 + np.linspace(0, 0.004, light.shape[1]).reshape(-1, *[1] * (light.ndim - 2)),
    "dark": lambda light: light / 200,
    "blown": lambda light: light * 300,
    "half covered": lambda light: np.concatenate([light[:100] * 0, light[100:]]),
    "defocused": lambda light: cv2.GaussianBlur(light, (0, 0), 6),
    "upside down": lambda light: light[::-1],
}


@pytest.mark.parametrize("formats", [("SRGGB12", "Y12"), ("SGBRG16", "Y16"), ("SRGGB8", "GREY"), ("RGB24", "GREY")])
@pytest.mark.parametrize("faulty", ["mono", "color"])
def test_a_faulty_camera_is_no_mistake(shot, formats, faulty):
    random = np.random.default_rng(0)
    black = {"Y12": 240, "Y16": 4096}.get(formats[1], 0)
    rig = Rig(296, 200, *formats, mono_black_level=black, color_black_level=black)
    for fault, electrons in itertools.product(FAULTS.values(), (20, 6000)):
        lights = {"mono": linear(shot.mono), "color": linear(shot.color_truth)}
        lights[faulty] = fault(lights[faulty]).clip(0, 2)
        if rig.color.format.kind == "bayer":
            lights["color"] = sample_sites(lights["color"] / (2, 1, 1.5), rig.color.format.order)
        frames = []
        for role, light in lights.items():
            recorded = Sensor(electrons).record(light.reshape(200, -1), random).reshape(light.shape)
            frames.append(write_light(recorded, getattr(rig, role), rig))
        check_pair(*frames, rig)


@pytest.mark.parametrize("level", [0, 8])
def test_a_blind_colour_camera_may_give_gray_noise(shot, level):
    """An ISP takes the colour out of its noise."""
    gray = np.random.default_rng(0).normal(level, 3, (200, 296)).clip(0, 255).astype(np.uint8)
    assert "colour camera is covered" in duolens.fuse(shot.mono, np.dstack([gray] * 3)).reason
    with pytest.raises(FrameError, match="gray image"):
        duolens.fuse(shot.mono, np.dstack([shot.mono] * 3))


@pytest.mark.parametrize("side", ["left", "right", "top", "bottom"])
@pytest.mark.parametrize("saturation", [1, 0.1])
def test_the_side_is_found(view, shot, side, saturation):
    gray = shot.color.mean(2, keepdims=True)
    frames = shot.mono, np.rint(gray + saturation * (shot.color - gray)).astype(np.uint8)
    frames = [frame[:, ::-1] if side in ("right", "bottom") else frame for frame in frames]
    frames = [frame.swapaxes(0, 1) if side in ("top", "bottom") else frame for frame in frames]
    with open_for(*(Loaded(np.ascontiguousarray(frame)) for frame in frames), {}, view=view) as pipeline:
        assert pipeline.rig.mono_side == side and pipeline.process(*frames).fused


def test_calibrated_frames_may_be_of_another_mode(view, shot):
    lenses = Lens((592, 440), (500, 500), (295.5, 219.5)), Lens((1184, 800), (1000, 1000), (591.5, 399.5))
    calibration = Calibration(*lenses, np.eye(3).tolist(), (-1, 0, 0))
    rig = Rig(592, 440, color_width=1184, color_height=800, calibration=calibration)
    result = duolens.fuse(shot.mono, shot.color, rig=rig, view=view)
    assert result.fused and psnr(result.image, duolens.fuse(shot.mono, shot.color, view=view).image) > 33


@pytest.mark.parametrize("count", [1, 2, 3, 10])
@pytest.mark.parametrize("stride", [592, 640, 1184])
def test_several_frames_are_told_from_padded_rows(lights, tmp_path, count, stride):
    frames = [codes(np.roll(lights[1], 8 * index, 1)).view(np.uint8) for index in range(count)]
    frames = [np.pad(frame, ((0, 0), (0, stride - 592))).tobytes() for frame in frames]
    (path := tmp_path / "color.raw").write_bytes(b"".join(frames))
    assert list(RawFile(path, Rig(296, 200, "SRGGB10", color_stride=stride).color)) == frames
    if stride > 592 or count > 1:
        with pytest.raises(FrameError, match=f"color_stride to {stride}" if stride > 592 else f"holds {count} frames"):
            duolens.demosaic(path, "SRGGB10", width=296, height=200)
    if stride == 592 and count > 1:
        with pytest.raises(FrameError, match=f"{count} frames .* Remove color_stride"):
            duolens.demosaic(path, "SRGGB10", width=296, height=200, color_stride=592 * count)


def test_a_plain_area_does_not_pass_for_another_stride(lights, tmp_path):
    frame = codes(lights[1])
    frame[130:] = 0
    np.tile(frame, (20, 1)).tofile(tmp_path / "color.raw")
    assert RawFile(tmp_path / "color.raw", Rig(296, 200, "SRGGB10").color).count == 20


def test_words_are_not_taken_for_two_frames(lights, tmp_path):
    codes(lights[1]).tofile(tmp_path / "color.raw")
    with pytest.raises(FrameError, match="16-bit words"):
        duolens.demosaic(tmp_path / "color.raw", "SRGGB8", width=296, height=200)


@pytest.mark.parametrize("bits", [10, 12])
def test_a_dng_keeps_every_bit(lights, tmp_path, bits):
    mono, color = (codes(light / 16, bits, 256) for light in lights)
    write_dng(tmp_path / "mono.dng", mono, BAYER_TAGS, 2**bits - 1)  # tagged as libcamera's apps do
    write_dng(tmp_path / "color.dng", color, BAYER_TAGS, 2**bits - 1)
    fields = {
        "mono_format": f"Y{bits}",
        "color_format": f"SRGGB{bits}",
        "mono_black_level": 256,
        "color_black_level": 256,
    }
    expected = duolens.fuse(mono, color, white_balance=(2, 1, 1.5), **fields).image
    assert psnr(duolens.fuse(tmp_path / "mono.dng", tmp_path / "color.dng").image, expected) > 60
    packed = {"color_format": f"SRGGB{bits}P", "mono_format": f"Y{bits}", "mono_shift": 16 - bits}
    assert psnr(duolens.fuse(tmp_path / "mono.dng", tmp_path / "color.dng", **packed).image, expected) > 60
    with pytest.raises(FrameError, match="swapped"):
        duolens.fuse(tmp_path / "color.dng", tmp_path / "mono.dng")


@pytest.mark.parametrize("balance", ["auto", (2, 1, 1.5)])
@pytest.mark.parametrize("spread", [0, 0.01])
def test_a_sensor_that_saturates_under_its_white_level(shot, balance, spread):
    light = sample_sites(np.dstack([cv2.blur(linear(shot.mono), (5, 5))] * 3) / (4, 2, 3), "RGGB")
    light[:, 200:] = np.random.default_rng(0).normal(0.84, spread, (200, 96))
    image = duolens.demosaic(codes(light), "SRGGB10", white_balance=balance)
    assert np.ptp(image[:, :190].mean((0, 1))) < 2 and image[:, 210:].mean((0, 1)).min() > 253
