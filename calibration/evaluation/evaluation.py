"""The papers' kinds of table: the mono view's on stereo sets, and the demosaicker's and the prior's on photos."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from duolens.calibration.evaluation.captures import Scene, find_scenes, read_stereo, simulated
from duolens.calibration.evaluation.color_view import Table
from duolens.calibration.evaluation.metrics import chroma_psnr, psnr, ssim
from duolens.calibration.evaluation.simulate import mosaic
from duolens.calibration.verification.trials import run_trial
from duolens.runtime.backends import Weights
from duolens.runtime.backends.onnx_runtime import open_session
from duolens.runtime.demosaicker import run_demosaic
from duolens.runtime.errors import DuolensError
from duolens.runtime.io.images import IMAGE_SUFFIXES, list_frames, read_rgb
from duolens.runtime.model.graph_spec import as_length
from duolens.runtime.pipeline import Pipeline
from duolens.runtime.pixels.formats import RGB_TO_YCBCR
from duolens.runtime.rig.rig import Rig

BORDER = np.s_[10:-10, 10:-10]
PRIOR_RATIO = 5
PRIOR_MOST_SIDE = 512
PRIOR_REACH = 0.3  # of the width
PRIOR_BINS = (0, 1, 2, 4, 6, 10, np.inf)


def evaluate(
    weights: Weights, stereo: Path | None, photos: Path | None, setups: Iterable[int], backend: str = "auto"
) -> dict[str, Table]:
    """A dataset is a folder of scenes or photos; `stereo` and `photos` may each hold several."""
    tables: dict[str, Table] = {}
    stereo_sets, photo_sets = find_stereo_sets(stereo) if stereo else {}, _photo_sets(photos) if photos else {}
    if stereo_sets:
        tables |= _fusion_and_gate(weights, stereo_sets, setups, backend)
        tables["upsampling"] = [_upsampling(weights, *dataset, backend) for dataset in stereo_sets.items()]
    if photo_sets:
        tables["demosaic"] = [_demosaic(weights, *dataset, backend) for dataset in photo_sets.items()]
    images = [path for paths in photo_sets.values() for path in paths]
    tables["prior"] = _prior(weights, images or [scene.second for scenes in stereo_sets.values() for scene in scenes])
    return tables


def find_stereo_sets(folder: Path) -> dict[str, list[Scene]]:
    datasets = defaultdict(list)
    for scene in (scene for scene in find_scenes(folder) if scene.is_stereo):
        datasets[scene.name.rpartition("/")[0] or folder.resolve().name].append(scene)
    if not datasets:
        raise DuolensError(f"{folder} holds no <scene>/left.* and right.*, and evaluation needs their ground truth.")
    return datasets


def _photo_sets(folder: Path) -> dict[str, list[Path]]:
    datasets = defaultdict(list)
    for path in list_frames(folder, "**/*", IMAGE_SUFFIXES):
        datasets["/".join(path.relative_to(folder).parts[:-1]) or folder.resolve().name].append(path)
    if not datasets:
        raise DuolensError(f"{folder} holds no photos.")
    return datasets


def _means(rows: list[list[float]], *names: str) -> dict[str, float]:
    return dict(zip(names, np.mean(rows, 0).tolist()))


def _fusion_and_gate(
    weights: Weights, datasets: dict[str, list[Scene]], setups: Iterable[int], backend: str
) -> dict[str, Table]:
    fusion, judged = [], []
    for (name, scenes), setup in ((dataset, setup) for dataset in datasets.items() for setup in setups):
        rows = []
        for scene in tqdm(scenes, f"{name}, setup {setup}", leave=False, disable=None):
            capture = simulated(scene, setup)
            trial = run_trial(weights, capture, ["fused"], backend)
            assert capture.truth is not None
            rows.append([measure(trial.images["fused"], capture.truth) for measure in (psnr, chroma_psnr, ssim)])
            judged.append((trial.verdicts["mono"], rows[-1][1]))
        means = _means(rows, "rgb_psnr", "chroma_psnr", "ssim")
        fusion.append({"dataset": name, "setup": setup, "frames": len(rows), **means})
    classes = []
    for refusal in (None, *weights.spec.views["mono"].reasons):
        truths = [truth for verdict, truth in judged if verdict.refusal == refusal]
        mean = float(np.mean(truths)) if truths else None
        classes.append({"class": refusal or "fused", "share": len(truths) / len(judged), "chroma_psnr": mean})
    pairs = np.array([(verdict.score, truth) for verdict, truth in judged]).T
    correlation = float(np.corrcoef(pairs)[0, 1]) if (pairs.std(1) > 0).all() else None
    return {"fusion": fusion, "gate": classes, "score": [{"frames": len(judged), "correlation": correlation}]}


def _upsampling(weights: Weights, name: str, scenes: list[Scene], backend: str) -> dict[str, Any]:
    """The model gets the clean left view as both frames, so all that it can lose is resolution."""
    rows = []
    for scene in tqdm(scenes, f"{name}, upsampling", leave=False, disable=None):
        truth, _ = read_stereo(scene)
        height, width = truth.shape[:2]
        with Pipeline(Rig(width, height), weights, backend, view="mono", gate=False) as pipeline:
            ours = pipeline.process(cv2.cvtColor(truth, cv2.COLOR_RGB2GRAY), truth).image
        ratio = weights.spec.views["mono"].sizing.ratio(height, width)
        ycbcr = cv2.transform(truth.astype(np.float32), RGB_TO_YCBCR)
        small = cv2.resize(ycbcr, (width // ratio, height // ratio), interpolation=cv2.INTER_AREA)
        ycbcr[..., 1:] = cv2.resize(small, (width, height), interpolation=cv2.INTER_CUBIC)[..., 1:]
        bicubic = np.rint(cv2.transform(ycbcr, np.linalg.inv(RGB_TO_YCBCR))).clip(0, 255).astype(np.uint8)
        rows.append([ratio, chroma_psnr(ours, truth), chroma_psnr(bicubic, truth)])
    return {"dataset": name, **_means(rows, "ratio", "chroma_psnr", "bicubic")}


def _demosaic(weights: Weights, name: str, paths: list[Path], backend: str) -> dict[str, Any]:
    rows = []
    for photo in map(read_rgb, tqdm(paths, f"{name}, demosaic", leave=False, disable=None)):
        raw = mosaic(photo)
        ours = run_demosaic(raw, Rig(raw.shape[1], raw.shape[0], "SRGGB8"), weights, backend)
        bilinear = cv2.cvtColor(raw, cv2.COLOR_BayerRGGB2RGB)
        rows.append([psnr(image[BORDER], photo[BORDER]) for image in (ours, bilinear)])
    return {"dataset": name, "photos": len(rows), **_means(rows, "cpsnr", "bilinear")}


def _prior(weights: Weights, paths: list[Path]) -> Table:
    session = open_session(weights.bundle().graphs[weights.spec.graph("prior").name], {}, 1)
    counts = np.zeros(len(PRIOR_BINS) - 1)
    for photo in map(read_rgb, paths):
        scale = min(1 / PRIOR_RATIO, PRIOR_MOST_SIDE / max(photo.shape))
        small = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        color = small.transpose(2, 0, 1)[None] / np.float32(255)
        reach = as_length(round(PRIOR_REACH * small.shape[1]))
        counts += np.histogram(session.run(None, {"color": color, "reach": reach})[0], PRIOR_BINS)[0]
    labels = [f"{low} to {high}" if high < np.inf else f"over {low}" for low, high in pairwise(PRIOR_BINS)]
    return [{"J_MD": label, "share": float(count / counts.sum())} for label, count in zip(labels, counts)]
