import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from skimage.metrics import structural_similarity

from duolens import Rig
from duolens.calibration.evaluation.metrics import psnr, ssim
from duolens.calibration.evaluation.simulate import mosaic
from duolens.runtime.backends import kernels
from duolens.runtime.io.images import read_image, write_image

ROOT = Path(__file__).parents[1]


@pytest.fixture
def pair(raw_shot, tmp_path):
    write_image(tmp_path / "mono.png", raw_shot.mono)
    write_image(tmp_path / "bayer.png", raw_shot.color)
    return tmp_path / "mono.png", tmp_path / "bayer.png"


def test_fuse_images_and_headerless_files(cli, pair, raw_shot, tmp_path):
    assert cli("fuse", *pair, "--color-format", "rggb", "-o", tmp_path / "a.png").status == 0
    raw_shot.rig.save(tmp_path / "rig.yaml")
    raw_shot.color.tofile(tmp_path / "color.raw")
    cli("fuse", pair[0], tmp_path / "color.raw", "--rig", tmp_path / "rig.yaml", "-o", tmp_path / "b.png")
    assert psnr(read_image(tmp_path / "a.png"), raw_shot.truth) > 29
    assert (read_image(tmp_path / "a.png") == read_image(tmp_path / "b.png")).all()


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
        (pair, "--output"),
    ]:
        done = cli("fuse", *arguments)
        assert done.status == 2 and message in done.err and done.err.count("\n") == 1
    assert set(tmp_path.iterdir()) == before


def test_evaluate(cli, stereo_folder):
    tables = json.loads(cli("evaluate", "--stereo", stereo_folder, "--photos", stereo_folder / "scene0", "--json").out)
    assert tables["fusion"][0]["chroma_psnr"] > tables["fusion"][1]["chroma_psnr"] > 30
    assert tables["demosaic"][0]["cpsnr"] > tables["demosaic"][0]["bilinear"] + 5
    assert [sum(row["share"] for row in tables[name]) for name in ("gate", "prior")] == pytest.approx([1, 1])
    assert "bicubic" in cli("evaluate", "--stereo", stereo_folder / "scene0", "--setup", 3).out


def test_ssim_equals_scikit_images(shot):
    options = {"channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
    expected = structural_similarity(shot.color, shot.color_truth, **options)
    assert ssim(shot.color, shot.color_truth) == pytest.approx(expected, abs=1e-4)


def test_bench_counts_the_work(cli):
    stages = json.loads(cli("bench", "--size", "128x96", "--seconds", 0, "--json").out)["stages"]
    rows = {row["stage"]: row for row in stages}
    assert {"shrink", "fusion", "gate", "upsample", "fallback frame"} <= rows.keys()
    assert rows["fused frame"]["multiply_adds_G"] >= rows["fusion"]["multiply_adds_G"] > 0.01


def test_doctor_passes_good_backends_and_fails_a_broken_one(cli, gpu, monkeypatch):
    done = cli("doctor")
    assert done.status == 0 and all(f"{name}: ok" in done.out for name in ("tensorrt", "onnxruntime", "torch"))
    monkeypatch.setitem(kernels.KERNELS, "paint", lambda workers, *arrays: np.copyto(arrays[-1], 0))
    assert cli("doctor").status == 1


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
