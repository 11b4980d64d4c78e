import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import duolens
from duolens import Rig
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.evaluation.simulate import mosaic
from duolens.runtime.io.images import read_image, write_image

ROOT = Path(__file__).parents[2]


@pytest.fixture
def pair(raw_shot, tmp_path):
    write_image(tmp_path / "mono.png", raw_shot.mono)
    write_image(tmp_path / "bayer.png", raw_shot.color)
    return tmp_path / "mono.png", tmp_path / "bayer.png"


def test_fuse_images_and_headerless_files(cli, view, truth, pair, raw_shot, tmp_path):
    fuse = "fuse", "--view", view
    assert cli(*fuse, *pair, "--color-format", "rggb", "-o", tmp_path / "a.png").status == 0
    raw_shot.rig.save(tmp_path / "rig.yaml")
    raw_shot.color.tofile(tmp_path / "color.raw")
    cli(*fuse, pair[0], tmp_path / "color.raw", "--rig", tmp_path / "rig.yaml", "-o", tmp_path / "b.png")
    assert psnr(read_image(tmp_path / "a.png"), truth) > 29
    assert (read_image(tmp_path / "a.png") == read_image(tmp_path / "b.png")).all()


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        (["--exposure", "+1.5"], {"exposure": 1.5}),
        (["--exposure", "Auto"], {"exposure": "auto"}),
        (["--white-balance", "[1.5, 1, 2]"], {"white_balance": (1.5, 1, 2)}),
        (["--white-balance", "auto"], {"white_balance": "auto"}),
    ],
)
def test_fuse_takes_an_exposure_and_a_white_balance(cli, view, raw_shot, tmp_path, options, keywords):
    pair = tmp_path / "mono.png", tmp_path / "bayer.png"
    tinted = raw_shot.color.copy()
    tinted[1::2, 1::2] //= 2
    for path, frame in zip(pair, (raw_shot.mono, tinted)):
        write_image(path, frame // 2)
    assert cli("fuse", *pair, "--color-format", "rggb", "--view", view, *options, "-o", tmp_path / "a.png").status == 0
    plain, expected = (duolens.fuse(*pair, color_format="rggb", view=view, **more).image for more in ({}, keywords))
    assert np.array_equal(read_image(tmp_path / "a.png"), expected) and psnr(plain, expected) < 35


@pytest.mark.parametrize(("covered", "is_gray"), [("mono", False), ("colour", True)])
def test_fuse_names_the_covered_camera(cli, pair, tmp_path, covered, is_gray):
    write_image(pair[is_gray], np.zeros((200, 296), np.uint8))
    done = cli("fuse", *pair, "--color-format", "rggb", "-o", tmp_path / "out.png")
    assert done.status == 0 and f"from one camera alone, because the {covered} camera is covered" in done.out
    image = read_image(tmp_path / "out.png")
    assert image.std() > 20 and (np.ptp(image, axis=2).max() == 0) == is_gray


def test_demosaic(cli, shot, tmp_path):
    mosaic(shot.truth).tofile(tmp_path / "frame.raw")
    assert "size" in cli("demosaic", tmp_path / "frame.raw", "-o", tmp_path / "out.png").err
    cli("demosaic", tmp_path / "frame.raw", "--size", "296x200", "-o", tmp_path / "out.png")
    assert psnr(read_image(tmp_path / "out.png"), shot.truth) > 32


def test_bad_input_is_one_line_and_leaves_no_file(cli, pair, tmp_path):
    Rig(640, 480, "SRGGB8").save(tmp_path / "rig.yaml")
    out, bayer, before = ("-o", tmp_path / "out.png"), ("--color-format", "SRGGB8"), set(tmp_path.iterdir())
    for arguments, message in [
        ((*pair, *out), "color_format"),
        ((*pair, *out, "--rig", tmp_path / "rig.yaml"), "640x480"),
        ((pair[0], tmp_path / "none.png", *out), "No such file"),
        ((pair[0], tmp_path, *out), "one image"),
        ((*pair, *bayer, "-o", pair[0] / "out.png"), "cannot write"),
        ((*pair, *bayer, "-o", tmp_path / "out.pgn"), "'.png'"),
        ((*pair, *bayer, "-o", pair[0]), "input too"),
        ((*pair, *bayer, *out, "--view", "colour"), "'color'"),
        ((*pair, *bayer, *out, "--view", "color", "--model", "paper"), "only the mono view"),
        ((*pair, *bayer, *out, "--exposure", "1,5"), "'1,5'"),
        ((*pair, *bayer, *out, "--exposure", "nan"), "stops from"),
        ((*pair, *bayer, *out, "--white-balance", "1.9,1.6"), "three gains"),
        ((*pair, *bayer, *out, "--white-balance", "1.9,0,1.6"), "white_balance"),
        (pair, "--output"),
    ]:
        done = cli("fuse", *arguments)
        assert done.status == 2 and message in done.err and done.err.count("\n") == 1
    assert set(tmp_path.iterdir()) == before


def test_the_demo_shows_what_each_step_gains(cli, tmp_path):
    done = cli("demo", "-o", tmp_path, "--picture", tmp_path / "docs" / "demo.jpg")
    as_it_is, denoised, fused = map(float, re.findall(r": ([\d.]+) dB", done.out))
    assert denoised > as_it_is + 5 and fused > denoised + 0.5
    assert read_image(tmp_path / "docs" / "demo.jpg").shape[1] > 3 * 740
    again = duolens.fuse(tmp_path / "mono.png", tmp_path / "bayer.png", rig=tmp_path / "rig.yaml")
    assert np.array_equal(again.image, read_image(tmp_path / "result.png"))


def test_the_readmes_python_runs(cli, tmp_path):
    cli("demo", "-o", tmp_path / "duolens-demo")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", ["callbacks", "gstreamer"])
def test_examples_run(name, tmp_path):
    if name == "gstreamer":
        pytest.importorskip("gi", reason="GStreamer's Python bindings are not installed")
    output = subprocess.check_output([sys.executable, ROOT / "examples" / f"{name}.py"], cwd=tmp_path, text=True)
    assert int(re.search(r"(\d+) frames", output)[1]) > 0


def test_the_jetson_example_runs_with_stand_ins(tmp_path):
    pytest.importorskip("gi", reason="GStreamer's Python bindings are not installed")
    Rig(320, 240, "NV12").save(tmp_path / "rig.yaml")
    camera, encoder = "videotestsrc num-buffers=10 ! queue", "appsrc ! filesink location=out.nv12"
    arguments = "rig.yaml", "--mono", camera, "--color", camera, "--output", encoder
    subprocess.run([sys.executable, ROOT / "examples" / "jetson_encoder.py", *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "out.nv12").stat().st_size == 10 * 320 * 240 * 3 // 2
