"""Fine-tuning on a rig's captures, and the page that walks from a new rig to a verified engine."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import cv2
import fake_cuda
import numpy as np
import pytest
import test_chessboard as chessboard
import torch
from safetensors.torch import load_file

import duolens
from duolens import Rig
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.sensors import LIGHT_OF_BYTE, ROW_SHARE, Sensor
from duolens.networks.layers import mosaic
from duolens.runtime.io.images import write_image
from duolens.runtime.io.sinks.captures import CaptureWriter
from duolens.runtime.pixels.curves import CURVES
from duolens.sample import sample_capture
from duolens.training import RigCaptures
from duolens.training.color_view.dice import Dice
from duolens.training.color_view.faults import mono_view
from duolens.training.color_view.scenes import Scene
from duolens.training.own_rig.album import Album
from duolens.weights import MODELS, find_weights

PAGE = Path(__file__).parents[2] / "docs" / "own-rig.md"
WIDTH, HEIGHT = chessboard.SIZE
BLACK, WHITE, BALANCE = 64, 1023, (1.8, 1, 1.5)
RIG = Rig(WIDTH, HEIGHT, "SBGGR10", "Y10", mono_black_level=BLACK, color_black_level=BLACK, white_balance=BALANCE)
DAY, NIGHT = 8000, 60
CORNERS = [(0, 0), (160, 0), (0, 272), (160, 272), (80, 136)]


@pytest.fixture(scope="module")
def scenes():
    """The light at the mono lens and at the colour lens."""
    whole = sample_capture((592, 400))
    views = [LIGHT_OF_BYTE[view] for view in (whole.truth, whole.color_truth)]
    return [[view[top:, left:][:HEIGHT, :WIDTH] for view in views] for top, left in CORNERS]


def shoot(at_mono, at_color, electrons, *, pattern="BGGR", read_noise=2.0, column_noise=0.0):
    random, balanced = np.random.default_rng(0), at_color / BALANCE
    bayer = np.empty(balanced.shape[:2], np.float32)
    for (row, column), letter in zip(np.ndindex(2, 2), pattern):
        bayer[row::2, column::2] = balanced[row::2, column::2, "RGB".index(letter)]
    frames = []
    for light, count in ((0.85 * at_mono.mean(2), 3 * electrons), (bayer, electrons)):
        columns = random.normal(0, column_noise / count, light.shape[1])
        recorded = Sensor(count, read_noise).record(light, random) + columns
        frames.append(np.rint(BLACK + recorded * (WHITE - BLACK)).clip(0, WHITE).astype(np.uint16))
    return frames


def record(folder, shots, rig=RIG):
    writer = CaptureWriter(folder, rig, knows_side=True)
    for shot in shots:
        writer.write(*shot)
    return folder


def read(folder, rig=RIG):
    return RigCaptures.read(folder, rig.fields(), find_weights(MODELS / "fast.safetensors"))


def test_the_pages_commands_lead_from_a_new_rig_to_a_verified_engine(cli, scenes, tmp_path, monkeypatch):
    page = PAGE.read_text()
    monkeypatch.chdir(tmp_path)
    fields = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    Path("rig.yaml").write_text(fields.replace("1280", str(WIDTH)).replace("800", str(HEIGHT)))
    boards = [
        [np.dstack([chessboard.render(*pose, camera_x)] * 3) for camera_x in (0, chessboard.BASELINE)]
        for pose in zip(chessboard.TILTS, chessboard.PLACES)
    ]
    in_view = {
        "board": [shoot(*board, DAY) for board in boards],
        "captures": [*(shoot(*scene, DAY) for scene in scenes[:3]), shoot(*scenes[0], NIGHT)],
        "test-captures": [shoot(*scenes[3], DAY)],
    }
    # Files stand in for the cameras. They have no clock, and the simulated board is smaller.
    stand_ins = {r"/dev/video(\d)": r"video\1.raw", r" --every \d+": "", "9x6": "7x5", "--minutes 10": "--steps 2"}
    commands = re.findall(r"^duolens (.*)", page, re.MULTILINE)
    for command in commands:
        for pattern, stand_in in stand_ins.items():
            command = re.sub(pattern, stand_in, command)
        words = shlex.split(command)
        if words[0] == "record":
            for index, frames in enumerate(zip(*in_view[words[words.index("-o") + 1]])):
                np.stack(frames).tofile(f"video{index}.raw")
        if "--to tensorrt" in command:
            fake_cuda.install(monkeypatch)
        outcome = cli(*words)
        assert outcome.status == 0, (command, outcome.out, outcome.err)
    assert Rig.load("captures/rig.yaml").calibration
    assert "int8 on tensorrt" in outcome.out and outcome.out.endswith("passed\n")


def test_fine_tuning_changes_only_the_denoiser_and_helps_on_another_scene(cli, scenes, tmp_path):
    """The mono sensor sees only red, the colour lens is soft, and the columns are noisy."""
    flaws = {"read_noise": 3.0, "column_noise": 2.0}
    *known, unseen = ((mono[..., :1], cv2.GaussianBlur(color, (0, 0), 1.2)) for mono, color in scenes)
    shots = [shoot(*scene, DAY, **flaws) for scene in known] + [shoot(*known[0], NIGHT, **flaws)]
    command = ("train", "--captures", record(tmp_path / "captures", shots), "--steps", 40, "-o", tmp_path / "run")
    assert "training on 3 captures and validating on 1; in 1, the light is too dim" in cli(*command).err

    checkpoints = MODELS / "fast.safetensors", tmp_path / "run/model.safetensors"
    before, after = map(load_file, checkpoints)
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed and all(name.startswith("color_view.fusion.denoiser.") for name in changed)
    truth, scores = np.rint(255 * CURVES["srgb"].encode(unseen[1])).astype(np.uint8), []
    for checkpoint in checkpoints:
        with duolens.Pipeline(RIG, checkpoint) as pipeline:
            scores.append(psnr(pipeline.process(*shoot(*unseen, NIGHT, **flaws)).image, truth))
    assert scores[1] > scores[0] + 0.2

    assert cli(*command).status == 0
    record(tmp_path / "captures", [shoot(*unseen, DAY)])
    assert "holds a run on other images" in cli(*command).err


@pytest.mark.parametrize(
    ("side", "pattern", "mono_zoom"),
    [("left", "RGGB", 1), ("right", "GRBG", 2), ("top", "GBRG", 1), ("bottom", "BGGR", 1)],
)
def test_crops_keep_the_mosaic_and_stay_within_reach_of_each_other(tmp_path, side, pattern, mono_zoom):
    disparity, wall = 60, LIGHT_OF_BYTE[sample_capture((544, 256)).truth]
    turn = {"left": lambda x: x, "right": np.fliplr, "top": lambda x: x.swapaxes(0, 1), "bottom": lambda x: np.rot90(x)}
    at_mono, at_color = (
        np.ascontiguousarray(turn[side](view)) for view in (wall[:, :448], wall[:, disparity:][:, :448])
    )
    at_mono = cv2.resize(at_mono, None, fx=mono_zoom, fy=mono_zoom, interpolation=cv2.INTER_CUBIC)
    sizes = dict(zip(("height", "width", "color_height", "color_width"), (*at_mono.shape[:2], *at_color.shape[:2])))
    rig = replace(RIG, **sizes, mono_side=side, color_format=f"S{pattern}10")
    captures = read(record(tmp_path, [shoot(at_mono, at_color, DAY, pattern=pattern)] * 2, rig), rig)
    album = Album(captures.training, torch.device("cpu"))
    torch.manual_seed(0)
    crops = album.draw(Dice(8, torch.device("cpu")))
    assert (mosaic(crops.picture) - crops.samples.clamp(0, 1)).abs().mean() < 0.015
    for gray, mono in zip(*(album.layout.turn(planes).mean(1).numpy() for planes in (crops.picture, crops.mono))):
        likeness = cv2.matchTemplate(mono, np.ascontiguousarray(gray[8:-8, :256]), cv2.TM_CCOEFF_NORMED)
        row, found = np.unravel_index(likeness.argmax(), likeness.shape)
        assert likeness.max() > 0.9 and abs(row - 8) <= 1 and 0 < found < 48


@pytest.mark.parametrize(("read_noise", "column_noise"), [(1.2, 0.0), (4.0, 2.0)])
def test_dim_captures_show_the_read_and_column_noise(scenes, tmp_path, read_noise, column_noise):
    record(tmp_path, [shoot(*scene, DAY) for scene in scenes[:2]])
    assert read(tmp_path).color_sensor.dark_noise is None
    record(tmp_path, [shoot(*scene, NIGHT, read_noise=read_noise, column_noise=column_noise) for scene in scenes[:3]])
    captures = read(tmp_path)
    for sensor in (captures.color_sensor, captures.mono_sensor):
        found_read, *found_lines = sensor.dark_noise
        assert found_read == pytest.approx(read_noise, rel=0.35)
        assert found_lines == pytest.approx([ROW_SHARE * read_noise, column_noise], abs=0.4)


def test_frames_from_an_isp_need_no_rig_file(cli, tmp_path):
    whole = sample_capture((296, 200))
    for name in "ab":
        write_image(tmp_path / "captures" / name / "mono.png", cv2.cvtColor(whole.truth, cv2.COLOR_RGB2GRAY))
        write_image(tmp_path / "captures" / name / "color.png", whole.color_truth)
    outcome = cli("train", "--captures", tmp_path / "captures", "--steps", 1, "-o", tmp_path / "run")
    assert outcome.status == 0 and float(outcome.out.split()[-1]) > 25


def test_what_cannot_be_trained_on_is_named_and_leaves_no_run(cli, scenes, stereo_folder, tmp_path):
    (mono, color), capped = shoot(*scenes[0], DAY), shoot(0 * scenes[0][0], scenes[0][1], DAY)[0]
    poor = record(tmp_path / "poor", [(mono, color), (capped, color), shoot(*scenes[0], NIGHT)])
    for options, causes in [
        (["--captures", poor], ["has 1 among 3", "the mono camera is covered", "too dim"]),
        (["--captures", stereo_folder], ["Give it as --stereo"]),
        (["--captures", poor, "--from", "paper"], ["which paper lacks"]),
        (["--captures", poor, "--part", "gate"], ["takes no"]),
        (["--photos", stereo_folder], ["give --photos and --stereo"]),
    ]:
        outcome = cli("train", *options, "-o", tmp_path / "run")
        assert outcome.status == 2 and all(cause in outcome.err for cause in causes), outcome.err
    assert not (tmp_path / "run").exists()


def test_every_fault_of_the_mono_camera_takes_a_capture_whose_noise_goes_below_black():
    torch.manual_seed(0)
    dark = 0.01 * torch.randn(200, 1, 32, 32)
    seen = mono_view(Scene(dark.expand(-1, 3, -1, -1), dark, dark, 0 * dark), Dice(len(dark), dark.device), 16)
    assert seen.light.isfinite().all() and seen.light.min() >= 0
