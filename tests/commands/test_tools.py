"""The commands evaluate, bench and doctor."""

import json

import numpy as np
import pytest
from skimage.metrics import structural_similarity

from duolens.calibration.evaluation.metrics import ssim
from duolens.calibration.evaluation.sensors import LIGHTS
from duolens.runtime.backends import kernels, tensor_rt
from duolens.runtime.io.images import write_image
from duolens.sample import raw_sample


def save_capture(capture, folder, name):
    write_image(folder / name / "mono.png", capture.mono)
    write_image(folder / name / "color.png", capture.color)
    capture.rig.save(folder / "rig.yaml")


def test_evaluate_scores_the_colour_view_by_light_and_in_video(cli, stereo_folder):
    tables = json.loads(cli("evaluate", "--stereo", stereo_folder, "--json").out)
    day, dusk, night = tables["light"]
    assert [row["light"] for row in tables["light"]] == list(LIGHTS) and night["frames"] == 4
    assert day["psnr"] > dusk["psnr"] > night["psnr"] > night["mono_capped"] > 23
    assert night["gain"] == pytest.approx(night["psnr"] - night["mono_capped"])
    still, pan = tables["video"]
    assert still["gain"] > 1.5 and pan["gain"] > 0.5


def test_evaluate_scores_the_mono_view(cli, stereo_folder):
    folders = "--stereo", stereo_folder, "--photos", stereo_folder / "scene0"
    tables = json.loads(cli("evaluate", *folders, "--view", "mono", "--json").out)
    assert tables["fusion"][0]["chroma_psnr"] > tables["fusion"][1]["chroma_psnr"] > 30
    assert tables["demosaic"][0]["cpsnr"] > tables["demosaic"][0]["bilinear"] + 5
    assert [sum(row["share"] for row in tables[name]) for name in ("gate", "prior")] == pytest.approx([1, 1])
    assert "bicubic" in cli("evaluate", "--stereo", stereo_folder / "scene0", "--setup", 3).out


def test_a_well_lit_capture_gives_the_figures_that_its_truth_would(cli, tmp_path):
    capture = raw_sample((370, 250), "day")
    save_capture(capture, tmp_path / "captures", "scene")
    write_image(tmp_path / "stereo" / "left.png", capture.truth)
    write_image(tmp_path / "stereo" / "right.png", capture.color_truth)
    folders = "--stereo", tmp_path / "stereo", "--captures", tmp_path / "captures"
    done = cli("evaluate", *folders, "--rig", tmp_path / "captures" / "rig.yaml", "--against", "fast", "--json")
    true, found = [row for row in json.loads(done.out)["light"] if row["light"] == "night"]
    assert found["psnr"] == pytest.approx(true["psnr"], abs=1.5) and found["gain"] > 0


def test_evaluate_names_what_it_cannot_score(cli, stereo_folder, tmp_path):
    dark = raw_sample((128, 96))
    noise = np.random.default_rng(0).integers(0, 4096, dark.color.shape, np.uint16)
    save_capture(dark, tmp_path, "scene")
    write_image(tmp_path / "scene" / "color.png", noise)
    captures = "--captures", tmp_path, "--rig", tmp_path / "rig.yaml", "--against", "fast"
    for arguments, message in [
        (captures, "too noisy"),
        ((*captures, "--view", "mono"), "for the colour view"),
        ((*captures, "--model", "paper"), "only the mono view"),
        (("--stereo", stereo_folder, "--view", "color", "--setup", 1), "for the mono view"),
        (("--stereo", stereo_folder, "--rig", tmp_path / "rig.yaml"), "--captures"),
    ]:
        assert message in cli("evaluate", *arguments).err


def test_ssim_equals_scikit_images(shot):
    options = {"channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
    expected = structural_similarity(shot.color, shot.color_truth, **options)
    assert ssim(shot.color, shot.color_truth) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("view", "frame", "stages"),
    [
        ("color", "color frame", ["denoise", "unpack", "meter", "align", "display", "remember (stream only)"]),
        ("mono", "fused frame", ["fusion", "shrink", "gate", "upsample", "fallback frame"]),
    ],
)
def test_bench_counts_the_work(cli, view, frame, stages):
    figures = json.loads(cli("bench", "--size", "128x96", "--seconds", 0, "--view", view, "--json").out)
    rows = {row["stage"]: row for row in figures["stages"]}
    assert rows.keys() >= set(stages)
    assert rows[frame]["multiply_adds_G"] > rows[stages[0]]["multiply_adds_G"] > 0.005


def test_bench_counts_a_frames_traffic(cli, gpu):
    done = cli("bench", "--size", "128x96", "--seconds", 0, "--backend", "tensorrt", "--json")
    single, streamed = json.loads(done.out)["traffic"]
    for call in (single, streamed):
        assert call["uploads"] == call["launches"] == call["downloads"] == 1
        assert call["uploaded_MB"] * 1e6 == pytest.approx(2 * 128 * 96, abs=100)
        assert call["downloaded_MB"] * 1e6 == pytest.approx(3 * 128 * 96, abs=100)
    gpu.assert_clean()


def test_doctor_passes_good_backends(cli, gpu):
    done = cli("doctor")
    assert done.status == 0 and all(f"{name}: ok" in done.out for name in ("tensorrt", "onnxruntime", "torch"))


@pytest.mark.parametrize("kernel", ["paint", "display"])
def test_doctor_fails_a_backend_that_is_broken_in_either_view(cli, monkeypatch, kernel):
    monkeypatch.setitem(kernels.KERNELS, kernel, lambda workers, *arrays: np.copyto(arrays[-1], 0))
    done = cli("doctor")
    assert done.status == 1 and "onnxruntime: FAILED" in done.out


def test_doctor_fails_a_backend_whose_streams_lose_their_past(cli, gpu, monkeypatch):
    monkeypatch.setattr(tensor_rt._Slot, "follow", lambda self, earlier: None)
    done = cli("doctor")
    assert done.status == 1 and "tensorrt: FAILED" in done.out and "onnxruntime: ok" in done.out
